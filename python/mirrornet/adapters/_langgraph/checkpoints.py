"""Where a served graph's checkpoints are kept.

They stay with the server, since a caller that held them could edit its way past any node.
"""

import asyncio
import copy
from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import patch_configurable, recast_checkpoint_ns
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel._loop import put_writes_accepts_task_path

# The most tasks of one calling agent whose checkpoints are in memory. Each holds its every state.
MAX_PAUSED = 1024
# These include the cancelled. They are counted apart, so that an outage evicts no paused task.
MAX_FAILED = 1024
# A finished task is needed again only if the node that called it goes on to fail or interrupt.
MAX_FINISHED = 64

# The key of a checkpoint's metadata that says which of the caller's tasks made it.
_TASK = "mirror_task"

# A thread, and a task's namespace in it.
Key = tuple[str, str]
Outcome = Literal["paused", "failed", "finished"]
# How each of a task's calls last ended, by its number.
_Ends = dict[int, Outcome]


class Memory:
    """The checkpoints of a server that has no checkpointer, for each caller's latest tasks."""

    def __init__(self) -> None:
        self._savers: dict[Key, InMemorySaver] = {}
        # A task is held once by each of its running calls, and once while it is kept.
        self._holds: Counter[Key] = Counter()
        self._kept: dict[tuple[str, Outcome], OrderedDict[Key, _Ends]] = defaultdict(OrderedDict)

    @contextmanager
    def running(self, key: Key) -> Iterator[None]:
        """Holds a task's checkpoints for one call, so that calls that run at once share them."""
        self._holds[key] += 1
        try:
            yield
        finally:
            self._release(key)

    def saver(self, key: Key) -> InMemorySaver:
        """It is empty for a task that is neither running nor kept."""
        if key not in self._holds:
            return InMemorySaver()
        return self._savers.setdefault(key, InMemorySaver())

    def keep(self, sender: str, key: Key, call: int, outcome: Outcome) -> None:
        """A task counts as paused while any of its calls is, and failing that as failed."""
        limits: dict[Outcome, int] = {
            "paused": MAX_PAUSED,
            "failed": MAX_FAILED,
            "finished": MAX_FINISHED,
        }
        outcomes: _Ends = {}
        for kind in limits:
            outcomes = self._kept[sender, kind].pop(key, outcomes)
        if not outcomes:
            self._holds[key] += 1
        outcomes[call] = outcome
        kind = next(kind for kind in limits if kind in outcomes.values())
        tasks = self._kept[sender, kind]
        tasks[key] = outcomes
        if len(tasks) > limits[kind]:
            evicted, _ = tasks.popitem(last=False)
            self._release(evicted)

    def _release(self, key: Key) -> None:
        self._holds[key] -= 1
        if self._holds[key] > 0:
            return
        del self._holds[key]
        # LangGraph's cycles may refer to the saver until garbage is collected, so it is emptied.
        if (saver := self._savers.pop(key, None)) is not None:
            thread, _ = key
            saver.delete_thread(thread)


