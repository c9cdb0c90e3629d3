import asyncio
import contextlib
import inspect
import logging
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from support import send_until_stored, until

import mirrornet


async def take(inbox, count):
    return [(await inbox.recv(timeout=60)).payload for _ in range(count)]


async def test_a_message_says_where_it_came_from_and_who_agreed(net, alice, bob, box):
    sent = await alice.send(f"bob/{box}", "hello", wait="all", ttl=60)
    message = await bob.inbox(box).recv()
    assert (message.id, message.sender, message.to) == (sent.id, "alice", f"bob/{box}")
    assert len(message.agreed) >= 2 and set(message.agreed) <= set(net.relays)
    assert (message.dissented, message.late, message.reply_to) == ((), False, None)
    assert abs(datetime.now(timezone.utc) - message.sent_at) < timedelta(minutes=2)
    assert message.expires_at - message.sent_at == timedelta(seconds=60)
    assert (sent.stored, sent.delivered) == (3, False)
    assert [(route.relay, route.problem) for route in sent.routes] == [
        (relay, None) for relay in net.relays
    ]


async def test_submitted_messages_arrive_in_order(alice, bob, box):
    pending = [await alice.submit(f"bob/{box}", n) for n in range(2000)]
    assert await take(bob.inbox(box), 2000) == list(range(2000))
    assert len({(await one).id for one in pending}) == 2000


async def test_order_holds_across_changes_of_options(alice, bob, box):
    for n in range(20):
        await alice.send(f"bob/{box}", n, timeout=30 + n % 2)
    assert await take(bob.inbox(box), 20) == list(range(20))


async def test_submissions_keep_their_order_when_the_options_change(alice, bob, box):
    # The first has several rounds, and lanes take turns.
    await alice.submit(f"bob/{box}", bytes(2 << 20), ttl=600)
    for n in range(50):
        await alice.submit(f"bob/{box}", n, timeout=30 + n % 2)
    assert await take(bob.inbox(box), 51) == [bytes(2 << 20), *range(50)]


@pytest.mark.parametrize("how", ["request", "verify"])
async def test_a_request_does_not_overtake_what_was_submitted(alice, bob, box, how):
    async def serve():
        *_, request = taken = [await bob.inbox(box).recv(timeout=60) for _ in range(3)]
        assert [len(message.payload) for message in taken] == [2 << 20, 5, 3]
        await bob.reply(request, "yes")

    to = f"bob/{box}"
    await alice.submit(to, bytes(2 << 20))
    await alice.submit(to, "small")
    ask = alice.request(to, "ok?") if how == "request" else alice.verify([to], "ok?", agree=1)
    await asyncio.gather(ask, serve())


@pytest.mark.parametrize("timeout", [None, float("inf")])
async def test_every_timeout_can_be_no_limit(net, bob, box, timeout):
    async def passes(_):
        return mirrornet.Verdict("pass")

    async def answer():
        await bob.reply(await bob.inbox(box).recv(timeout), "answer")

    to = f"bob/{box}"
    other = f"bob/{box}-other"
    options = {"timeout": timeout, "check_timeout": timeout, "checks": {"passes": passes}}
    async with mirrornet.connect(net.topology, name="carol", **options) as carol:
        await carol.send(other, 1, timeout=timeout)
        await (await carol.submit(other, 2, timeout=timeout))
        await carol.send_each([other], 3, timeout=timeout)
        reply, _ = await asyncio.gather(carol.request(to, "?", timeout=timeout), answer())
        agreed, _ = await asyncio.gather(
            carol.verify([to], "?", agree=1, timeout=timeout), answer()
        )
    assert (reply.payload, agreed.answer.payload) == ("answer", "answer")
    assert await take(bob.inbox(f"{box}-other"), 3) == [1, 2, 3]


async def test_closing_sees_forgotten_submissions_through(net, bob, box):
    async with mirrornet.connect(net.topology, name="carol") as carol:
        await carol.submit(f"bob/{box}", "anyone?", wait="delivered")
        closing = asyncio.ensure_future(carol.close())
        message = await bob.inbox(box).recv()
        assert not (await asyncio.wait([closing], timeout=0.5))[0]
        message.ack()
        await closing


async def test_a_forgotten_submission_that_fails_is_logged(net, box, caplog):
    # A busy disk may not store it within the shortest timeout, and then closing fails too.
    for timeout in (0.1, 1, 10):
        with contextlib.suppress(mirrornet.NoQuorum):
            async with mirrornet.connect(net.topology, name="carol") as carol:
                await carol.submit(f"bob/{box}", "anyone?", wait="delivered", timeout=timeout)
            break
    await until(lambda: "nobody awaited, failed: the receiver did not acknowledge" in caplog.text)
    assert ("mirrornet", logging.ERROR) in [record[:2] for record in caplog.record_tuples]


async def test_an_outcome_can_be_waited_for_twice_and_from_a_thread(alice, bob, box):
    pending = await alice.submit(f"bob/{box}", "job", wait="delivered")
    with pytest.raises(mirrornet.Timeout):
        pending.result(timeout=0.01)
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(pending, 0.01)
    assert not pending.done()
    waiting = asyncio.gather(asyncio.ensure_future(pending), asyncio.to_thread(pending.result))
    (await bob.inbox(box).recv()).ack()
    assert [sent.delivered for sent in await waiting] == [True, True]


