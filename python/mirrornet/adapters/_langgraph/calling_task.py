"""The task of the calling graph that a stand-in runs in: what it tells, and what it is told."""

import threading
from dataclasses import asdict, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph._internal._config import recast_checkpoint_ns
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command, Interrupt

from .questions import Questions, has_new_answer
from .streams import Streams
from .wire import METADATA, Ending, Task

# The namespace of the checkpoint that holds a note, and its key in the metadata there.
_NOTE = "mirror"


class CallingTask:
    """It leaves a note of how its call ended with the calling graph's checkpointer.

    From that it knows which answers are for the served node, which is sent no others, and whether
    the server must have checkpoints to go on from. It counts those answers itself, since a server
    that counted too many would be sent the answers to the task's later questions.
    """

    def __init__(self, config: RunnableConfig) -> None:
        self._config = config
        self._configurable = config["configurable"]
        self._scratchpad = self._configurable[keys.CONFIG_KEY_SCRATCHPAD]
        self._runtime = self._configurable[keys.CONFIG_KEY_RUNTIME]
        self._ns = self._configurable[keys.CONFIG_KEY_CHECKPOINT_NS]
        self.checkpointer = self._configurable.get(keys.CONFIG_KEY_CHECKPOINTER)
        self.streams = Streams(config)
        with _Counter.lock:
            self._interrupt_counter = _Counter.put_in(self._scratchpad, "interrupt_counter")
            self._subgraph_counter = _Counter.put_in(self._scratchpad, "subgraph_counter")
            self._interrupts = self._interrupt_counter.next
            # One is taken now, so that a task's calls that run at once have a namespace each.
            self._subgraphs = self._subgraph_counter()
            # Only this counter is made anew for each attempt, so calls are counted with it.
            self._call = self._interrupt_counter.calls
            self._interrupt_counter.calls += 1
            # The other lasts through the task's attempts, so it holds what they began with.
            if self._subgraph_counter.questions is None:
                task_id = self._configurable[keys.CONFIG_KEY_TASK_ID]
                self._subgraph_counter.questions = Questions(self._scratchpad, task_id)
            self._questions = self._subgraph_counter.questions
        self._note: dict[str, Any] = {}
        # Where the node's own answers end among the task's.
        self._answered = self._interrupts
        self._offered: _Answer | None = None
        self._taken: Any = None
        self._ending = Ending(interrupts=self._interrupts, subgraphs=self._subgraphs)

    @property
    def place(self) -> RunnableConfig:
        """Where its note is."""
        ns = f"{self._ns}{keys.NS_SEP}{_NOTE}{keys.NS_END}{self._call}"
        thread = str(self._configurable.get("thread_id"))
        return {"configurable": {"thread_id": thread, "checkpoint_ns": ns}}

    @property
    def may_have_note(self) -> bool:
        is_answered = self._scratchpad.resume or self._scratchpad.get_null_resume(False) is not None
        is_resuming = is_answered or self._configurable.get(keys.CONFIG_KEY_RESUMING)
        return bool(self.checkpointer and is_resuming)

    def describe(self, saved: CheckpointTuple | None) -> Task:
        note = self._note = {} if saved is None else saved.metadata.get(_NOTE, {})
        metadata = self._config["metadata"]
        execution = self._runtime.execution_info
        replay = self._configurable.get(keys.CONFIG_KEY_REPLAY_STATE)
        return Task(
            id=self._configurable[keys.CONFIG_KEY_TASK_ID],
            ns=self._ns,
            metadata={key: metadata[key] for key in METADATA if key in metadata},
            execution=execution and {**asdict(execution), "thread_id": None},
            has_checkpointer=bool(self.checkpointer),
            has_store=self._runtime.store is not None,
            durability=self._configurable.get(keys.CONFIG_KEY_DURABILITY),
            interrupts=self._interrupts,
            subgraphs=self._subgraphs,
            resuming=self._configurable.get(keys.CONFIG_KEY_RESUMING),
            kept=note.get("kept"),
            replay=replay.checkpoint_id if replay and replay._is_first_visit(self._ns) else None,
            **self._answers(note),
            **self.streams.wanted(),
        )

    def handle(self, event: Any) -> None:
        self._runtime.heartbeat()
        match event:
            case ["part", str(source), list(ns), str(mode), payload]:
                self.streams.add(source, tuple(ns), mode, payload)
            case ["taken"] if self._offered is not None:
                self._taken = self._offered(take=True)
            case ["answered", int(count)]:
                answers = self._scratchpad.resume
                if count > len(answers) == self._answered and self._taken is not None:
                    answers.append(self._taken)
                    self._answered += 1
                    self._taken = None
                count = max(self._interrupts, min(count, self._answered))
                self._configurable[keys.CONFIG_KEY_SEND]([(keys.RESUME, answers[:count])])
            case ["ending", fields]:
                ending = Ending.model_validate(fields)
                _check(ending)
                if self._takes_next(ending) and len(self._scratchpad.resume) > self._answered:
                    raise ValueError("it pauses where the answer to another question is waiting")
                self._ending = ending
                self.streams.skip(self._ending.seen)
            case ["heartbeat"]:
                pass
            case _:
                raise ValueError("an event is of no known kind")

    def note(self) -> tuple[Any, ...] | None:
        """The arguments of the checkpointer's `put`, if there is anything to note."""
        ending = self._ending
        has_asked = ending.paused is not None or self._answered > self._interrupts
        if not self.checkpointer or not (has_asked or ending.kept or self._note):
            return None
        note: dict[str, Any] = {"kept": ending.kept, "answered": self._answered}
        if ending.paused is not None:
            note["waits_for"] = [interrupt.id for interrupt in ending.paused]
            note["questions"] = self._questions.dump(ending.paused, self.checkpointer.serde)
            note["takes_next"] = self._takes_next(ending)
            note["has_old_answer"] = self._questions.has_answer
        metadata = {"source": "loop", "step": -1, "parents": {}, _NOTE: note}
        return self.place, empty_checkpoint(), metadata, {}

    def finish(self, update: Any, *, is_trusted: bool) -> Any:
        """Ends as the served node did. Unless that is trusted, all that it writes is returned.

        So a function that wraps the stand-in, to pass on only some keys, cannot be gone around.
        """
        ending = self._ending
        self._interrupt_counter.advance(self._answered + self._takes_next(ending))
        self._subgraph_counter.advance(ending.subgraphs)
        if ending.paused is not None:
            raise GraphInterrupt(tuple(ending.paused))
        if is_trusted:
            self._configurable[keys.CONFIG_KEY_SEND](ending.writes)
            if ending.command is not None:
                raise ParentCommand(ending.command)
            return update
        if ending.command is not None:
            is_own = ending.command.graph in (self._ns, recast_checkpoint_ns(self._ns))
            update = replace(ending.command, graph=None if is_own else Command.PARENT)
        if not ending.writes:
            return update
        updates = update if isinstance(update, list) else [update]
        return [Command(update=ending.writes), *(u for u in updates if u is not None)]

    def _takes_next(self, ending: Ending) -> bool:
        """Whether the task's next answer is the node's. A graph keeps its answers itself."""
        return bool(ending.paused) and ending.interrupts > self._answered

    def _answers(self, note: dict[str, Any]) -> dict[str, Any]:
        is_waiting = "waits_for" in note and self._questions.are(
            note["questions"], self.checkpointer.serde
        )
        answers = list(self._scratchpad.resume)
        if not (is_waiting and note["takes_next"]):
            del answers[max(self._interrupts, note.get("answered", 0)) :]
        self._answered = max(self._interrupts, len(answers))
        # Those before its own only hold their places, which an interrupt's id is made from.
        answers[: self._interrupts] = [None] * len(answers[: self._interrupts])
        if not is_waiting:
            return {"answers": answers}
        by_id = self._configurable.get(keys.CONFIG_KEY_RESUME_MAP) or {}
        if not note["has_old_answer"] or has_new_answer(self._configurable):
            self._offered = _Answer(self._scratchpad)
        return {
            "answers": answers,
            "answer": self._offered and self._offered(),
            "answers_by_id": {id: by_id[id] for id in note["waits_for"] if id in by_id},
        }


