"""Nodes and graphs that must do the same served as local, each with the graph that calls it."""

import asyncio
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import push_message
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command, Send, interrupt

import mirrornet
from mirrornet.adapters.langgraph import serve


@dataclass
class Context:
    user: str


class State(MessagesState):
    log: Annotated[list, operator.add]


def chain(*nodes, **options):
    """A graph that runs these one after another. A pair gives a node its name."""
    builder = StateGraph(State, context_schema=Context).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(**options)


def model(text, **options):
    return GenericFakeChatModel(messages=iter([AIMessage(text)]), **options)


def speak(state, runtime: Runtime[Context], writer):
    writer({"z": 1.0, "a": 2**70, "user": runtime.context.user})
    model("not for you", tags=["nostream"]).invoke("think")
    get_stream_writer()(("attempt", runtime.execution_info.node_attempt))
    return {"messages": [model("one two three", tags=["answer"]).invoke(state["messages"])]}


async def speak_async(state, runtime):
    runtime.stream_writer("awaiting")
    return {"messages": [await model("four five").ainvoke(state["messages"])]}


def push(state):
    push_message(AIMessage("early", id="pushed"))
    return {"messages": [AIMessage("late", id="returned")]}


def ask_twice(state):
    return {"log": [interrupt("first?"), interrupt({"second?": (1, 2)}, response_schema=str)]}


def ask(state):
    return {"log": [interrupt(f"after {state['log']}?")]}


def note(state):
    return {"log": [len(state["log"])]}


def fan_out(state):
    return Command(update={"log": ["fanned"]}, goto=[Send("after", {"log": [1, 2, 3]})])


def hand_off(state):
    update = {"log": ["handed"], "messages": [AIMessage("yours", id="handed")]}
    return Command(graph=Command.PARENT, update=update, goto="after")


def call_tools(state):
    calls = [{"name": "look", "args": {"word": "sky"}, "id": "1"}]
    return {"messages": [AIMessage("", tool_calls=calls)]}


@tool
def look(word: str, runtime: ToolRuntime[Context], log: Annotated[list, InjectedState("log")]):
    """Looks a word up."""
    runtime.stream_writer(f"looking for {runtime.context.user}")
    runtime.emit_output_delta("s")
    return f"{word}, {interrupt('may I look?')}, {log}"


@task
def half(number):
    return number / 2


@entrypoint()
def functional(state):
    return {"log": [half(3).result(), interrupt("halved?")]}


def two_graphs(state):
    first = chain(note, ask).invoke(state)
    return {"log": chain(ask).invoke(first)["log"][-2:]}


def both_ask():
    builder = StateGraph(State).add_node("left", ask).add_node("right", ask_twice)
    return builder.add_edge(START, "left").add_edge(START, "right").compile()


def alone(node, **options):
    builder = StateGraph(State, context_schema=Context).add_node("work", node)
    return builder.add_node("after", note).add_edge(START, "work").compile(**options)


def between(node, **options):
    return chain(("before", note), ("work", node), ("after", note), **options)


def after_tool_calls(node, **options):
    return chain(call_tools, ("work", node), **options)


def sent_tool_calls(node, **options):
    builder = StateGraph(State, context_schema=Context).add_node(call_tools).add_node("work", node)
    builder.add_conditional_edges(
        "call_tools", lambda state: Send("work", state["messages"][-1].tool_calls)
    )
    return builder.add_edge(START, "call_tools").compile(**options)


def mapped(node, **options):
    builder = StateGraph(State, context_schema=Context).add_node("work", node)
    builder.add_conditional_edges(START, lambda _: [Send("work", {"log": [n]}) for n in "ab"])
    return builder.compile(**options)


def in_a_subgraph(node, **options):
    return between(chain(("deep", node)), **options)


def wrapped(node, **options):
    def work(state):
        before = interrupt("before?")
        update = node.invoke(state)
        return {"log": [before, update["log"][-1], interrupt("after?")]}

    return between(work, **options)


def paused_before(node, **options):
    return between(node, interrupt_before=["work"], **options)


@dataclass
class Case:
    served: Any
    caller: Callable = between
    # The times that it stops for an answer or an approval.
    pauses: int = 0
    # Its tasks run side by side, so their events have no order.
    is_parallel: bool = False


CASES = {
    "tokens": Case(speak),
    "tokens-deep": Case(speak, in_a_subgraph),
    "pushed": Case(push),
    "command": Case(fan_out, alone),
    "interrupts": Case(ask_twice, pauses=2),
    "interrupts-wrapped": Case(chain(ask), wrapped, pauses=3),
    "interrupts-mapped": Case(ask, mapped, pauses=1, is_parallel=True),
    "tools": Case(ToolNode([look]), after_tool_calls, pauses=1),
    "tools-sent": Case(ToolNode([look]), sent_tool_calls, pauses=1),
    "graph": Case(
        chain(speak, ("inner", chain(call_tools, ("tools", ToolNode([look]))))), pauses=1
    ),
    "graph-deep": Case(chain(speak, ask_twice), in_a_subgraph, pauses=2),
    "graph-mapped": Case(chain(note, ask), mapped, pauses=1, is_parallel=True),
    "graph-parallel": Case(both_ask(), pauses=2, is_parallel=True),
    "graph-handoff": Case(chain(note, hand_off), alone),
    "graph-gated": Case(
        chain(
            call_tools,
            ("tools", ToolNode([look])),
            note,
            interrupt_before=["tools"],
            interrupt_after=["tools"],
        ),
        pauses=3,
    ),
    "graph-own": Case(chain(note, ask, checkpointer=InMemorySaver()), paused_before, pauses=2),
    "graph-own-gated": Case(
        chain(ask, checkpointer=InMemorySaver(), interrupt_before=["ask"]), paused_before, pauses=3
    ),
    "graphs-in-a-function": Case(two_graphs, pauses=2),
    "entrypoint": Case(functional, pauses=1),
}
ASYNC = {"async": Case(chain(speak_async, speak))}
ROOT = chain(speak, ask_twice, note, checkpointer=InMemorySaver(), interrupt_before=["note"])


async def main(topology):
    nodes = {name: case.served for name, case in (CASES | ASYNC).items()} | {"root": ROOT}
    options = {"allow": ["alice"], "types": [Context]}
    async with mirrornet.connect(topology, name="bob") as link:
        print("serving")
        await asyncio.gather(*(serve(link, n, inbox=name, **options) for name, n in nodes.items()))
