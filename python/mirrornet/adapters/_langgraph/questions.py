"""The questions that a task last put to its user, which are what a new answer is for."""

import base64
import inspect
from collections.abc import Sequence
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command, Interrupt


class Questions:
    """A node that paused may not have asked last: the function around it can go on and ask too."""

    def __init__(self, scratchpad: Any, task_id: str) -> None:
        # Only this closure has the writes that the task began with. A served task has none.
        closure = inspect.getclosurevars(scratchpad.get_null_resume).nonlocals
        writes = closure.get("pending_writes")
        self._are_known = writes is not None
        asked = [
            write[2] for write in writes or () if tuple(write[:2]) == (task_id, keys.INTERRUPT)
        ]
        self._last: Sequence[Interrupt] = asked[-1] if asked else ()
        # LangGraph keeps an answer that has no id, even once taken, until another replaces it.
        self.has_answer = scratchpad.get_null_resume(False) is not None

    def dump(self, paused: Sequence[Interrupt], serde: SerializerProtocol) -> list[str]:
        """What the last questions will be after this pause. One at a gate leaves them alone."""
        kind, data = serde.dumps_typed(_plain(paused or self._last))
        return [kind, base64.b64encode(data).decode()]

    def are(self, dumped: list[str], serde: SerializerProtocol) -> bool:
        if not self._are_known:
            return True
        kind, data = dumped
        noted = serde.loads_typed((kind, base64.b64decode(data)))
        last = serde.loads_typed(serde.dumps_typed(_plain(self._last)))
        # Some values, such as NaN, do not equal their copies.
        return bool(noted == last) or repr(noted) == repr(last)


def has_new_answer(configurable: dict[str, Any]) -> bool:
    """Whether the answer that has no id came with this run, which only the root's input shows."""
    while call := getattr(configurable.get(keys.CONFIG_KEY_CALL), "keywords", None):
        loop = call["schedule_task"].__self__
        configurable = loop.config["configurable"]
        if not loop.is_nested:
            is_answer = isinstance(loop.input, Command) and loop.input.resume is not None
            return is_answer and keys.CONFIG_KEY_RESUME_MAP not in configurable
    # The root is another agent's, whose stand-in has made this check.
    return True


def _plain(interrupts: Sequence[Interrupt]) -> list[Any]:
    return [[interrupt.id, interrupt.value] for interrupt in interrupts]
