"""What every adapter shares, with no framework."""

import asyncio
import importlib
import json
import signal
import sys
import threading
import time
from dataclasses import replace

import pytest
from harness import TIMEOUT, program

import mirrornet
import mirrornet.blocking
from mirrornet.adapters import _admission, _server, _sessions
from mirrornet.adapters._caller import Caller
from mirrornet.adapters._events import Result

TO = "bob/notes"


class Notebook:
    """Serves lists. It adds each call's body to one, and hangs if the body says so."""

    def __init__(self, link, source=list):
        self.link = link
        self.sessions = _sessions.Sessions(source, list)
        self.events = asyncio.Queue()

    async def __aenter__(self):
        serving = _server.serve_calls(self.link, "notes", ["alice", "eve"], "test", self.handle)
        self.task = asyncio.create_task(serving)
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        await asyncio.wait([self.task])

    def handle(self, call):
        return self.recite(call) if call.method == "recite" else self.add(call)

    async def recite(self, call):
        """Streams the body as one event, and then adds its last item."""
        yield call.body
        yield Result(await self.add(replace(call, body=call.body[-1])))

    async def add(self, call):
        async with self.sessions.agent_for(call) as notes:
            if call.body == "hang":
                self.events.put_nowait("began")
                try:
                    await asyncio.Event().wait()
                finally:
                    self.events.put_nowait("cancelled")
            if call.method == "raise":
                raise ValueError(call.body)
            notes.append(call.body)
            return notes if call.body != "too much" else "x" * 200_000


@pytest.fixture(scope="module")
def bob():
    limits = {"max_message": 100_000}
    with mirrornet.testing.network(("alice", "bob", "eve", "mallory"), limits=limits) as net:
        yield net


@pytest.fixture
async def link(bob):
    async with mirrornet.connect(bob.topology, name="bob") as link:
        yield link


@pytest.fixture
async def notebook(link):
    async with Notebook(link) as notebook:
        yield notebook


def caller(link, timeout=60):
    return Caller(link, TO, "test", timeout)


def written(**changes):
    """A call, as docs/internals/protocol.md specifies it."""
    call = {"version": 1, "adapter": "test", "session": "s", "resumes": False}
    return json.dumps({**call, "method": "add", "body": "x", **changes})


async def test_version_1_call_gets_a_version_1_reply(notebook, alice):
    assert (await alice.request(TO, written())).payload == '{"version": 1, "result": ["x"]}'


async def test_key_order_and_floats_survive(notebook, alice):
    body = {"z": 1.0, "a": float("inf"), "n": 2**70, "text": "検索\r\n"}
    assert repr(await caller(alice).call("add", body)) == repr([body])


async def test_agent_outside_the_allow_list_is_rejected_unheard(bob, link, alice):
    notes = []
    async with Notebook(link, notes), mirrornet.connect(bob.topology, name="mallory") as mallory:
        with pytest.raises(mirrornet.Rejected, match="mallory is not in this inbox's allow list"):
            await caller(mallory).call("add", "mine")
    assert notes == []


@pytest.mark.parametrize("allow", ["alice", []])
async def test_allow_must_be_a_list_of_names(link, allow):
    with pytest.raises(ValueError, match="allow must list"):
        await _server.serve_calls(link, "notes", allow, "test", None)


async def test_anything_but_a_call_is_rejected_and_serving_goes_on(notebook, alice):
    changes = [{"version": 2}, {"adapter": "camel"}, {"session": "s" * 65}, {"method": 1}]
    for payload in ["hello", b"\xff", "[" * 90_000, "[]", *(written(**c) for c in changes)]:
        with pytest.raises(mirrornet.Rejected, match="only calls of the test adapter"):
            await alice.request(TO, payload)
    assert await caller(alice).call("add", 1) == [1]


async def test_callers_cannot_reach_each_others_conversations(notebook, alice, eve):
    hers = caller(alice)
    spy = caller(eve)
    spy.session = hers.session
    await hers.call("add", "secret")
    assert await spy.call("add", "peek") == ["peek"]
    assert await hers.call("add", "more") == ["secret", "more"]


async def test_cancellation_that_cannot_be_sent_does_not_fail_the_program():
    with mirrornet.testing.network(relays=1) as net:
        async with mirrornet.connect(net.topology, name="alice") as alice:
            net.kill("r1")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(caller(alice).call("add", 1), 0.1)


async def test_work_stops_when_its_caller_has_given_up(notebook, alice):
    # On a busy machine a call can expire before it begins.
    while notebook.events.empty():
        with pytest.raises(mirrornet.NoReply):
            await caller(alice, timeout=0.5).call("add", "hang")
    assert [await notebook.events.get() for _ in range(2)] == ["began", "cancelled"]


async def test_events_keep_their_key_order_and_numbers(notebook, alice):
    events = [
        {"z": 1.0, "order": [float("inf"), -(2**70)], "": {"number": "1", "𝒂": 1, "\uffff": 2}}
    ]
    came, result = [item async for item in caller(alice).stream("recite", events)]
    assert (repr(came), repr(result.value)) == (repr(events), repr(events))


async def test_leaving_a_stream_stops_its_work(notebook, alice):
    stream = caller(alice).stream("recite", ["hang"])
    assert (await anext(stream), await notebook.events.get()) == (["hang"], "began")
    await stream.aclose()
    assert await notebook.events.get() == "cancelled"


async def test_stopping_the_server_fails_a_stream_that_has_begun(link, alice):
    async with Notebook(link) as notebook:
        stream = caller(alice).stream("recite", ["hang"])
        assert (await anext(stream), await notebook.events.get()) == (["hang"], "began")
    with pytest.raises(mirrornet.RequestFailed):
        await anext(stream)


