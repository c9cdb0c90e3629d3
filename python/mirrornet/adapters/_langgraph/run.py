"""One call of a stand-in, from its request to what it returns. It does no I/O."""

from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, ensure_config
from langgraph.checkpoint.base import CheckpointTuple

from .._caller import decoding
from .._codec import Codec
from .._events import Result
from .attribution import Attribution, message_channels
from .calling_task import CallingTask
from .wire import Withheld, check_options


class Run:
    def __init__(
        self,
        state: Any,
        config: RunnableConfig | None,
        options: dict[str, Any],
        *,
        to: str,
        codec: Codec,
        speaker: str | None,
        shares_context: bool,
    ) -> None:
        """With no `speaker`, what comes back is taken as it stands."""
        self._state = state
        self._config = ensure_config(config)
        if config and "langgraph_node" in config.get("metadata", {}):
            # A node's own metadata has less than what is made for the runnables in it.
            self._config["metadata"] = config["metadata"]
        self._configurable = self._config["configurable"]
        self._options = {name: value for name, value in options.items() if value is not None}
        check_options(self._options)
        self._to = to
        self._codec = codec
        channels = message_channels(self._config)
        self._attribution = None if speaker is None else Attribution(state, speaker, channels)
        self._shares_context = shares_context
        self._result: Any = None
        is_task = keys.CONFIG_KEY_SCRATCHPAD in self._configurable
        self.task = CallingTask(self._config) if is_task else None

    def body(self, note: CheckpointTuple | None) -> dict[str, Any]:
        dump = self._codec.dump
        limit = self._config["recursion_limit"]
        body = {
            **place(self._config),
            "state": dump(self._state),
            "options": dump(self._options),
            "context": self._context(),
            "tags": dump(self._config["tags"]),
            "recursion_limit": None if limit is DEFAULT_RECURSION_LIMIT else int(limit),
            "task": None if self.task is None else dump(dict(self.task.describe(note))),
        }
        if _is_tool_calls(self._state):
            body["graph_state"] = self._graph_state()
        return body

    def take(self, item: Any) -> Iterator[Any]:
        """Deals with an event or the result, and yields the chunk that it holds, if any."""
        with decoding(self._to):
            if isinstance(item, Result):
                self._result = self._codec.load(item.value)
                return
            event = self._codec.load(item)
            if event[0] != "chunk":
                if self.task is None:
                    raise ValueError("it has a task's events, and was called from none")
                self.task.handle(self._attributed(event, is_update=False))
                return
            # With no options, a graph that streams its node takes the last chunk for the update.
            chunk = self._attributed(event[1], is_update=not self._options)
        yield chunk

    def finish(self) -> Any:
        result = self._result
        if self.task is not None:
            result = self.task.finish(result, is_trusted=self._attribution is None)
        with decoding(self._to):
            return self._attributed(result, is_update=True)

    def _attributed(self, value: Any, *, is_update: bool) -> Any:
        if self._attribution is None:
            return value
        return (self._attribution.of_update if is_update else self._attribution.of_event)(value)

    def _context(self) -> Any:
        context = getattr(self._configurable.get(keys.CONFIG_KEY_RUNTIME), "context", None)
        if context is not None and not self._shares_context:
            context = _unshared("context")
        return self._dump_or_withhold(context, "context")

    def _graph_state(self) -> Any:
        """A `ToolNode` that is sent only its calls reads the state that its tools ask for."""
        if (read := self._configurable.get(keys.CONFIG_KEY_READ_STATE)) is None:
            return self._codec.dump(Withheld("the caller sent only tool calls, and no state"))
        return self._dump_or_withhold(
            read() if self._shares_context else _unshared("state"), "state"
        )

    def _dump_or_withhold(self, value: Any, name: str) -> Any:
        """What cannot be sent is an error only for a node that uses it."""
        try:
            return self._codec.dump(value)
        except TypeError as error:
            return self._codec.dump(Withheld(f"the caller's {name} did not cross: {error}"))


def place(config: RunnableConfig) -> dict[str, Any]:
    """The fields of a call that say which thread and checkpoint it is about."""
    configurable = config.get("configurable", {})
    thread = configurable.get("thread_id")
    names = ("checkpoint_id", "checkpoint_map", "checkpoint_ns")
    checkpoint = {name: configurable[name] for name in names if configurable.get(name)}
    return {"thread": None if thread is None else str(thread), "checkpoint": checkpoint}


def _unshared(name: str) -> Withheld:
    return Withheld(f"the caller's {name} crosses only if its stand-in has share_context=True")


def _is_tool_calls(state: Any) -> bool:
    match state:
        case [*_, {"type": "tool_call"}]:
            return True
    return False
