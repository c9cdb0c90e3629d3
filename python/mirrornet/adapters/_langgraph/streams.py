"""Puts a served task's events in the calling graph's stream, as that task's and no other's."""

import contextvars
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph._internal._config import patch_configurable, recast_checkpoint_ns
from langgraph.pregel._messages import graph_namespace

from .wire import HANDLERS, METADATA


class Streams:
    def __init__(self, config: RunnableConfig) -> None:
        self._config = config
        self._configurable = config["configurable"]
        self._stream = self._configurable.get(keys.CONFIG_KEY_STREAM)
        callbacks = config.get("callbacks")
        handlers = getattr(callbacks, "handlers", callbacks) or []
        self._handlers = {
            name: [handler for handler in handlers if type(handler) is kind]
            for name, kind in HANDLERS.items()
        }
        self._metadata = config["metadata"]
        self._last_metadata: dict[str, Any] = {}
        self._graph_ns = graph_namespace(self._metadata)
        task_ns = self._configurable[keys.CONFIG_KEY_CHECKPOINT_NS]
        self._writer_ns = _parts(task_ns)[:-1]
        # A graph with `checkpointer=True` leaves the ids of tasks out of its namespace.
        self._roots = [_parts(task_ns), _parts(recast_checkpoint_ns(task_ns))]

    def wanted(self) -> dict[str, Any]:
        """The fields of a `Task` that say which events to send."""
        handlers = {
            name: any(handler.subgraphs for handler in handlers)
            for name, handlers in self._handlers.items()
            if handlers
        }
        modes = None if self._stream is None else sorted(self._stream.modes)
        return {"modes": modes, "handlers": handlers}

    def add(self, source: str, ns: tuple[str, ...], mode: str, payload: Any) -> None:
        is_inner = any(ns[: len(root)] == root for root in self._roots)
        own_ns = self._writer_ns if source == "writer" else self._graph_ns
        if not is_inner and (source == "subgraph" or ns != own_ns):
            raise ValueError("an event is outside the node's own namespace")
        if mode == "messages":
            message, news = payload
            self._last_metadata = self._last_metadata if news is None else news
            payload = message, self._last_metadata
        if source == "subgraph":
            self._stream((ns, mode, payload))
        elif source == "writer":
            contextvars.copy_context().run(self._write_custom, ns, payload)
        else:
            for handler in self._handlers[source]:
                if handler.subgraphs or not ns or ns == handler.parent_ns:
                    self._hand(handler, ns, payload, is_inner)

    def skip(self, ids: list[str]) -> None:
        """Keeps the messages with these ids from being reported with the node's update."""
        for handler in [*self._handlers["messages"], *self._handlers["messages-v2"]]:
            if handler.subgraphs:
                handler.seen.update(ids)

    def _write_custom(self, ns: tuple[str, ...], value: Any) -> None:
        """The writer takes its namespace from the config of the task that is running."""
        place = {keys.CONFIG_KEY_CHECKPOINT_NS: keys.NS_SEP.join([*ns, "task"])}
        var_child_runnable_config.set(patch_configurable(self._config, place))
        self._configurable[keys.CONFIG_KEY_RUNTIME].stream_writer(value)

    def _hand(self, handler: Any, ns: tuple[str, ...], payload: Any, is_inner: bool) -> None:
        if type(handler) is HANDLERS["tools"]:
            handler.stream((ns, "tools", payload))
            return
        message, theirs = payload
        metadata = {**self._metadata, **theirs}
        if not is_inner:
            metadata |= {key: self._metadata[key] for key in METADATA if key in self._metadata}
        # The handler reports the messages in a node's update, but for those that it has seen.
        if isinstance(message, BaseMessage):
            handler.seen.add(message.id)
        elif type(handler) is not HANDLERS["messages-v2"]:
            raise TypeError("an event of the messages stream has no message")
        elif message["event"] == "message-start":
            handler.seen.add(message.get("message_id"))
        handler.stream((ns, "messages", (message, metadata)))


def _parts(ns: str) -> tuple[str, ...]:
    return tuple(ns.split(keys.NS_SEP))
