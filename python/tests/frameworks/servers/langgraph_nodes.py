"""LangGraph nodes and a graph with a scripted model, served with the adapter."""

import asyncio
import json
from dataclasses import dataclass
from enum import Enum

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AnyMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel, Field

import mirrornet
from mirrornet.adapters._langgraph.wire import new_codec
from mirrornet.adapters.langgraph import serve


class Mood(Enum):
    CALM = "calm"


@dataclass
class Source:
    title: str
    mood: Mood


class Report(BaseModel):
    sources: list[Source]
    said: list[AnyMessage]
    page_count: int = Field(alias="pageCount")


TYPES = [Mood, Source, Report]


async def research(state):
    match state["messages"][-1].content.split():
        case ["fail"]:
            raise ValueError("the library is shut")
        case ["hang", label]:
            print(f"{label} began")
            try:
                await asyncio.Event().wait()
            finally:
                print(f"{label} was cancelled")
        case ["route"]:
            return Command(update={"messages": ["routed"]}, goto=Send("after", {"word": "sent"}))
    model = FakeListChatModel(responses=[" / ".join(m.content for m in state["messages"])])
    return {"messages": [await model.ainvoke(state["messages"])]}


def gated(**where):
    """A graph that stops for approval before it runs its tools."""
    graph = StateGraph(MessagesState).add_sequence([research, ("tools", lambda _: print("TOOLS"))])
    return graph.add_edge(START, "research").compile(InMemorySaver(), **where)


async def main(topology):
    nodes = {
        "before": gated(interrupt_before=["tools"]),
        "after": gated(interrupt_after=["research"]),
        "nested": StateGraph(MessagesState)
        .add_node("inner", gated(interrupt_before=["tools"]))
        .add_edge(START, "inner")
        .compile(InMemorySaver()),
        "piped": gated(interrupt_before=["tools"]) | (lambda state: state),
        "puppet": lambda state: new_codec([]).load(json.loads(state["update"])),
    }
    graph = StateGraph(MessagesState).add_node(research).add_edge(START, "research")
    async with mirrornet.connect(topology, name="bob") as link:
        print("serving")
        await asyncio.gather(
            *(serve(link, node, inbox=inbox, allow=["alice"]) for inbox, node in nodes.items()),
            serve(link, research, inbox="research", allow=["alice"]),
            serve(link, lambda state: state, inbox="echo", allow=["alice"], types=TYPES),
            serve(link, graph.compile(InMemorySaver()), inbox="graph", allow=["alice", "eve"]),
        )
