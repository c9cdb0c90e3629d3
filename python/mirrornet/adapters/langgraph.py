"""LangGraph: a node or a graph that runs in another process."""

import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any, NoReturn

from ._caller import TIMEOUT, AnyAgent, Caller, decoding
from ._imports import requires
from ._server import serve_calls

with requires("LangGraph 1.3", "pip install 'mirrornet[langgraph]'"):
    from langchain_core.runnables import Runnable, RunnableConfig
    from langchain_core.runnables.graph import Graph
    from langgraph._internal._config import merge_configs
    from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.pregel.protocol import PregelProtocol
    from langgraph.store.base import BaseStore
    from langgraph.types import StateSnapshot

    from ._langgraph.attribution import Attribution
    from ._langgraph.run import Run, place
    from ._langgraph.server import Server
    from ._langgraph.wire import new_codec

__all__ = ["RemoteGraph", "RemoteNode", "serve"]


class RemoteNode(Runnable[Any, Any]):
    """Stands in for the node or graph served at `to`, such as "bob/research".

    `types` lists the dataclasses, pydantic models and enums in the state and the context. `timeout`
    is the seconds to wait for the update, or for an event before it. Each message that the node
    adds or changes bears `name`, which defaults to the inbox's, and is no system message. With
    `verbatim` the node may speak as anyone. With `share_context` it is sent the runtime's context,
    and a `ToolNode` that is sent only its calls can read the graph's state.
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
        share_context: bool = False,
    ) -> None:
        self._caller = Caller(link, to, "langgraph", timeout)
        self._codec = new_codec(types)
        self._verbatim = verbatim
        self._share_context = share_context
        self.name = name or self._caller.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = self._new_run(input, config, kwargs)
        for _ in self._chunks_blocking("invoke", run):
            pass
        return run.finish()

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = self._new_run(input, config, kwargs)
        async for _ in self._chunks("invoke", run):
            pass
        return run.finish()

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        run = self._new_run(input, config, kwargs)
        yield from self._chunks_blocking("stream", run)
        if (update := run.finish()) is not None:
            yield update

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        run = self._new_run(input, config, kwargs)
        async with aclosing(self._chunks("stream", run)) as chunks:
            async for chunk in chunks:
                yield chunk
        if (update := run.finish()) is not None:
            yield update

    def _new_run(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> Run:
        return Run(
            input,
            config,
            options,
            to=self._caller.to,
            codec=self._codec,
            speaker=None if self._verbatim else self.get_name(),
            shares_context=self._share_context,
        )

    def _chunks_blocking(self, method: str, run: Run) -> Generator[Any, None, None]:
        task = run.task
        saved = task.checkpointer.get_tuple(task.place) if task and task.may_have_note else None
        with closing(self._caller.stream_blocking(method, run.body(saved))) as items:
            for item in items:
                yield from run.take(item)
        if task and (note := task.note()):
            task.checkpointer.put(*note)

    async def _chunks(self, method: str, run: Run) -> AsyncGenerator[Any, None]:
        task = run.task
        saved = None
        if task and task.may_have_note:
            saved = await task.checkpointer.aget_tuple(task.place)
        async with aclosing(self._caller.stream(method, run.body(saved))) as items:
            async for item in items:
                for chunk in run.take(item):
                    yield chunk
        if task and (note := task.note()):
            await task.checkpointer.aput(*note)


class RemoteGraph(RemoteNode, PregelProtocol):
    """A `RemoteNode` for a served graph, whose state the caller can also read.

    So `get_state(config, subgraphs=True)` of the calling graph shows where this one has paused.
    """

    config: RunnableConfig | None = None

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> "RemoteGraph":
        clone = copy.copy(self)
        clone.config = merge_configs(self.config, config, kwargs)
        return clone

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Any:
        """One node, since what is inside is the server's."""
        graph = Graph()
        graph.add_node(self)
        return graph

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Any:
        return self.get_graph(config)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        query = self._query(config, subgraphs=subgraphs)
        return self._snapshots(self._caller.call_blocking("state", query))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        query = self._query(config, subgraphs=subgraphs)
        return self._snapshots(await self._caller.call("state", query))

    def get_state_history(self, config: RunnableConfig, **query: Any) -> Iterator[StateSnapshot]:
        body = self._history_query(config, **query)
        yield from self._snapshots(self._caller.call_blocking("history", body))

    async def aget_state_history(
        self, config: RunnableConfig, **query: Any
    ) -> AsyncIterator[StateSnapshot]:
        body = self._history_query(config, **query)
        for snapshot in self._snapshots(await self._caller.call("history", body)):
            yield snapshot

    def update_state(self, *args: Any, **kwargs: Any) -> NoReturn:
        """It is refused, since it would take the graph to any node with any state."""
        raise NotImplementedError("only its server can edit a served graph's state: use interrupt")

    aupdate_state = bulk_update_state = abulk_update_state = update_state

    def _new_run(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> Run:
        return super()._new_run(input, self._merged(config), options)

    def _merged(self, config: RunnableConfig | None) -> RunnableConfig | None:
        return merge_configs(self.config, config) if self.config else config

    def _history_query(
        self,
        config: RunnableConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Any:
        checkpoint = before and before["configurable"]["checkpoint_id"]
        return self._query(config, filter=filter, before=checkpoint, limit=limit)

    def _query(self, config: RunnableConfig, **query: Any) -> Any:
        # A graph passes its checkpointer when it asks about one of its tasks.
        is_task = CONFIG_KEY_CHECKPOINTER in config.get("configurable", {})
        return self._codec.dump({**place(self._merged(config)), "is_task": is_task, **query})

    def _snapshots(self, result: Any) -> Any:
        with decoding(self._caller.to):
            found = self._codec.load(result)
            return found if self._verbatim else Attribution(None, self.get_name()).of_event(found)


async def serve(
    link: AnyAgent,
    node: Runnable[Any, Any] | Callable[..., Any],
    *,
    inbox: str,
    allow: Iterable[str],
    types: Iterable[type] = (),
    shared: bool = False,
    checkpointer: BaseCheckpointSaver | None = None,
    store: BaseStore | None = None,
    private: bool = False,
) -> None:
    """Serves a function, runnable or compiled graph to `allow`, until cancelled or `link` closes.

    It has `checkpointer` and `store` in place of the calling graph's. They default to a graph's
    own, and with no checkpointer a paused graph waits in memory. Its `thread_id` is the caller's
    name, a slash and the caller's own, so that no caller can reach another's checkpoints.

    With `private`, callers get no tokens, inner steps or state. With `shared` it is one of a pool
    of workers, so the checkpointer must be one that they all use.
    """
    server = Server(
        node,
        new_codec(types),
        checkpointer=checkpointer,
        store=store,
        is_private=private,
        is_shared=shared,
    )
    await serve_calls(link, inbox, allow, "langgraph", server.handle, shared=shared)
