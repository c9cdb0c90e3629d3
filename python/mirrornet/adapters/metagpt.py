"""MetaGPT: a role in another process that joins an ordinary environment or team."""

from collections.abc import Callable, Iterable
from typing import Any

from ._caller import TIMEOUT, AnyAgent, Caller, decoding
from ._imports import requires
from ._server import Call, serve_calls
from ._sessions import Sessions

with requires("MetaGPT 0.8", "docs/reference/frameworks.md says how to install it"):
    from metagpt.environment import Environment
    from metagpt.roles import Role
    from metagpt.schema import Message
    from pydantic import BaseModel, ConfigDict, Field

__all__ = ["RemoteRole", "serve"]

_PLAIN = ["id", "content", "role", "cause_by", "sent_from"]


class RemoteRole(Role):
    """Stands in for the role served at `to`, such as "bob/writer", which decides what to watch.

    `name` defaults to the inbox's, and messages sent to that name reach the role only if it is
    the role's own. `types` lists classes of `instruct_content` that should arrive as themselves.
    """

    def __init__(
        self,
        link: AnyAgent,
        to: str,
        *,
        name: str | None = None,
        types: Iterable[type[BaseModel]] = (),
        timeout: float | None = TIMEOUT,
    ) -> None:
        caller = Caller(link, to, "metagpt", timeout)
        super().__init__(name=name or caller.name, profile=name or caller.name)
        self._caller = caller
        self._types = {kind.__name__: kind for kind in types}
        self._unsent: list[Message] = []
        self._is_busy = False

    @property
    def is_idle(self) -> bool:
        return not (self._is_busy or self._unsent) and bool(self.rc.msg_buffer.empty())

    async def run(self, with_message: Message | str | None = None) -> Message | None:
        if with_message:
            is_text = isinstance(with_message, str)
            self.put_message(Message(with_message) if is_text else with_message)
        if self.is_idle:
            return None
        # They are kept until the call succeeds, so that running again loses nothing.
        self._unsent += self.rc.msg_buffer.pop_all()
        result = await self._caller.call("run", [_dump(message) for message in self._unsent])
        with decoding(self._caller.to):
            published = [_load(message, self._types) for message in result["published"]]
            self._is_busy = not result["idle"]
        # The served role has its own messages already, so their echo is dropped.
        self._unsent = self.rc.msg_buffer.pop_all()
        for message in published:
            # The other side does not get to say who it is.
            message.sent_from = self.name
            if message.role != self._setting:
                message.role = self.profile
            self.publish_message(message)
        self.rc.msg_buffer.pop_all()
        return published[-1] if published else None


async def serve(
    link: AnyAgent,
    role: Role | Callable[[], Role],
    *,
    inbox: str,
    allow: Iterable[str],
    types: Iterable[type[BaseModel]] = (),
) -> None:
    """Serves `role` to the agents in `allow`, until cancelled or `link` closes.

    All callers share a role's memory. Given a function that makes roles, each `RemoteRole` gets
    one of its own.
    """
    sessions: Sessions[Role] = Sessions(role, Role)
    known = {kind.__name__: kind for kind in types}

    async def handle(call: Call) -> Any:
        if call.method != "run":
            raise ValueError(f"there is no method {call.method!r}")
        messages = [_load(message, known) for message in call.body]
        async with sessions.agent_for(call) as role:
            if not isinstance(role.rc.env, _ServedEnvironment):
                _ServedEnvironment(context=role.context).add_role(role)
            environment = role.rc.env
            environment.published.clear()
            for message in messages:
                role.put_message(message)
            await role.run()
            return {"published": list(map(_dump, environment.published)), "idle": role.is_idle}

    await serve_calls(link, inbox, allow, "metagpt", handle)


class _ServedEnvironment(Environment):
    """The environment of one served role."""

    published: list[Message] = Field(default_factory=list)

    def publish_message(self, message: Message, peekable: bool = True) -> bool:
        self.published.append(message)
        return bool(super().publish_message(message, peekable))


class _Content(BaseModel):
    """The fields of an `instruct_content` whose class is not listed."""

    model_config = ConfigDict(extra="allow")


def _dump(message: Message) -> dict[str, Any]:
    data = {name: getattr(message, name) for name in _PLAIN}
    if (content := message.instruct_content) is not None:
        fields = content.model_dump(mode="json", by_alias=True)
        data["instruct_content"] = {"type": type(content).__name__, "fields": fields}
    return {**data, "send_to": sorted(message.send_to)}


def _load(data: dict[str, Any], types: dict[str, type[BaseModel]]) -> Message:
    """`Message.load` would import the module that the data names, and `eval` its field types."""
    content = None
    if described := data.get("instruct_content"):
        content = types.get(described["type"], _Content).model_validate(described["fields"])
    plain = {name: data[name] for name in _PLAIN}
    return Message(**plain, send_to=set(data["send_to"]), instruct_content=content)
