import asyncio
import contextlib

import pytest
from support import until

import mirrornet


class Crash(Exception):
    pass


@pytest.fixture
async def three(alice, box):
    """Puts 1, 2 and 3 in the box."""
    for n in (1, 2, 3):
        await alice.send(f"bob/{box}", n)


@pytest.fixture
def unacknowledged(net, alice, box):
    """What a new run of bob gets. The last run must have closed the box."""

    async def unacknowledged():
        await alice.send(f"bob/{box}", "end")
        left = []
        async with mirrornet.connect(net.topology, name="bob") as bob:
            while (payload := (await bob.inbox(box).recv(timeout=60)).payload) != "end":
                left.append(payload)
        return left

    return unacknowledged


async def leave_by_break(inbox):
    async for message in inbox:
        if message.payload == 2:
            break


async def leave_by_return(inbox):
    async for message in inbox:
        if message.payload == 2:
            return


async def leave_by_exception(inbox):
    async for message in inbox:
        if message.payload == 2:
            raise Crash


async def leave_by_exception_caught_nearby(inbox):
    with contextlib.suppress(Crash):
        async for message in inbox:
            with contextlib.nullcontext():
                if message.payload == 2:
                    raise Crash


async def leave_by_break_while_handling_another_exception(inbox):
    try:
        raise Crash
    except Crash:
        await leave_by_break(inbox)


async def leave_by_cancellation(inbox):
    async def work():
        async for message in inbox:
            if message.payload == 2:
                task.cancel()
                await asyncio.Event().wait()

    task = asyncio.ensure_future(work())
    await asyncio.wait([task])


async def leave_a_kept_iterator_by_exception(inbox):
    kept = aiter(inbox)
    with contextlib.suppress(Crash):
        async for message in kept:
            if message.payload == 2:
                raise Crash


async def leave_after_acknowledging_by_exception(inbox):
    async for message in inbox:
        if message.payload == 2:
            message.ack()
            raise Crash


@pytest.mark.parametrize(
    ("leave", "left"),
    [
        (leave_by_break, [2, 3]),
        (leave_by_return, [2, 3]),
        (leave_by_break_while_handling_another_exception, [2, 3]),
        (leave_after_acknowledging_by_exception, [3]),
        (leave_by_exception, [2, 3]),
        (leave_by_exception_caught_nearby, [2, 3]),
        (leave_by_cancellation, [2, 3]),
        (leave_a_kept_iterator_by_exception, [2, 3]),
    ],
)
async def test_a_loop_acknowledges_only_what_it_has_gone_on_from(
    three, bob, box, unacknowledged, leave, left
):
    with contextlib.suppress(Crash):
        await leave(bob.inbox(box))
    assert (await bob.inbox(box).recv()).payload == left[0]
    await bob.close()
    assert await unacknowledged() == left


@pytest.mark.parametrize("crash", [False, True])
async def test_a_blocking_loop_does_the_same(three, net, box, unacknowledged, crash):
    with mirrornet.blocking.connect(net.topology, name="bob") as bob, contextlib.suppress(Crash):
        for count, _ in enumerate(bob.inbox(box), 1):
            if count == 2 and crash:
                raise Crash
            if count == 2:
                break
    assert await unacknowledged() == [2, 3]


async def test_without_auto_ack_only_verdicts_count(three, bob, box, unacknowledged):
    async with bob.inbox(box, auto_ack=False) as inbox:
        async for message in inbox:
            if message.payload == 2:
                assert await message.ack() is None
            if message.payload == 3:
                break
    assert await unacknowledged() == [1, 3]


async def test_a_rejection_in_a_loop_stands(alice, bob, box):
    pending = await alice.submit(f"bob/{box}", "rm -rf", wait="delivered")
    async for message in bob.inbox(box):
        message.reject("no")
        break
    with pytest.raises(mirrornet.Rejected, match="no"):
        await pending


async def test_cancelled_receives_lose_nothing(alice, bob, box):
    async def send():
        for n in range(300):
            await alice.submit(f"bob/{box}", n)
            await asyncio.sleep(0.001 if n % 150 else 0.05)

    inbox = bob.inbox(box)
    sending = asyncio.ensure_future(send())
    taken = []
    cancelled = 0
    while 299 not in taken:
        receive = asyncio.ensure_future(inbox.recv())
        await asyncio.sleep(0.0005 * (cancelled % 3))
        if receive.cancel():
            cancelled += 1
        else:
            taken.append(receive.result().payload)
    await sending
    assert taken == list(range(300)) and cancelled > 0


async def test_a_backlog_does_not_starve_other_tasks(alice, bob, box):
    await asyncio.gather(*[await alice.submit(f"bob/{box}", n) for n in range(3000)])
    other = None
    async for message in bob.inbox(box):
        other = other or asyncio.ensure_future(asyncio.sleep(0))
        if other.done():
            break
        assert message.payload < 300


async def test_an_empty_inbox_times_out(bob, box):
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match="no message came"):
            await bob.inbox(box).recv(timeout)


async def test_closing_ends_a_loop_and_fails_a_receive(bob, box):
    async def loop():
        return [message async for message in inbox]

    async with bob.inbox(box) as inbox:
        looping = asyncio.ensure_future(loop())
        receiving = asyncio.ensure_future(inbox.recv())
        await asyncio.sleep(0)
    assert await looping == []
    with pytest.raises(mirrornet.Closed):
        await receiving


async def test_a_second_consumer_stands_by_until_the_first_closes(three, net, bob, box):
    async with mirrornet.connect(net.topology, name="bob") as second:
        async with bob.inbox(box) as first:
            await first.recv()
            standby = await second.inbox(box).__aenter__()
            await until(lambda: [it.kind for it in standby.notices()] == ["second_consumer"])
        assert (await standby.recv()).payload == 1


async def test_an_agent_that_is_let_go_frees_its_inbox(three, net, bob, box):
    inbox = (await mirrornet.connect(net.topology, name="bob")).inbox(box)
    (await inbox.recv()).ack()
    del inbox
    assert (await bob.inbox(box).recv()).payload == 2


async def test_a_message_past_max_age_is_a_notice(alice, bob, box):
    pending = await alice.submit(f"bob/{box}", "stale", wait="delivered")
    await asyncio.sleep(0.05)
    inbox = bob.inbox(box, max_age=0)
    receiving = asyncio.ensure_future(inbox.recv())
    with pytest.raises(mirrornet.Expired):
        await pending
    assert receiving.cancel()
    assert [notice.kind for notice in inbox.notices()] == ["expired"]
    with pytest.raises(ValueError, match="another max_age"):
        bob.inbox(box, max_age=60)
