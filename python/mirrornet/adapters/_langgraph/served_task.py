"""Gives a served node the config that it would have in its caller's graph."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph._internal._replay import ReplayState
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.config import get_config
from langgraph.pregel._messages import graph_namespace
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import ExecutionInfo, Runtime
from langgraph.store.base import BaseStore

from .wire import HANDLERS, METADATA, Ending, Task

Emit = Callable[..., None]


class ServedTask:
    """What the node would have done to that graph becomes events, and an `Ending`."""

    def __init__(self, task: Task, emit: Emit, *, is_private: bool) -> None:
        self._task = task
        self._emit = emit
        self._is_private = is_private
        self._interrupts = itertools.count(task.interrupts)
        self._subgraphs = itertools.count(task.subgraphs)
        self._untaken = [] if task.answer is None else [task.answer]
        self._writes: list[tuple[str, Any]] = []
        self._handlers: list[Any] = []
        self._last_metadata: Any = None
        self._lock = threading.Lock()

    def configure(self, config: RunnableConfig, graph_state: Any, thread: str | None) -> None:
        task = self._task
        configurable = config["configurable"]
        configurable |= {
            keys.CONFIG_KEY_CALL: _refuse_task,
            keys.CONFIG_KEY_CHECKPOINT_NS: task.ns,
            keys.CONFIG_KEY_READ_STATE: lambda: graph_state,
            keys.CONFIG_KEY_RESUME_MAP: task.answers_by_id,
            keys.CONFIG_KEY_RUNTIME: self._runtime(configurable[keys.CONFIG_KEY_RUNTIME], thread),
            keys.CONFIG_KEY_SCRATCHPAD: self._scratchpad(),
            keys.CONFIG_KEY_SEND: self._write,
            keys.CONFIG_KEY_TASK_ID: task.id,
        }
        if task.resuming is not None:
            configurable[keys.CONFIG_KEY_RESUMING] = task.resuming
        if task.replay is not None:
            configurable[keys.CONFIG_KEY_REPLAY_STATE] = ReplayState(task.replay)
        if task.durability is not None:
            configurable[keys.CONFIG_KEY_DURABILITY] = task.durability
        config["metadata"] = {key: task.metadata[key] for key in METADATA if key in task.metadata}
        if not self._is_private:
            self._report_streams(config)

    def ending(self, **outcome: Any) -> Ending:
        inner = [handler for handler in self._handlers if handler.subgraphs]
        return Ending(
            interrupts=next(self._interrupts),
            subgraphs=next(self._subgraphs),
            writes=self._writes,
            seen=[id for handler in inner for id in getattr(handler, "seen", ())],
            **outcome,
        )

    def _report_streams(self, config: RunnableConfig) -> None:
        if self._task.modes is not None:
            stream = StreamProtocol(partial(self._report, "subgraph"), set(self._task.modes))
            config["configurable"][keys.CONFIG_KEY_STREAM] = stream
        self._handlers = [
            HANDLERS[name](
                partial(self._report, name),
                hears_subgraphs,
                parent_ns=graph_namespace(config["metadata"]),
            )
            for name, hears_subgraphs in self._task.handlers.items()
        ]
        config["callbacks"] = CallbackManager(
            list(self._handlers),
            inheritable_handlers=list(self._handlers),
            inheritable_metadata={"ls_integration": "langgraph"},
        )

    def _report(self, source: str, part: tuple[tuple[str, ...], str, Any]) -> None:
        ns, mode, payload = part
        if mode != "messages":
            self._emit("part", source, list(ns), mode, payload)
            return
        # Metadata is most of a token's event, and would leave the guard few tokens to join.
        message, metadata = payload
        with self._lock:
            news = None if metadata == self._last_metadata else metadata
            self._emit("part", source, list(ns), mode, (message, news))
            self._last_metadata = dict(metadata)

    def _runtime(self, runtime: Runtime, thread: str | None) -> Runtime:
        if runtime.store is None and self._task.has_store:
            runtime = runtime.override(store=_NoStore())
        if self._task.execution is not None:
            execution = ExecutionInfo(**{**self._task.execution, "thread_id": thread})
            runtime = runtime.override(execution_info=execution)
        return runtime.override(
            stream_writer=self._write_custom, heartbeat=lambda: self._emit("heartbeat")
        )

    def _write_custom(self, value: Any) -> None:
        ns = get_config()["configurable"][keys.CONFIG_KEY_CHECKPOINT_NS].split(keys.NS_SEP)
        self._report("writer", (tuple(ns[:-1]), "custom", value))

    def _scratchpad(self) -> PregelScratchpad:
        return PregelScratchpad(
            # Only a graph reads the first two, and from a scratchpad of its own.
            step=0,
            stop=0,
            call_counter=itertools.count().__next__,
            interrupt_counter=self._interrupts.__next__,
            subgraph_counter=self._subgraphs.__next__,
            resume=self._task.answers,
            get_null_resume=self._answer,
        )

    def _answer(self, take: bool = False) -> Any:
        if not take:
            return next(iter(self._untaken), None)
        try:
            answer = self._untaken.pop()
        except IndexError:
            return None
        # The caller must hear at once, or after a failure it would offer the answer again.
        self._emit("taken")
        return answer

    def _write(self, writes: Sequence[tuple[str, Any]]) -> None:
        for channel, value in writes:
            if channel == keys.RESUME:
                self._emit("answered", len(value))
            else:
                self._writes.append((channel, value))


class _NoStore(BaseStore):
    def batch(self, ops: Iterable[Any]) -> list[Any]:
        raise NotImplementedError("the caller's store does not cross: pass serve(store=...)")

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        return self.batch(ops)


def _refuse_task(*_: object, **__: object) -> None:
    raise NotImplementedError("a served function cannot call a @task: serve an @entrypoint")