class TaskSaver(BaseCheckpointSaver):
    """A checkpointer as one call sees it. One with no async methods is run on a thread.

    With `continues`, the task's namespace is stored as its thread's root, so that a graph goes on
    from where its last call ended. With `is_temporary`, nothing may outlast the task.
    """

    def __init__(
        self, saver: Any, ns: str, *, continues: bool = False, is_temporary: bool = False
    ) -> None:
        super().__init__(serde=saver.serde)
        self.saver = saver
        self._ns = ns
        self._continues = continues and ns != ""
        self._is_temporary = is_temporary
        # Whether a thread that continues is seen without the checkpoints of its other tasks.
        self.only_own = False
        # The namespaces that graphs have run in. Copies share it.
        self.used: dict[str, None] = {}

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._is_filtered(config) and not config["configurable"].get("checkpoint_id"):
            return next(self.list(config, limit=1), None)
        return self._seen(self.saver.get_tuple(self._stored(config)), config)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._is_filtered(config) and not config["configurable"].get("checkpoint_id"):
            return next(iter([saved async for saved in self.alist(config, limit=1)]), None)
        return self._seen(await self._call("get_tuple", self._stored(config)), config)

    def list(self, config: RunnableConfig, **query: Any) -> Iterator[CheckpointTuple]:
        found = [*self.saver.list(self._stored(config), **self._narrowed(query, config))]
        return (self._seen(saved, config) for saved in found)

    async def alist(self, config: RunnableConfig, **query: Any) -> AsyncIterator[CheckpointTuple]:
        stored = self._stored(config)
        try:
            listing = self.saver.alist(stored, **self._narrowed(query, config))
            found = [self._seen(saved, config) async for saved in listing]
        except NotImplementedError:
            found = [*await asyncio.to_thread(self.list, config, **query)]
        for saved in found:
            yield saved

    def put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, versions: Any) -> Any:
        marked = self._marked(metadata, config)
        return _moved(self.saver.put(self._stored(config), checkpoint, marked, versions), config)

    async def aput(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, versions: Any
    ) -> Any:
        marked = self._marked(metadata, config)
        stored = await self._call("put", self._stored(config), checkpoint, marked, versions)
        return _moved(stored, config)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, task_path: str = ""
    ) -> None:
        path = [task_path] if put_writes_accepts_task_path(self.saver.put_writes) else []
        self.saver.put_writes(self._stored(config), writes, task_id, *path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[Any], task_id: str, task_path: str = ""
    ) -> None:
        path = [task_path] if put_writes_accepts_task_path(self.saver.aput_writes) else []
        await self._call("put_writes", self._stored(config), writes, task_id, *path)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return self.saver.get_transcript(config=self._stored(config), ref=ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return await self._call("get_transcript", config=self._stored(config), ref=ref)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "TaskSaver":
        clone = copy.copy(self)
        clone.saver = self.saver.with_allowlist(extra_allowlist)
        return clone

    async def _call(self, method: str, *args: Any, **options: Any) -> Any:
        try:
            return await getattr(self.saver, f"a{method}")(*args, **options)
        except NotImplementedError:
            return await asyncio.to_thread(getattr(self.saver, method), *args, **options)

    def _stored(self, config: RunnableConfig) -> RunnableConfig:
        ns = _ns(config)
        self.used[ns] = None
        if self._is_temporary and _below(self._ns, ns) is None:
            raise ValueError("a graph with checkpointer=True needs serve(checkpointer=...)")
        if not self._continues:
            return config
        # A graph with `checkpointer=True` leaves the ids of tasks out of its namespace.
        for root in (self._ns, recast_checkpoint_ns(self._ns)):
            if (rest := _below(root, ns)) is not None and not rest.partition("|")[0].isdigit():
                return patch_configurable(config, {"checkpoint_ns": rest})
        return config

    def _seen(self, saved: CheckpointTuple | None, config: RunnableConfig) -> Any:
        if saved is None:
            return None
        return saved._replace(
            config=_moved(saved.config, config),
            parent_config=saved.parent_config and _moved(saved.parent_config, config),
            metadata={key: value for key, value in saved.metadata.items() if key != _TASK},
        )

    def _marked(self, metadata: Any, config: RunnableConfig) -> Any:
        return {**metadata, _TASK: self._ns} if self._is_root(config) else metadata

    def _narrowed(self, query: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        if not self._is_filtered(config):
            return query
        return {**query, "filter": {**(query.get("filter") or {}), _TASK: self._ns}}

    def _is_filtered(self, config: RunnableConfig) -> bool:
        return self.only_own and self._is_root(config)

    def _is_root(self, config: RunnableConfig) -> bool:
        return self._continues and _ns(config) == self._ns


def _ns(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns", ""))


def _below(root: str, ns: str) -> str | None:
    """What follows `root` in a namespace, if that is within it."""
    return ns[len(root) + 1 :] if ns == root or ns.startswith(f"{root}|") else None


def _moved(stored: RunnableConfig, config: RunnableConfig) -> RunnableConfig:
    """A config from the checkpointer, in the namespace that it was asked about."""
    return patch_configurable(stored, {"checkpoint_ns": _ns(config)})
