"""Each graph gives the same states, events and interrupts served as local, while two relays lie."""

import asyncio
import re
from collections import defaultdict
from uuid import uuid4

import pytest
from harness import served
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.types import Command
from servers.langgraph_cases import ASYNC, CASES, ROOT, Context

import mirrornet.blocking
from mirrornet.adapters.langgraph import RemoteGraph, RemoteNode

MODES = ["values", "updates", "messages", "custom", "tools", "tasks", "checkpoints", "debug"]
ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+]+")


@pytest.fixture(scope="module")
def link():
    with (
        served("langgraph_cases") as bob,
        mirrornet.blocking.connect(bob.topology, name="alice") as link,
    ):
        yield link


def stand_in(link, name, node):
    kind = RemoteGraph if isinstance(node, Pregel) else RemoteNode
    return kind(link, f"bob/{name}", types=[Context], verbatim=True, share_context=True)


def callers(link, name):
    case = (CASES | ASYNC)[name]
    nodes = case.served, stand_in(link, name, case.served)
    return [case.caller(node, checkpointer=InMemorySaver()) for node in nodes]


def blocking(graph, *args, **options):
    return list(graph.stream(*args, **options))


def awaited(graph, *args, **options):
    async def events():
        return [event async for event in graph.astream(*args, **options)]

    return asyncio.run(events())


def converse(graph, run, **options):
    """Runs a graph to its end, and answers it whenever it stops. It gives each turn's story."""
    config = {"configurable": {"thread_id": str(uuid4())}}
    input = {"messages": [HumanMessage("Why?", id="why")], "log": []}
    turns = []
    while len(turns) < 10:
        events = run(graph, input, config, context=Context("ann"), **options)
        state = graph.get_state(config, subgraphs=True)
        turns.append((events, state))
        if not state.next:
            return turns
        answers = {asked.id: f"yes {len(turns)} to {asked.value}" for asked in state.interrupts}
        # A lone answer goes with its id and without by turns.
        if len(answers) == 1 and len(turns) % 3 == 2:
            [answers] = answers.values()
        input = Command(resume=answers) if answers else None
    raise AssertionError("it never ends")


def plain(value):
    """Its text, in which each id and time is like any other."""
    return TIME.sub("TIME", ID.sub("ID", repr(value)))


def story(turns, is_parallel=False):
    """Each turn's events and then its state. LangGraph keeps order only within one mode."""
    told = []
    for events, state in turns:
        by_mode = defaultdict(list)
        for event in events:
            by_mode[event["type"] if isinstance(event, dict) else event[-2]].append(event)
        told += [plain(tidy(events, is_parallel)) for _, events in sorted(by_mode.items())]
        told.append(plain(tidy(state, is_parallel)))
    return told


def tidy(value, is_parallel):
    """Configs and metadata have their keys in no order, and LangGraph's own objects among them."""
    if isinstance(value, dict):
        items = [(key, tidy(item, is_parallel)) for key, item in value.items()]
        if {"langgraph_node", "thread_id", "step"} & set(value):
            items = sorted(item for item in items if not item[0].startswith("__pregel_"))
        return dict(items)
    if isinstance(value, list | tuple):
        items = [tidy(item, is_parallel) for item in value]
        return type(value).__name__, sorted(items, key=plain) if is_parallel else items
    return value


def assert_same(link, name, run, **options):
    case = (CASES | ASYNC)[name]
    local, remote = (converse(graph, run, **options) for graph in callers(link, name))
    assert story(remote, case.is_parallel) == story(local, case.is_parallel)
    assert len(remote) == case.pauses + 1
    return [event for events, _ in remote for event in events]


@pytest.mark.parametrize("run, subgraphs", [(blocking, False), (awaited, True)])
@pytest.mark.parametrize("name", CASES)
def test_all_stream_modes_at_once(link, name, run, subgraphs):
    assert_same(link, name, run, stream_mode=MODES, subgraphs=subgraphs)


@pytest.mark.parametrize("run, subgraphs", [(blocking, True), (awaited, False)])
@pytest.mark.parametrize("mode", MODES)
def test_each_stream_mode_alone(link, mode, run, subgraphs):
    name = "graph" if subgraphs else "tools" if mode == "tools" else "tokens"
    assert assert_same(link, name, run, stream_mode=mode, subgraphs=subgraphs, version="v2")


def test_answer_that_ends_a_gate_goes_on_to_the_next_interrupt(link):
    def told(graph):
        config = {"configurable": {"thread_id": str(uuid4())}}
        inputs = [{"log": []}, Command(resume="yes")]
        return plain([graph.invoke(input, config, context=Context("ann")) for input in inputs])

    local, remote = map(told, callers(link, "graph-gated"))
    assert remote == local


def test_async_node_and_its_tokens(link):
    events = assert_same(link, "async", awaited, stream_mode=["messages"], subgraphs=True)
    tokens = [message.content for _, _, (message, _) in events]
    assert tokens == ["four", " ", "five", "one", " ", "two", " ", "three"]


@pytest.mark.parametrize("name", ["tokens", "graph-gated", "graph-handoff"])
def test_invoke(link, name):
    def invoked(graph, *args, **options):
        return [("result", graph.invoke(*args, **options))]

    assert_same(link, name, invoked)


@pytest.mark.parametrize("name", ["tokens", "graph-gated", "graph-handoff"])
def test_graph_that_streams_its_nodes_for_astream_events(link, name):
    def last_event(graph, *args, **options):
        async def events():
            return [event async for event in graph.astream_events(*args, **options)]

        output = asyncio.run(events())[-1]["data"]["output"]
        return output["log"], [message.content for message in output["messages"]]

    local, remote = (converse(graph, last_event) for graph in callers(link, name))
    assert [output for output, _ in remote] == [output for output, _ in local]


@pytest.mark.filterwarnings("ignore:.*stream_events")
def test_message_events_of_version_3(link):
    def texts(graph, *args, **options):
        run = graph.stream_events(*args, version="v3", **options)
        return [("text", list(message.text)) for message in run.messages]

    assert assert_same(link, "tokens", texts) == [("text", ["one", " ", "two", " ", "three"])]


@pytest.mark.parametrize("name", ["graph-deep", "graph-gated"])
def test_going_back_to_an_earlier_checkpoint(link, name):
    def replays(graph):
        *_, (_, end) = converse(graph, blocking)
        thread = {"configurable": {"thread_id": end.config["configurable"]["thread_id"]}}
        [before] = (s for s in graph.get_state_history(thread) if s.next == ("work",))
        return plain(graph.invoke(None, before.config, context=Context("bea")))

    local, remote = map(replays, callers(link, name))
    assert remote == local


@pytest.mark.parametrize("run", [blocking, awaited])
def test_graph_with_no_parent(link, run):
    def told(graph):
        turns = converse(graph, run, stream_mode=MODES, subgraphs=True)
        thread = {"configurable": {"thread_id": turns[0][1].config["configurable"]["thread_id"]}}
        history = list(graph.get_state_history(thread, limit=4))
        assert (len(turns), len(history)) == (4, 4)
        return story([*turns, ([], history)])

    assert told(stand_in(link, "root", ROOT)) == told(ROOT)