async def test_each_address_gets_its_own_outcome(alice, bob, box):
    outcomes = await alice.send_each([f"bob/{box}", "eve", "no way", f"bob/{box}"], "news")
    kinds = [mirrornet.Sent, mirrornet.UnknownAgent, mirrornet.BadAddress]
    assert [type(outcome) for outcome in outcomes.values()] == kinds
    assert (await bob.inbox(box).recv()).id == outcomes[f"bob/{box}"].id
    with pytest.raises(TypeError, match="list of addresses"):
        await alice.send_each("bob", "news")


async def test_a_request_gets_its_reply_its_error_or_its_rejection(alice, bob, box):
    async def serve():
        async for request in bob.inbox(box):
            if request.payload == "fail":
                await bob.reply_error(request, "out of tokens")
            elif request.payload == "reject":
                request.reject("not my job")
            else:
                await bob.reply(request, {"twice": request.payload * 2})

    server = asyncio.ensure_future(serve())
    to = f"bob/{box}"
    replies = await asyncio.gather(*(alice.request(to, n) for n in range(50)))
    assert [(r.sender, r.payload) for r in replies] == [
        ("bob", {"twice": n * 2}) for n in range(50)
    ]
    with pytest.raises(mirrornet.RequestFailed) as failed:
        await alice.request(to, "fail")
    with pytest.raises(mirrornet.Rejected) as rejected:
        await alice.request(to, "reject")
    assert (failed.value.reason, rejected.value.reason) == ("out of tokens", "not my job")
    # As it would be on its way out of a process pool.
    assert pickle.loads(pickle.dumps(rejected.value)).reason == "not my job"
    await bob.close()
    await server


async def test_each_failure_has_its_own_exception(alice, bob, box):
    to = f"bob/{box}"
    with pytest.raises(mirrornet.NoReply):
        await alice.request(f"carol/{box}", "anyone?", timeout=0.2)
    with pytest.raises(mirrornet.NotDelivered):
        await send_until_stored(alice, to, "anyone?", wait="delivered")
    with pytest.raises(mirrornet.BadAddress):
        await bob.reply(await bob.inbox(box).recv(), "nobody asked")
    with pytest.raises(mirrornet.UnknownAgent, match="no agent named eve"):
        await alice.send("eve", "hello")
    with pytest.raises(ValueError, match="wait must be 'stored', 'all' or 'delivered'"):
        await alice.send(to, "hello", wait="sent")
    for seconds in (-1, float("nan")):
        with pytest.raises(ValueError, match="timeout must be 0 or more seconds"):
            await alice.send(to, "hello", timeout=seconds)
    await alice.send(to, "hello", timeout=float("inf"))
    await alice.close()
    with pytest.raises(mirrornet.Closed):
        await alice.send(to, "hello")


async def test_a_wrong_topology_name_or_key_is_named(net, tmp_path):
    with pytest.raises(mirrornet.ConfigError, match="missing.toml"):
        await mirrornet.connect(tmp_path / "missing.toml", name="alice")
    with pytest.raises(mirrornet.ConfigError, match="no agent named eve"):
        await mirrornet.connect(net.topology, name="eve")
    with pytest.raises(mirrornet.ConfigError, match="bob.key"):
        await mirrornet.connect(net.topology, name="alice", key=net.directory / "keys/bob.key")


async def test_an_unsafe_topology_needs_its_flag(net, tmp_path, monkeypatch):
    unsafe = tmp_path / "topology.toml"
    group = '\n[[group]]\nname = "one-cloud"\nrelays = ["r1", "r2"]\n'
    unsafe.write_text(net.topology.read_text() + group)
    monkeypatch.setenv("MIRROR_TOPOLOGY", str(unsafe))
    alice = {"name": "alice", "key": net.directory / "keys/alice.key"}
    with pytest.raises(mirrornet.UnsafeTopology, match="allow_unsafe_topology=True"):
        await mirrornet.connect(**alice)
    await (await mirrornet.connect(**alice, allow_unsafe_topology=True)).close()


async def test_one_agent_serves_several_event_loops_and_threads(alice, bob, box):
    together = threading.Barrier(4)

    async def converse(name):
        together.wait()
        for n in range(25):
            await alice.send(f"bob/{box}", [name, n])
        return await take(bob.inbox(box), 25)

    with ThreadPoolExecutor(4) as threads:
        taken = threads.map(lambda name: asyncio.run(converse(name)), "wxyz")
        assert sorted(sum(taken, [])) == [[name, n] for name in "wxyz" for n in range(25)]


def test_the_blocking_interface_does_the_same(net, box):
    connect = mirrornet.blocking.connect
    to = f"bob/{box}"
    with connect(net.topology, name="alice") as alice, connect(net.topology, name="bob") as bob:
        alice.send(to, 1)
        assert alice.submit(to, 2).result().stored >= 2
        assert list(alice.send_each([to], 3)) == [to]
        with bob.inbox(box) as inbox, ThreadPoolExecutor() as threads:
            assert [inbox.recv().payload for _ in range(3)] == [1, 2, 3]
            asking = threads.submit(alice.request, to, "ping")
            bob.reply(inbox.recv(), "pong")
            assert asking.result().payload == "pong"
            asking = threads.submit(alice.request, to, "ping")
            bob.reply_error(inbox.recv(), "busy")
            assert asking.exception().reason == "busy"


@pytest.mark.parametrize("name", ["connect", "Agent", "Inbox"])
def test_both_interfaces_have_the_same_names_and_parameters(name):
    def shape(thing):
        if inspect.isfunction(thing):
            return inspect.signature(thing).parameters
        methods = inspect.getmembers(thing, inspect.isfunction)
        return {name: shape(method) for name, method in methods if not name.startswith("_")}

    assert shape(getattr(mirrornet, name)) == shape(getattr(mirrornet.blocking, name))
