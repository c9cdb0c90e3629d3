"""AutoGen AgentChat: an agent in another process that joins an ordinary team."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import mirrornet

from ._caller import TIMEOUT, AnyAgent, Caller, decoding
from ._events import Result
from ._imports import requires
from ._server import Call, serve_calls
from ._sessions import Sessions

with requires("AutoGen AgentChat 0.7", "pip install 'mirrornet[autogen]'"):
    from autogen_agentchat import messages as chat
    from autogen_agentchat.agents import BaseChatAgent
    from autogen_agentchat.base import ChatAgent, Response
    from autogen_core import CancellationToken
    from pydantic_core import to_jsonable_python

    from ._autogen_attribution import attribute_to
    from ._autogen_cancellation import task_token, unless_cancelled, until_cancelled
    from ._nested import rewritten

__all__ = ["RemoteAgent", "serve"]

_MessageTypes = Iterable[type[chat.BaseChatMessage | chat.BaseAgentEvent]]
_BUILT_IN: list[type[chat.BaseChatMessage]] = [
    chat.TextMessage,
    chat.MultiModalMessage,
    chat.StopMessage,
    chat.HandoffMessage,
    chat.ToolCallSummaryMessage,
]


class RemoteAgent(BaseChatAgent):
    """Stands in for the agent served at `to`, such as "bob/coder".

    `name` defaults to the inbox's. `types` lists message classes other than AutoGen's own, such
    as `StructuredMessage[Plan]`. `timeout` is the seconds to wait for an answer or an event.
    """

    def __init__(
        self,
        link: AnyAgent,
        to: str,
        *,
        name: str | None = None,
        description: str = "An agent in another process.",
        types: _MessageTypes = (),
        timeout: float | None = TIMEOUT,
    ) -> None:
        self._caller = Caller(link, to, "autogen", timeout)
        self._types = list(types)
        self._factory = _factory(self._types)
        super().__init__(name or self._caller.name, description)

    @property
    def produced_message_types(self) -> Sequence[type[chat.BaseChatMessage]]:
        return [*_BUILT_IN, *(t for t in self._types if issubclass(t, chat.BaseChatMessage))]

    async def on_messages(
        self, messages: Sequence[chat.BaseChatMessage], cancellation_token: CancellationToken
    ) -> Response:
        call = self._caller.call("messages", [message.dump() for message in messages])
        return self._response(await unless_cancelled(cancellation_token, call))

    async def on_messages_stream(
        self, messages: Sequence[chat.BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[chat.BaseAgentEvent | chat.BaseChatMessage | Response, None]:
        call = self._caller.stream("stream", [message.dump() for message in messages])
        async with aclosing(until_cancelled(cancellation_token, call)) as items:
            async for item in items:
                yield self._response(item.value) if isinstance(item, Result) else self._load(item)

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        self._caller.begin()
        await unless_cancelled(cancellation_token, self._caller.call("reset", None))

    async def save_state(self) -> Mapping[str, Any]:
        return dict(await self._caller.call("save", None))

    async def load_state(self, state: Mapping[str, Any]) -> None:
        self._caller.begin()
        await self._caller.call("load", to_jsonable_python(state))

    def _response(self, result: Any) -> Response:
        with decoding(self._caller.to):
            *inner, last = result
        if not isinstance(answer := self._load(last), chat.BaseChatMessage):
            raise mirrornet.BadPayload(f"the answer from {self._caller.to} ends with an event")
        return Response(chat_message=answer, inner_messages=list(map(self._load, inner)))

    def _load(self, data: Any) -> Any:
        with decoding(self._caller.to):
            return rewritten(self._factory.create(data), self._attribute)

    def _attribute(self, part: Any, key: Any) -> Any:
        if isinstance(part, chat.BaseChatMessage | chat.BaseAgentEvent):
            return part.model_copy(update={"source": self.name})
        return attribute_to(self.name, part)


async def serve(
    link: AnyAgent,
    agent: ChatAgent | Callable[[], ChatAgent],
    *,
    inbox: str,
    allow: Iterable[str],
    types: _MessageTypes = (),
) -> None:
    """Serves `agent` to the agents in `allow`, until cancelled or `link` closes.

    All callers share an agent's history. Given a function that makes agents, each `RemoteAgent`
    gets one of its own.
    """
    sessions: Sessions[ChatAgent] = Sessions(agent, ChatAgent)
    factory = _factory(types)

    def handle(call: Call) -> Awaitable[Any] | AsyncGenerator[Any, None]:
        return stream(call) if call.method == "stream" else answer(call)

    async def stream(call: Call) -> AsyncGenerator[Any, None]:
        messages: list[Any] = [factory.create(data) for data in call.body]
        async with sessions.agent_for(call) as agent:
            with task_token() as token:
                async with aclosing(agent.on_messages_stream(messages, token)) as items:
                    async for item in items:
                        yield Result(_dump(item)) if isinstance(item, Response) else item.dump()

    async def answer(call: Call) -> Any:
        async with sessions.agent_for(call) as agent:
            with task_token() as token:
                match call.method:
                    case "messages":
                        messages: list[Any] = [factory.create(data) for data in call.body]
                        return _dump(await agent.on_messages(messages, token))
                    case "reset":
                        return await agent.on_reset(token)
                    case "save":
                        return to_jsonable_python(await agent.save_state())
                    case "load":
                        return await agent.load_state(call.body)
        raise ValueError(f"there is no method {call.method!r}")

    await serve_calls(link, inbox, allow, "autogen", handle)


def _dump(response: Response) -> list[Any]:
    return [message.dump() for message in [*(response.inner_messages or ()), response.chat_message]]


def _factory(types: _MessageTypes) -> chat.MessageFactory:
    factory = chat.MessageFactory()
    for kind in types:
        if not factory.is_registered(kind):
            factory.register(kind)
    return factory
