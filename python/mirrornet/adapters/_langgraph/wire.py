"""What crosses for LangGraph: a `Task` with the call, and these events before its result.

["part", SOURCE, NAMESPACE, MODE, PAYLOAD]  is for the calling graph's stream. A message's metadata
                                            is null if it is the same as the last one's.
["chunk", VALUE]                            is for a caller of `stream`.
["taken"]                                   An interrupt has taken the answer that has no id.
["answered", COUNT]                         That many of the task's interrupts have their answers.
["heartbeat"]                               The node has called `runtime.heartbeat`.
["ending", FIELDS]                          is an `Ending`.
"""

from collections.abc import Iterable
from typing import Any, NoReturn

from langchain_core import messages
from langchain_core.documents import Document
from langgraph.pregel._messages import StreamMessagesHandler, StreamMessagesHandlerV2
from langgraph.pregel._tools import StreamToolCallHandler
from langgraph.types import (
    Command,
    GraphOutput,
    Interrupt,
    Overwrite,
    PregelTask,
    Send,
    StateSnapshot,
    TimeoutPolicy,
)
from pydantic import BaseModel

import mirrornet

from .._codec import Codec, Converter

# The callback handlers that feed a graph's stream, by the name of their events.
HANDLERS: dict[str, Any] = {
    "messages": StreamMessagesHandler,
    "messages-v2": StreamMessagesHandlerV2,
    "tools": StreamToolCallHandler,
}
# The metadata that says which task is running. The rest is the caller's own.
METADATA = (
    "checkpoint_ns",
    "langgraph_checkpoint_ns",
    "langgraph_node",
    "langgraph_path",
    "langgraph_step",
    "langgraph_triggers",
)
# Others, such as `interrupt_before`, would take the place of what the server compiled.
OPTIONS = ("context", "durability", "stream_mode", "subgraphs", "version")

_CLASSES: list[type] = [
    messages.AIMessage,
    messages.AIMessageChunk,
    messages.ChatMessage,
    messages.ChatMessageChunk,
    messages.FunctionMessage,
    messages.HumanMessage,
    messages.HumanMessageChunk,
    messages.RemoveMessage,
    messages.SystemMessage,
    messages.ToolMessage,
    messages.ToolMessageChunk,
    Command,
    Document,
    GraphOutput,
    Interrupt,
    Overwrite,
    TimeoutPolicy,
]


class Task(BaseModel):
    """A task of the calling graph, as far as its node may know it."""

    id: str
    ns: str
    metadata: dict[str, Any] = {}
    execution: dict[str, Any] | None = None
    has_checkpointer: bool = False
    has_store: bool = False
    durability: str | None = None
    # The stream modes that subgraphs report in, and for each handler whether it hears them.
    modes: list[str] | None = None
    handlers: dict[str, bool] = {}
    # How many of each the task had met before this call.
    interrupts: int = 0
    subgraphs: int = 0
    resuming: bool | None = None
    # The namespace of the checkpoints that the server said it had kept.
    kept: str | None = None
    # The caller's checkpoint, if it has gone back to that.
    replay: str | None = None
    # Answers to interrupts: those that the task has taken, one with no id, and those with ids.
    answers: list[Any] = []
    answer: Any = None
    answers_by_id: dict[str, Any] = {}


class Ending(BaseModel):
    """What a task has done besides returning."""

    # How many of each the task has now met.
    interrupts: int
    subgraphs: int
    kept: str | None = None
    # What it has stopped for. The list is empty at `interrupt_before` and `interrupt_after`.
    paused: list[Any] | None = None
    # A served graph's command to its parent.
    command: Any = None
    writes: list[tuple[str, Any]] = []
    # The ids of the messages that its inner nodes had, which an earlier run has reported.
    seen: list[str] = []


class Withheld:
    """Takes the place of a value that did not cross, and says why to any code that uses it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        # Libraries look for optional methods such as `__deepcopy__`.
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(self._reason)

    __contains__ = __getitem__ = __iter__ = _refuse

    def __repr__(self) -> str:
        return f"<{self._reason}>"


def new_codec(types: Iterable[type]) -> Codec:
    converters: dict[type, Converter] = {
        # Events and snapshots can hold the error of a task.
        Exception: (repr, mirrornet.RequestFailed),
        PregelTask: (list, PregelTask._make),
        Send: (_send_parts, _send),
        StateSnapshot: (list, StateSnapshot._make),
        Withheld: (lambda withheld: withheld._reason, Withheld),
    }
    return Codec([*_CLASSES, *types], converters)


def check_options(options: Iterable[str]) -> None:
    for name in options:
        if name not in OPTIONS:
            raise TypeError(f"{name} cannot be given to a served graph, only {', '.join(OPTIONS)}")


def _send_parts(send: Send) -> list[Any]:
    return [send.node, send.arg] + ([send.timeout] if send.timeout else [])


def _send(parts: list[Any]) -> Send:
    node, arg, *timeout = parts
    return Send(node, arg, timeout=timeout[0] if timeout else None)