class _Answer:
    """Holds the answer that has no id, for this task alone, until an interrupt takes it.

    It takes the place of the scratchpad's own, which shows an answer even after that was taken.
    """

    def __init__(self, scratchpad: Any) -> None:
        self._value = scratchpad.get_null_resume(True)
        object.__setattr__(scratchpad, "get_null_resume", self)

    def __call__(self, take: bool = False) -> Any:
        value = self._value
        if take:
            self._value = None
        return value


class _Counter:
    """Takes the place of a scratchpad's counter, which can be neither read nor set."""

    lock = threading.RLock()

    def __init__(self, start: int) -> None:
        self.next = start
        self.calls = 0
        self.questions: Questions | None = None

    @classmethod
    def put_in(cls, scratchpad: Any, name: str) -> "_Counter":
        counter = getattr(scratchpad, name)
        if isinstance(counter, cls):
            return counter
        own = cls(counter())
        # This way reaches a frozen class.
        object.__setattr__(scratchpad, name, own)
        return own

    def __call__(self) -> int:
        with self.lock:
            self.next += 1
            return self.next - 1

    def advance(self, to: int) -> None:
        with self.lock:
            self.next = max(self.next, to)


def _check(ending: Ending) -> None:
    for interrupt in ending.paused or ():
        if not isinstance(interrupt, Interrupt) or not isinstance(interrupt.id, str):
            raise TypeError("it pauses for something that is no interrupt")
    if not isinstance(ending.command, Command | None):
        raise TypeError("its command is something else")
    if any(channel.startswith("__") for channel, _ in ending.writes):
        raise ValueError("it writes to one of LangGraph's own channels")
