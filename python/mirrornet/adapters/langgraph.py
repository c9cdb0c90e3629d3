"""LangGraph: a node that runs in another process."""

from collections.abc import Callable, Iterable
from typing import Any

from ._caller import TIMEOUT, AnyAgent, Caller, blocking, decoding
from ._imports import requires
from ._server import Call, serve_calls

with requires("LangGraph 1.3", "pip install 'mirrornet[langgraph]'"):
    from langchain_core import messages
    from langchain_core.documents import Document
    from langchain_core.runnables import Runnable, RunnableConfig
    from langchain_core.runnables.base import coerce_to_runnable
    from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent, GraphResumeEvent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, Overwrite, Send

    from ._codec import Codec
    from ._langgraph_attribution import attributed

__all__ = ["RemoteNode", "serve"]

_BUILT_IN: list[type] = [
    messages.AIMessage,
    messages.AIMessageChunk,
    messages.ChatMessage,
    messages.FunctionMessage,
    messages.HumanMessage,
    messages.RemoveMessage,
    messages.SystemMessage,
    messages.ToolMessage,
    Document,
    Command,
    Overwrite,
]


class RemoteNode(Runnable[Any, Any]):
    """Stands in for the node or graph served at `to`, such as "bob/research".

    `types` lists the dataclasses, pydantic models and enums in the state. `timeout` is the seconds
    that one step may take. Each message that the node adds or changes bears `name`, which defaults
    to the inbox's, and is no system message. With `verbatim` the node may speak as anyone.
    """

    def __init__(
        self,
        link: AnyAgent,
        to: str,
        *,
        name: str | None = None,
        types: Iterable[type] = (),
        timeout: float | None = TIMEOUT,
        verbatim: bool = False,
    ) -> None:
        self._caller = Caller(link, to, "langgraph", timeout)
        self._codec = _codec(types)
        self._verbatim = verbatim
        self.name = name or self._caller.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return blocking(self.ainvoke(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        thread = (config or {}).get("configurable", {}).get("thread_id")
        body = {"state": self._codec.dump(input), "thread": None if thread is None else str(thread)}
        result = await self._caller.call("invoke", body)
        with decoding(self._caller.to):
            update = self._codec.load(result)
            return update if self._verbatim else attributed(update, input, self.get_name())


async def serve(
    link: AnyAgent,
    node: Runnable[Any, Any] | Callable[..., Any],
    *,
    inbox: str,
    allow: Iterable[str],
    types: Iterable[type] = (),
    shared: bool = False,
) -> None:
    """Serves a function, runnable or compiled graph to `allow`, until cancelled or `link` closes.

    Its `thread_id` is the caller's name, a slash and the caller's own, so that no caller can
    resume another's checkpoints. With `shared` it is one of a pool of workers, so a graph's
    checkpointer must be one that they all use.
    """
    runnable = coerce_to_runnable(node)
    if shared and isinstance(getattr(runnable, "checkpointer", None), InMemorySaver):
        raise ValueError("a pool's workers cannot share a checkpointer that is in memory")
    codec = _codec(types)

    async def handle(call: Call) -> Any:
        if call.method != "invoke":
            raise ValueError(f"there is no method {call.method!r}")
        interrupts = _Interrupts()
        config: RunnableConfig = {"callbacks": [interrupts]}
        if (thread := call.body["thread"]) is not None:
            config["configurable"] = {"thread_id": f"{call.sender}/{thread}"}
        state = codec.load(call.body["state"])
        # As inputs, these would take a served graph to any node, or on past an interrupt.
        parts = state if isinstance(state, list | tuple) else [state]
        if state is None or any(isinstance(part, Command | Send) for part in parts):
            raise TypeError("a served node takes a state, not a Command, a Send or None")
        update = await runnable.ainvoke(state, config)
        if interrupts.open or (isinstance(update, dict) and "__interrupt__" in update):
            raise NotImplementedError("a served graph cannot interrupt: do it in the calling graph")
        return codec.dump(update)

    await serve_calls(link, inbox, allow, "langgraph", handle, shared=shared)


class _Interrupts(GraphCallbackHandler):
    """Notes where the graphs in one call have stopped, since their results do not say so."""

    run_inline = True

    def __init__(self) -> None:
        self.open: set[str] = set()

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        self.open.add(event.checkpoint_id)

    def on_resume(self, event: GraphResumeEvent) -> None:
        self.open.discard(event.checkpoint_id)


def _codec(types: Iterable[type]) -> Codec:
    send = (lambda send: [send.node, send.arg], lambda parts: Send(*parts))
    return Codec([*_BUILT_IN, *types], {Send: send})
