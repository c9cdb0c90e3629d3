"""What becomes of a message that a loop does not finish."""

import asyncio
import contextlib
import itertools
import subprocess

import pytest
from support import dead_letters, outcome, python

import mirrornet


class Crash(Exception):
    pass


def take_by_zip(inbox):
    assert list(zip(inbox, range(0), strict=False)) == []


def take_by_next(inbox):
    next(iter(inbox))


def take_by_generator(inbox):
    with contextlib.suppress(Crash):
        for _ in (message.payload for message in inbox):
            raise Crash


def take_by_slice(inbox):
    assert len(list(itertools.islice(inbox, 1))) == 1


def take_by_a_kept_iterator(inbox):
    kept = iter(inbox)
    for _ in range(2):
        with contextlib.suppress(Crash):
            for message in kept:
                raise Crash(message.payload)


@pytest.mark.parametrize(
    "take", [take_by_zip, take_by_next, take_by_generator, take_by_slice, take_by_a_kept_iterator]
)
async def test_a_message_that_a_wrapper_lets_go_comes_again_and_no_attempt_is_kept(
    net, alice, box, take
):
    for payload in ("first", "second"):
        await alice.send(f"bob/{box}", payload)
    with mirrornet.blocking.connect(net.topology, name="bob") as bob:
        take(bob.inbox(box))
        assert bob.inbox(box).recv(timeout=60).payload == "first"
    with mirrornet.blocking.connect(net.topology, name="bob") as bob:
        message = bob.inbox(box).recv(timeout=60)
        assert (message.payload, message.attempt) == ("first", 1)


async def test_a_message_that_nobody_saw_never_becomes_a_dead_letter(net, alice, box):
    await alice.send(f"bob/{box}", "unseen")
    with mirrornet.blocking.connect(net.topology, name="bob") as bob:
        for _ in range(5):
            take_by_zip(bob.inbox(box, attempts=1))
        assert bob.inbox(box).recv(timeout=60).attempt == 1


async def test_a_loop_that_always_raises_makes_five_attempts_and_then_goes_on(net, alice, bob, box):
    bad = await alice.send(f"bob/{box}", "bad")
    await alice.send(f"bob/{box}", "good")
    seen = []
    while ("good", 1) not in seen:
        assert len(seen) <= 5
        with contextlib.suppress(Crash):
            async for message in bob.inbox(box):
                seen.append((message.payload, message.attempt))
                if message.payload == "bad":
                    raise Crash("again")
                break
    assert seen == [("bad", n) for n in range(1, 6)] + [("good", 1)]
    assert dead_letters(net, box) == [(bad.id, "alice", 5, "Crash: again")]


async def test_attempts_are_counted_across_runs_that_end_in_the_exception(net, alice, box):
    program = """
        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            for message in bob.inbox(args[1], attempts=2):
                print(message.payload, message.attempt)
                sys.exit(int(message.payload))
    """
    bad = await alice.send(f"bob/{box}", "bad")
    await alice.send(f"bob/{box}", "0")
    # An exit is no failure, so the second message is at its first attempt every time.
    for expected in [(1, "bad 1\n"), (1, "bad 2\n"), (0, "0 1\n"), (0, "0 1\n"), (0, "0 1\n")]:
        with python(program, net.topology, box) as process:
            assert outcome(process)[:2] == expected
    [(id, _, attempts, reason)] = dead_letters(net, box)
    assert (id, attempts) == (bad.id, 2) and reason.startswith("ValueError: invalid literal")


async def test_a_retry_holds_up_only_its_own_sender(net, alice, bob, box):
    for payload in ("later", "behind"):
        await alice.send(f"bob/{box}", payload)
    seen = []
    async with mirrornet.connect(net.topology, name="carol") as carol:
        async for message in bob.inbox(box):
            seen.append(message.payload)
            if message.payload == "later":
                waiting = message
                message.retry(after=3600)
                await carol.send(f"bob/{box}", "other")
            elif message.payload == "other":
                waiting.ack()
            else:
                break
    assert seen == ["later", "other", "behind"]


async def inboxes_with_a_brief_message(alice, bob, box):
    """Each has "brief" and "next". A busy machine may miss the first, so each has a longer ttl."""
    for ttl in (1, 4, 16):
        with contextlib.suppress(mirrornet.Expired):
            await alice.send(f"bob/{box}-{ttl}", "brief", ttl=ttl)
        await alice.send(f"bob/{box}-{ttl}", "next")
        yield bob.inbox(f"{box}-{ttl}")
    pytest.fail("every brief message expired before it was received")


async def test_a_pause_ends_when_its_message_expires(alice, bob, box):
    async for inbox in inboxes_with_a_brief_message(alice, bob, box):
        if (message := await inbox.recv()).payload == "brief":
            break
    message.retry(after=3600)
    assert (await inbox.recv(timeout=60)).payload == "next"


async def test_retrying_twice_or_after_a_verdict_changes_nothing(alice, bob, box):
    for payload in ("one", "two"):
        await alice.send(f"bob/{box}", payload)
    first = await bob.inbox(box).recv()
    first.retry(after=0)
    first.retry(after=0)
    second = await bob.inbox(box).recv()
    assert (second.payload, second.attempt) == ("one", 2)
    second.ack()
    second.retry(after=0)
    assert (await bob.inbox(box).recv()).payload == "two"


async def test_an_exception_in_a_loop_fails_the_request_and_a_reply_acknowledges_it(
    alice, bob, box
):
    async def answer():
        with contextlib.suppress(Crash):
            async for _ in bob.inbox(box):
                raise Crash("no")
        async for message in bob.inbox(box):
            await bob.reply(message, "yes")
            break

    answering = asyncio.ensure_future(answer())
    with pytest.raises(mirrornet.RequestFailed, match="Crash: no"):
        await alice.request(f"bob/{box}", "first")
    assert (await alice.request(f"bob/{box}", "second")).payload == "yes"
    await answering
    await alice.send(f"bob/{box}", "third")
    assert (await bob.inbox(box).recv()).payload == "third"


@pytest.mark.parametrize("auto_ack", [True, False])
async def test_json_that_python_cannot_read_is_a_dead_letter(net, bob, box, auto_ack):
    send = ["send", "--as", "alice", "--to", f"bob/{box}", "--format", "json", "--lines"]
    command = [*mirrornet.testing.command(), "--topology", net.topology, *send]
    subprocess.run(command, input="9" * 5000 + "\n7\n", text=True, check=True)
    async for message in bob.inbox(box, auto_ack=auto_ack):
        assert message.payload == 7
        break
    [(_, _, _, reason)] = dead_letters(net, box)
    assert "Python cannot read the JSON" in reason


async def test_a_message_that_expires_after_it_was_put_back_is_reported(alice, bob, box):
    with pytest.raises(Crash):
        async for inbox in inboxes_with_a_brief_message(alice, bob, box):
            async for message in inbox:
                if message.payload != "brief":
                    break
                await asyncio.sleep((message.expires_at - message.sent_at).total_seconds())
                raise Crash
    assert (await inbox.recv(timeout=60)).payload == "next"
    assert "expired" in [notice.kind for notice in inbox.notices()]
