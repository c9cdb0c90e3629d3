import asyncio
import threading

import pytest

import mirrornet
from mirrornet import Finding, Labelled, Source, Verdict

RULES = {"alice": 'tier = "sandboxed"', "carol": 'tier = "supervisor"\nmay_send_to = ["bob"]'}


@pytest.fixture(scope="module")
def net():
    agents = ["alice", "bob", "carol"]
    with mirrornet.testing.network(agents, relays=3, protection="sealed", rules=RULES) as net:
        yield net


async def test_a_forward_and_a_derived_payload_keep_the_lowest_tier(net, alice, bob, box):
    async with mirrornet.connect(net.topology, name="carol") as carol:
        page = Labelled({"text": "hi"}, kind="page/1", sources={"a page": "untrusted"})
        await alice.send(f"bob/{box}", page)
        message = await bob.inbox(box).recv()
        for payload in (message, Labelled("summary", derived_from=[message]), "own words"):
            await bob.send(f"carol/{box}", payload)
        forward, derived, own = [await carol.inbox(box).recv() for _ in range(3)]
        with pytest.raises(mirrornet.Refused, match="may not send"):
            await carol.send("alice", "hello")
    assert (forward.payload, forward.kind, derived.kind) == ({"text": "hi"}, "page/1", None)
    assert [forward.tier, derived.tier, own.tier] == ["untrusted", "untrusted", "internal"]
    assert derived.sources[:2] == (
        Source("a page", "untrusted", False),
        Source("alice", "sandboxed", True),
    )


async def test_an_inbox_keeps_its_minimum_tier_and_its_conversation(alice, bob, box):
    receiving = asyncio.create_task(bob.inbox(box, min_tier="sandboxed", context="chat").recv())
    for payload, why in [
        (Labelled("x", context="other"), "another conversation"),
        (Labelled("x", context="chat", sources={"page": "untrusted"}), "effective tier"),
    ]:
        with pytest.raises(mirrornet.Rejected, match=why):
            await alice.send(f"bob/{box}", payload, wait="delivered")
    await alice.send(f"bob/{box}", Labelled("ours", context=b"chat"))
    assert (await receiving).payload == "ours"
    with pytest.raises(ValueError, match="open with another"):
        bob.inbox(box, min_tier="supervisor")


async def test_a_callback_gives_each_verdict_and_any_failure_holds(net, alice, box, tmp_path):
    async def judge(candidate):
        return None if candidate.payload == "none" else Verdict(candidate.payload, "because")

    options = {"checks": {"judge": judge}, "check_timeout": 120, "state": tmp_path}
    async with mirrornet.connect(net.topology, name="bob", **options) as bob:
        inbox = bob.inbox(box)
        receiving = asyncio.create_task(inbox.recv())
        for word in ("hold", "raises", "none"):
            await alice.send(f"bob/{box}", word, wait="delivered")
        with pytest.raises(mirrornet.Rejected, match="because"):
            await alice.send(f"bob/{box}", "reject", wait="delivered")
        await alice.send(f"bob/{box}", "flag")
        assert (await receiving).flags == (Finding("judge", "because"),)

        held = bob.quarantine.list()
        assert [bob.quarantine.show(one.id).payload for one in held] == ["hold", "raises", "none"]
        assert "ValueError" in held[1].findings[0].reason
        bob.quarantine.discard(held[0].id)
        mirrornet.Quarantine(tmp_path).release(held[2].id)
        released = await inbox.recv()
        assert (released.id, released.was_held) == (held[2].id, True)
        await released.ack()
        with pytest.raises(mirrornet.NotHeld):
            bob.quarantine.release(released.id)


async def test_a_check_that_hangs_holds_a_reply(net, alice, box, tmp_path):
    never = threading.Event()
    options = {"checks": {"hangs": lambda _: never.wait()}, "check_timeout": 0.05}
    async with mirrornet.connect(net.topology, name="bob", state=tmp_path, **options) as bob:
        asking = asyncio.create_task(bob.request(f"alice/{box}", "ping", timeout=120))
        await alice.reply(await alice.inbox(box).recv(), "pong")
        with pytest.raises(mirrornet.ReplyHeld) as held:
            await asking
        assert bob.quarantine.show(held.value.id).payload == "pong"
    never.set()


async def test_an_async_check_that_hangs_is_cancelled(net, alice, box, tmp_path):
    cancelled = asyncio.Event()

    async def hangs(_):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    options = {"checks": {"hangs": hangs}, "check_timeout": 0.2, "state": tmp_path}
    async with mirrornet.connect(net.topology, name="bob", **options) as bob:
        receiving = asyncio.create_task(bob.inbox(box).recv())
        # On a busy machine a check's time can run out before it starts.
        while not cancelled.is_set():
            await alice.send(f"bob/{box}", "stall", wait="delivered")
        receiving.cancel()


def test_a_bad_label_is_refused_where_it_is_written():
    for labels in ({"kind": "summary"}, {"sources": {"page": "trusted"}}, {"context": ""}):
        with pytest.raises(ValueError):
            Labelled("x", **labels)


async def test_a_callback_and_a_reviewer_see_the_headers_and_the_key(net, alice, box, tmp_path):
    def judge(candidate):
        return Verdict("hold", f"{candidate.headers['tenant']} {candidate.idempotency_key}")

    options = {"checks": {"judge": judge}, "check_timeout": 120, "state": tmp_path}
    async with mirrornet.connect(net.topology, name="bob", **options) as bob:
        receiving = asyncio.create_task(bob.inbox(box).recv())
        attached = {"headers": {"tenant": "a"}, "idempotency_key": "job-42"}
        await alice.send(f"bob/{box}", "hello", wait="delivered", **attached)
        [held] = bob.quarantine.list()
        shown = bob.quarantine.show(held.id)
        assert held.findings == (Finding("judge", "a job-42"),)
        assert (shown.headers, shown.idempotency_key) == ({"tenant": "a"}, "job-42")
        bob.quarantine.release(held.id)
        assert (await receiving).headers == {"tenant": "a"}