@pytest.mark.parametrize("chunks", [[], [{"order": [0]}], [{"number": "[]"}], ["{}"], [[1]]])
async def test_malformed_stream_is_the_other_sides_fault(link, alice, chunks):
    async def answer(message):
        for chunk in chunks:
            yield chunk

    serving = asyncio.create_task(link.serve("notes", answer))
    with pytest.raises(mirrornet.BadPayload, match="from bob/notes is unusable"):
        [item async for item in caller(alice).stream("recite", [])]
    serving.cancel()
    await asyncio.wait([serving])


async def test_stopping_the_server_fails_its_calls_and_never_repeats_them(link, alice):
    async with Notebook(link) as notebook:
        call = asyncio.create_task(caller(alice).call("add", "hang"))
        await notebook.events.get()
    with pytest.raises(mirrornet.RequestFailed, match="server stopped"):
        await call
    async with Notebook(link) as notebook:
        await caller(alice).call("add", 1)
        assert notebook.events.empty()


async def test_call_whose_server_was_killed_fails_and_is_not_run_again(bob, alice):
    with program("dying", bob.topology) as dying:
        call = asyncio.create_task(caller(alice).call("add", "hang"))
        await dying.says("the call began")
    async with mirrornet.connect(bob.topology, name="bob") as link, Notebook(link) as notebook:
        with pytest.raises(mirrornet.RequestFailed, match="killed or crashed"):
            await call
        assert notebook.events.empty()


async def test_restarted_server_says_that_it_has_forgotten(link, alice):
    conversation = caller(alice)
    async with Notebook(link):
        await conversation.call("add", 1)
    async with Notebook(link):
        with pytest.raises(mirrornet.RequestFailed, match="forgotten"):
            await conversation.call("add", 2)
        conversation.begin()
        assert await conversation.call("add", 3) == [3]


async def test_longest_idle_conversation_makes_room(notebook, alice, monkeypatch):
    monkeypatch.setattr(_sessions, "MAX_SESSIONS", 2)
    first, second, third = (caller(alice) for _ in range(3))
    for conversation in (first, second, first, third):
        await conversation.call("add", 1)
    assert await first.call("add", 1) == [1, 1, 1]
    with pytest.raises(mirrornet.RequestFailed, match="forgotten"):
        await second.call("add", 1)


async def test_busy_caller_uses_up_only_its_own_share(notebook, alice, eve, monkeypatch):
    monkeypatch.setattr(_admission, "MAX_CALLS", 1)
    call = asyncio.create_task(caller(alice).call("add", "hang"))
    await notebook.events.get()
    with pytest.raises(mirrornet.Rejected, match="already has 1 calls"):
        await caller(alice).call("add", 1)
    assert await caller(eve).call("add", 1) == [1]
    call.cancel()
    assert await notebook.events.get() == "cancelled"


async def test_shared_agent_takes_one_call_at_a_time(link, alice):
    async with Notebook(link, []) as notebook:
        call = asyncio.create_task(caller(alice).call("add", "hang"))
        await notebook.events.get()
        waiting = asyncio.create_task(caller(alice).call("add", 1))
        assert not (await asyncio.wait([waiting], timeout=0.3))[0]
        call.cancel()
        assert await waiting == [1]


async def test_exception_that_quotes_its_caller_stays_text(notebook, alice, caplog):
    with pytest.raises(mirrornet.RequestFailed, match="ValueError") as failure:
        await caller(alice).call("raise", "\x1b[2J\ud800" + "x" * 5000)
    assert len(failure.value.reason.encode()) == 2000
    assert "\x1b" not in str(failure.value)
    assert r"ValueError: \x1b[2J" in caplog.text


async def test_answer_too_large_to_send_is_an_error_for_the_caller(notebook, alice):
    with pytest.raises(mirrornet.RequestFailed, match="TooLarge"):
        await caller(alice).call("add", "too much")


async def test_blocking_link_works_inside_and_outside_an_event_loop(bob, notebook):
    def call():
        with mirrornet.blocking.connect(bob.topology, name="alice") as link:
            return caller(link).call_blocking("add", 1)

    async def call_in_a_loop():
        return call()

    assert await asyncio.to_thread(call) == [1]
    assert await asyncio.to_thread(asyncio.run, call_in_a_loop()) == [1]


def test_ctrl_c_cancels_a_blocking_call(bob):
    cancelled = threading.Event()

    def interrupt(message):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not message.cancelled:
            time.sleep(0.01)
        cancelled.set()

    # A shell starts a background job with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        mirrornet.blocking.connect(bob.topology, name="bob") as server,
        mirrornet.blocking.connect(bob.topology, name="alice") as alice,
    ):
        threading.Thread(target=server.serve, args=["notes", interrupt], daemon=True).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                caller(alice).call_blocking("add", 1)
        finally:
            signal.signal(signal.SIGINT, previous)
        assert cancelled.wait(TIMEOUT)


@pytest.mark.parametrize(
    "adapter, package, remedy",
    [
        ("a2a", "a2a", r"mirrornet\[a2a\]"),
        ("autogen", "autogen_agentchat", r"mirrornet\[autogen\]"),
        ("autogen_core", "autogen_core", r"mirrornet\[autogen\]"),
        ("camel", "camel.agents", r"mirrornet\[camel\]"),
        ("langgraph", "langchain_core", r"mirrornet\[langgraph\]"),
        ("metagpt", "metagpt.environment", "docs/reference/frameworks.md"),
    ],
)
def test_missing_framework_says_what_to_install(adapter, package, remedy, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"mirrornet.adapters.{adapter}", raising=False)
    with pytest.raises(ImportError, match=remedy):
        importlib.import_module(f"mirrornet.adapters.{adapter}")
