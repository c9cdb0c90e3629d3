"""Runs a served node or graph for each call, in that caller's own threads."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph._internal._runnable import coerce_to_runnable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from langgraph.pregel._utils import find_subgraph_pregel
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command, Send

from .._codec import Codec
from .._nested import rewritten
from .._server import Call
from .backlog import Backlog
from .checkpoints import MAX_PAUSED, Key, Memory, Outcome, TaskSaver
from .served_task import ServedTask
from .wire import Ending, Task, Withheld, check_options


class Server:
    def __init__(
        self,
        node: Runnable[Any, Any] | Callable[..., Any],
        codec: Codec,
        *,
        checkpointer: BaseCheckpointSaver | None,
        store: BaseStore | None,
        is_private: bool,
        is_shared: bool,
    ) -> None:
        self.node = coerce_to_runnable(node, name=None, trace=False)
        self.graph = find_subgraph_pregel(self.node)
        self.codec = codec
        own = getattr(self.graph, "checkpointer", None)
        # A graph with its own checkpointer has one conversation for each thread.
        self.continues = checkpointer is None and isinstance(own, BaseCheckpointSaver)
        self.checkpointer = own if self.continues else checkpointer
        self.store = store or getattr(self.graph, "store", None) or getattr(node, "store", None)
        self.memory = Memory()
        self.is_private = is_private
        self.is_shared = is_shared
        if is_shared and isinstance(self.checkpointer, InMemorySaver):
            raise ValueError("a pool's workers cannot share a checkpointer that is in memory")

    def handle(self, call: Call) -> Awaitable[Any] | AsyncGenerator[Any, None]:
        match call.method:
            case "invoke" | "stream":
                return _Run(self, call).events()
            case "state" | "history":
                return self._inspect(call)
        raise ValueError(f"there is no method {call.method!r}")

    def saver(self, thread: "_Thread", ns: str) -> TaskSaver | None:
        """An empty namespace is that of a graph with no parent, which inherits no checkpointer."""
        if thread.id is None:
            return None
        if self.checkpointer is not None:
            return TaskSaver(self.checkpointer, ns, continues=self.continues)
        if not ns:
            return None
        return TaskSaver(self.memory.saver((thread.id, ns)), ns, is_temporary=True)

    async def _inspect(self, call: Call) -> Any:
        if self.is_private:
            raise PermissionError("this graph's state is private")
        if not isinstance(self.graph, Pregel):
            raise TypeError("what is served here is not a graph: use RemoteNode")
        thread = _Thread(call)
        body = self.codec.load(call.body)
        config = thread.config(body["checkpoint"])
        ns = config["configurable"].get("checkpoint_ns", "") if body["is_task"] else ""
        if (saver := self.saver(thread, ns)) is None:
            raise ValueError("state needs a thread_id, and a checkpointer at the server")
        saver.only_own = True
        graph = self.graph
        if ns:
            config["configurable"][keys.CONFIG_KEY_CHECKPOINTER] = saver
        else:
            graph = graph.copy({"checkpointer": saver})
        if call.method == "state":
            found = await graph.aget_state(config, subgraphs=bool(body["subgraphs"]))
        else:
            before = body["before"] and {"configurable": {"checkpoint_id": str(body["before"])}}
            query = {"filter": body["filter"], "before": before, "limit": body["limit"]}
            found = [state async for state in graph.aget_state_history(config, **query)]
        return self.codec.dump(thread.unscoped(found))


class _Thread:
    """A call's thread. The caller's proven name is part of its id, so no other can name it."""

    def __init__(self, call: Call) -> None:
        self.sender = call.sender
        self._given = call.body["thread"]
        self.id = None if self._given is None else f"{call.sender}/{self._given}"

    def config(self, checkpoint: dict[str, Any]) -> RunnableConfig:
        places = ("checkpoint_id", "checkpoint_map", "checkpoint_ns")
        configurable = {key: checkpoint[key] for key in places if checkpoint.get(key)}
        if self.id is not None:
            configurable["thread_id"] = self.id
        return {"configurable": configurable}

    def unscoped(self, value: Any) -> Any:
        """`value` with the thread's id as the caller knows it, and no config's inner workings."""

        def change(part: Any, key: Any) -> Any:
            if key == "configurable" and isinstance(part, dict):
                return {k: v for k, v in part.items() if not str(k).startswith("__pregel_")}
            return self._given if key == "thread_id" and part == self.id else part

        return rewritten(value, change)


class _Run:
    """One call: a task of the caller's graph, or a run of its own if the caller is in none."""

    def __init__(self, server: Server, call: Call) -> None:
        self._server = server
        self._thread = _Thread(call)
        self._body = server.codec.load(call.body)
        self._is_streamed = call.method == "stream"
        self._backlog = Backlog()
        # A caller that sends only a state takes only a result.
        self._takes_events = "task" in self._body

    def events(self) -> AsyncGenerator[Any, None]:
        return self._backlog.during(self._run())

    async def _run(self) -> Any:
        _check_input(self._body["state"])
        config = self._config()
        fields = self._body.get("task", {"id": str(uuid4()), "ns": f"node:{uuid4()}"})
        if fields is not None:
            task = Task.model_validate(fields)
            with self._server.memory.running(self._key(task)):
                result = await self._run_task(task, config)
        else:
            if (saver := self._server.saver(self._thread, "")) is not None:
                config["configurable"][keys.CONFIG_KEY_CHECKPOINTER] = saver
            elif self._server.continues:
                raise ValueError("this graph has a checkpointer, so the config needs a thread_id")
            result = await self._run_node(config)
        return self._server.codec.dump(result)

    def _key(self, task: Task) -> Key:
        return str(self._thread.id), task.ns

    def _config(self) -> RunnableConfig:
        config = self._thread.config(self._body.get("checkpoint", {}))
        runtime = Runtime(context=self._body.get("context"), store=self._server.store)
        config["configurable"][keys.CONFIG_KEY_RUNTIME] = runtime
        config["tags"] = [str(tag) for tag in self._body.get("tags", [])]
        if (asked := self._body.get("recursion_limit")) is not None:
            own = getattr(self._server.graph, "config", None) or {}
            most = own.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
            config["recursion_limit"] = min(int(asked), int(most))
        return config

    async def _run_task(self, task: Task, config: RunnableConfig) -> Any:
        server = self._server
        saver = None
        if task.has_checkpointer or server.continues:
            saver = server.saver(self._thread, task.ns)
        if saver is not None:
            await self._prepare_to_resume(task, saver)
        served = ServedTask(task, self._emit, is_private=server.is_private)
        served.configure(config, self._body.get("graph_state"), self._thread.id)
        config["configurable"][keys.CONFIG_KEY_CHECKPOINTER] = saver
        result = None
        outcome: dict[str, Any] = {}
        ended: Outcome = "failed"
        try:
            result = await self._run_node(config)
            ended = "finished"
        except GraphInterrupt as interrupt:
            outcome["paused"] = list(interrupt.args[0])
            ended = "paused"
        except ParentCommand as parent:
            outcome["command"] = parent.args[0]
            ended = "finished"
        finally:
            if saver is not None and saver.used and server.checkpointer is None:
                server.memory.keep(self._thread.sender, self._key(task), task.subgraphs, ended)
        kept = None if saver is None else next(iter(saver.used), None)
        self._end(task, served.ending(kept=kept, **outcome))
        return result

    async def _prepare_to_resume(self, task: Task, saver: TaskSaver) -> None:
        """Starting again in silence would repeat work, and give an answer to another question."""

        async def has_checkpoint(ns: str) -> bool:
            config = self._thread.config({"checkpoint_ns": ns})
            return await saver.aget_tuple(config) is not None

        if not task.resuming or task.replay is not None:
            return
        saver.only_own = True
        if task.kept is not None and not await has_checkpoint(task.kept):
            raise LookupError(
                "this run's checkpoints are lost, so it cannot resume. Without a durable "
                f"checkpointer, a server keeps {MAX_PAUSED} of a caller's runs until it stops"
            )
        # The caller resumes something else, and this graph has yet to see its input.
        if self._server.continues and task.kept is None and not await has_checkpoint(task.ns):
            saver.only_own = False
            task.resuming = False
        saver.used.clear()

    def _end(self, task: Task, ending: Ending) -> None:
        server = self._server
        is_paused = ending.paused is not None
        if is_paused and ending.kept and server.is_shared and server.checkpointer is None:
            raise ValueError("a graph that pauses in a pool needs serve(checkpointer=...)")
        if not self._takes_events and (is_paused or ending.command or ending.writes):
            raise NotImplementedError("only an upgraded caller can take an interrupt or a handoff")
        if ending != Ending(interrupts=task.interrupts, subgraphs=task.subgraphs):
            self._emit("ending", dict(ending))

    async def _run_node(self, config: RunnableConfig) -> Any:
        node = self._server.node
        options = self._body.get("options", {})
        check_options(options)
        if options and not isinstance(node, Pregel):
            raise TypeError(f"what is served here is not a graph, so it takes no {min(options)}")
        is_task = keys.CONFIG_KEY_TASK_ID in config["configurable"]
        shows_steps = options.keys() & {"stream_mode", "subgraphs"}
        if self._server.is_private and (shows_steps or (self._is_streamed and not is_task)):
            raise PermissionError("this graph's steps are private: invoke it")
        var_child_runnable_config.set(config)
        if not self._is_streamed:
            return await node.ainvoke(self._body["state"], config, **options)
        if self._server.is_private:
            self._emit("chunk", await node.ainvoke(self._body["state"], config, **options))
            return None
        async with aclosing(node.astream(self._body["state"], config, **options)) as chunks:
            async for chunk in chunks:
                self._emit("chunk", chunk)
        return None

    def _emit(self, kind: str, *fields: Any) -> None:
        if not self._takes_events:
            return
        # Watching a node must not make it fail, whatever its models and inner steps hold.
        instead = Withheld if kind == "part" else None
        event = self._thread.unscoped([kind, *fields])
        self._backlog.add(self._server.codec.dump(event, instead))


def _check_input(state: Any) -> None:
    """As an input, a `Send` or any other `Command` would take a served graph to any node."""
    if isinstance(state, Command) and replace(state, resume=None) == Command():
        return
    parts = state if isinstance(state, list | tuple) else [state]
    if any(isinstance(part, Command | Send) for part in parts):
        raise TypeError("a served node takes a state or Command(resume=...), and no other Command")
