"""AutoGen Core: an agent type of another runtime, registered in this one."""

import base64
from collections.abc import Iterable
from typing import Any

from ._caller import TIMEOUT, AnyAgent, Caller, decoding, from_base64
from ._imports import requires
from ._server import Call, serve_calls

with requires("AutoGen Core 0.7", "pip install 'mirrornet[autogen]'"):
    from autogen_core import (
        JSON_DATA_CONTENT_TYPE,
        AgentId,
        AgentRuntime,
        BaseAgent,
        MessageContext,
        TopicId,
        try_get_known_serializers_for_type,
    )

    from ._autogen_attribution import MODEL_MESSAGES, attribute_to
    from ._autogen_cancellation import task_token, unless_cancelled
    from ._nested import find_all, rewritten

__all__ = ["RemoteAgent", "serve"]


class RemoteAgent(BaseAgent):
    """Passes what it is sent, and what it is subscribed to, to the runtime served at `to`.

    `types` lists the classes of messages and replies: dataclasses, pydantic models or protobufs.
    """

    def __init__(
        self, link: AnyAgent, to: str, *, types: Iterable[type], timeout: float | None = TIMEOUT
    ) -> None:
        super().__init__(f"The agent at {to}.")
        self._caller = Caller(link, to, "autogen-core", timeout)
        self._codec = _Codec(types)

    async def on_message_impl(self, message: Any, ctx: MessageContext) -> Any:
        body = {"key": self.id.key, "message": self._codec.dump(message)}
        if ctx.topic_id is None:
            call = self._caller.call("send", body)
        else:
            call = self._caller.call("publish", {**body, "topic": ctx.topic_id.type})
        result = await unless_cancelled(ctx.cancellation_token, call)
        sent: list[Any] = find_all(message, MODEL_MESSAGES)

        def attribute(part: Any, key: Any) -> Any:
            """A history may come back, but each message of it only once."""
            if isinstance(part, MODEL_MESSAGES) and part in sent:
                sent.remove(part)
                return part
            return attribute_to(self.id.type, part)

        with decoding(self._caller.to):
            return rewritten(self._codec.load(result), attribute)


async def serve(
    link: AnyAgent,
    runtime: AgentRuntime,
    agent_type: str,
    *,
    inbox: str,
    allow: Iterable[str],
    types: Iterable[type],
    topics: Iterable[str] = (),
    shared: bool = False,
) -> None:
    """Serves one agent type of a started runtime, until cancelled or `link` closes.

    The agents in `allow` may send to it under any key, and publish to the topic types in `topics`.
    With `shared` it is one of a pool of workers, which suits agents that keep no state.
    """
    codec = _Codec(types)
    open_topics = {topics} if isinstance(topics, str) else set(topics)

    async def handle(call: Call) -> Any:
        message = codec.load(call.body["message"])
        key = str(call.body["key"])
        with task_token() as token:
            match call.method:
                case "send":
                    to = AgentId(agent_type, key)
                    reply = await runtime.send_message(message, to, cancellation_token=token)
                    return codec.dump(reply)
                case "publish":
                    if (topic := call.body["topic"]) not in open_topics:
                        raise PermissionError(f"{topic!r} is not among the topics that are served")
                    return await runtime.publish_message(message, TopicId(topic, key))
        raise ValueError(f"there is no method {call.method!r}")

    await serve_calls(link, inbox, allow, "autogen-core", handle, shared=shared)


class _Codec:
    """AutoGen's own serializers, for the listed classes alone."""

    def __init__(self, types: Iterable[type]) -> None:
        self.by_class = {}
        for kind in types:
            serializers = try_get_known_serializers_for_type(kind)
            if not serializers:
                raise TypeError(f"{kind.__name__} is not a dataclass, pydantic model or protobuf")
            self.by_class[kind] = serializers[0]
        self.by_name = {serializer.type_name: serializer for serializer in self.by_class.values()}
        if len(self.by_name) < len(self.by_class):
            raise ValueError("two classes in types have the same name")

    def dump(self, message: Any) -> Any:
        if message is None:
            return None
        if (serializer := self.by_class.get(type(message))) is None:
            raise TypeError(f"add {type(message).__name__} to types, on both sides")
        data = serializer.serialize(message)
        if serializer.data_content_type == JSON_DATA_CONTENT_TYPE:
            return {"type": serializer.type_name, "json": data.decode()}
        return {"type": serializer.type_name, "base64": base64.b64encode(data).decode()}

    def load(self, data: Any) -> Any:
        if data is None:
            return None
        if (serializer := self.by_name.get(data["type"])) is None:
            raise TypeError(f"add {data['type']!r} to types, on both sides")
        is_json = "json" in data
        return serializer.deserialize(
            data["json"].encode() if is_json else from_base64(data["base64"])
        )
