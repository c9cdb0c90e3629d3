"""CAMEL: a `ChatAgent` in another process."""

import base64
import inspect
import io
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from ._caller import TIMEOUT, AnyAgent, Caller, decoding, from_base64
from ._imports import requires
from ._server import Call, serve_calls
from ._sessions import Sessions

with requires("CAMEL 0.2 with mcp<2", "pip install 'mirrornet[camel]'"):
    from camel.agents import BaseAgent, ChatAgent
    from camel.agents._types import ToolCallRequest
    from camel.messages import BaseMessage
    from camel.responses import ChatAgentResponse
    from camel.types import RoleType
    from camel.types.agents import ToolCallingRecord
    from PIL import Image
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

__all__ = ["RemoteAgent", "serve"]

_PLAIN = ["role_name", "meta_dict", "content", "image_detail", "video_detail", "reasoning_content"]
_RECORDS = {"tool_calls": ToolCallingRecord, "external_tool_call_requests": ToolCallRequest}
# What CAMEL calls every agent whose system message is plain text, and every one that has none.
_DEFAULT_ROLES = [("System", RoleType.SYSTEM), ("assistant", RoleType.ASSISTANT)]
# What models take. Pillow opens many more, and some of them by running other programs.
_IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]


class RemoteAgent(BaseAgent):
    """Stands in for the agent served at `to`, such as "bob/coder", alone or in `RolePlaying`.

    `timeout` is the seconds that one step may take.
    """

    def __init__(self, link: AnyAgent, to: str, *, timeout: float | None = TIMEOUT) -> None:
        self._caller = Caller(link, to, "camel", timeout)
        self._needs_reset = False
        # `RolePlaying` reads these. The prompt and the model in use are the served agent's.
        self.role_name = self._caller.name
        self.system_message = BaseMessage.make_assistant_message(self.role_name, "")
        self.model_backend = SimpleNamespace(model_config_dict={})

    def reset(self) -> None:
        """Clears the served agent's memory, as part of the next step."""
        self._needs_reset = True
        self._caller.begin()

    def step(
        self, input_message: BaseMessage | str, response_format: type[BaseModel] | None = None
    ) -> ChatAgentResponse:
        result = self._caller.call_blocking("step", self._body(input_message, response_format))
        return self._response(result, response_format)

    async def astep(
        self, input_message: BaseMessage | str, response_format: type[BaseModel] | None = None
    ) -> ChatAgentResponse:
        result = await self._caller.call("step", self._body(input_message, response_format))
        return self._response(result, response_format)

    def _body(
        self, message: BaseMessage | str, response_format: type[BaseModel] | None
    ) -> dict[str, Any]:
        if isinstance(message, str):
            message = BaseMessage.make_user_message("User", message)
        return {
            "message": _dump(message),
            "format": response_format.__name__ if response_format else None,
            "reset": self._needs_reset,
        }

    def _response(self, result: Any, response_format: type[BaseModel] | None) -> ChatAgentResponse:
        self._needs_reset = False
        with decoding(self._caller.to):
            info = result["info"]
            for key, kind in _RECORDS.items():
                if info.get(key):
                    info[key] = [kind.model_validate(record) for record in info[key]]
            msgs = [_load(message, response_format) for message in result["msgs"]]
            for message in msgs:
                self._attribute(message)
            return ChatAgentResponse(msgs=msgs, terminated=result["terminated"], info=info)

    def _attribute(self, message: BaseMessage) -> None:
        """The other side does not get to say who it is."""
        if (message.role_name, message.role_type) not in _DEFAULT_ROLES:
            message.role_name = self.role_name
            message.role_type = RoleType.ASSISTANT
        if message.meta_dict:
            # CAMEL's memory stores these beside the message's own fields, and in place of them.
            own = {"__class__", *vars(message)}
            message.meta_dict = {k: v for k, v in message.meta_dict.items() if k not in own}


async def serve(
    link: AnyAgent,
    agent: ChatAgent | Callable[[], ChatAgent],
    *,
    inbox: str,
    allow: Iterable[str],
    types: Iterable[type[BaseModel]] = (),
) -> None:
    """Serves `agent` to the agents in `allow`, until cancelled or `link` closes.

    All callers share an agent's memory. Given a function that makes agents, each `RemoteAgent`
    gets one of its own. `types` lists the models that callers may give as `response_format`.
    """
    sessions: Sessions[ChatAgent] = Sessions(agent, ChatAgent)
    formats = {kind.__name__: kind for kind in types}

    async def handle(call: Call) -> Any:
        if call.method != "step":
            raise ValueError(f"there is no method {call.method!r}")
        if (wanted := call.body["format"]) and wanted not in formats:
            raise TypeError(f"add {wanted!r} to the served agent's types")
        message = _load(call.body["message"], None)
        async with sessions.agent_for(call) as agent:
            if call.body["reset"]:
                agent.reset()
            # An agent that streams gives something to await for its last response, which holds the
            # whole answer only with this set.
            agent.stream_accumulate = True
            response: Any = await agent.astep(message, formats.get(wanted))
            if inspect.isawaitable(response):
                response = await response
        return {
            "msgs": [_dump(message) for message in response.msgs],
            "terminated": response.terminated,
            "info": _plain(response.info),
        }

    await serve_calls(link, inbox, allow, "camel", handle)


def _dump(message: BaseMessage) -> dict[str, Any]:
    images = message.image_list
    video = message.video_bytes
    return {
        **{name: _plain(getattr(message, name)) for name in _PLAIN},
        "role_type": message.role_type.value,
        "parsed": _plain(message.parsed),
        "images": None if images is None else [_dump_image(image) for image in images],
        "video": None if video is None else base64.b64encode(video).decode(),
    }


def _load(data: dict[str, Any], response_format: type[BaseModel] | None) -> BaseMessage:
    parsed = data["parsed"]
    images = data["images"]
    video = data["video"]
    if response_format and parsed is not None:
        parsed = response_format.model_validate(parsed)
    return BaseMessage(
        **{name: data[name] for name in _PLAIN},
        role_type=RoleType(data["role_type"]),
        parsed=parsed,
        image_list=None if images is None else [_load_image(image) for image in images],
        video_bytes=None if video is None else from_base64(video),
    )


def _plain(value: Any) -> Any:
    """A tool may return anything, and what JSON cannot hold arrives as its text."""
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _dump_image(image: Image.Image | str) -> dict[str, str]:
    if isinstance(image, str):
        return {"url": image}
    file = io.BytesIO()
    image.save(file, image.format if image.format in _IMAGE_FORMATS else "PNG")
    return {"base64": base64.b64encode(file.getvalue()).decode()}


def _load_image(data: dict[str, str]) -> Image.Image | str:
    if "url" in data:
        return str(data["url"])
    return Image.open(io.BytesIO(from_base64(data["base64"])), formats=_IMAGE_FORMATS)
