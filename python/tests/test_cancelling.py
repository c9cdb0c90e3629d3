"""A request that is given up reaches its handler."""

import asyncio
import threading
import time

import pytest
from support import outcome, python, serving, until

import mirrornet


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_cancelling_a_request_cancels_its_handler_alone(alice, bob, box, is_wrapped, caplog):
    events = asyncio.Queue()
    go = asyncio.Event()

    async def handler(message):
        events.put_nowait("began")
        try:
            await go.wait()
        except asyncio.CancelledError:
            events.put_nowait((message.payload, message.cancelled))
            raise
        return message.cancelled

    async with serving(bob, box, (lambda message: handler(message)) if is_wrapped else handler):
        calls = [asyncio.create_task(alice.request(f"bob/{box}", n, timeout=None)) for n in (0, 1)]
        assert [await events.get() for _ in calls] == ["began", "began"]
        calls[1].cancel()
        assert await events.get() == (1, True)
        go.set()
        assert (await calls[0]).payload is False
    assert "a handler raised" not in caplog.text


async def test_a_thread_sees_it_and_keeps_its_place_until_it_returns(alice, bob, box):
    log = []
    go = threading.Event()

    def handler(message):
        log.append(message.payload)
        if message.payload == "long":
            while not message.cancelled:
                time.sleep(0.01)
            log.append("cancelled")
            go.wait()
            log.append("returned")

    async with serving(bob, box, handler, concurrency=1):
        long = asyncio.create_task(alice.request(f"bob/{box}", "long", timeout=None))
        await until(lambda: log)
        long.cancel()
        await until(lambda: "cancelled" in log)
        short = asyncio.create_task(alice.request(f"bob/{box}", "short"))
        await alice.send(f"carol/{box}", "time for it to start too early")
        go.set()
        await short
    assert log == ["long", "cancelled", "returned", "short"]


async def test_a_loop_sees_its_callers_timeout(alice, bob, box):
    async with bob.inbox(box) as inbox:
        receiving = asyncio.create_task(inbox.recv())
        # On a busy machine a request can expire before it is received.
        while not receiving.done():
            with pytest.raises(mirrornet.NoReply):
                await alice.request(f"bob/{box}", "", timeout=0.5)
        await until(lambda: receiving.result().cancelled)


def test_an_exit_from_one_task_strands_none_that_was_woken_with_it(net, box):
    program = """
        loop = asyncio.new_event_loop()
        alice = loop.run_until_complete(mirrornet.connect(args[0], name="alice"))

        async def wait(pending):
            await pending
            sys.exit()

        async def start():
            pending = await alice.submit(args[1], "", wait="delivered")
            return [asyncio.create_task(wait(pending)) for _ in range(2)]

        tasks = loop.run_until_complete(start())
        loop.run_until_complete(asyncio.sleep(0))
        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            bob.inbox(args[2]).recv().ack().result()
        for _ in tasks:
            try:
                loop.run_forever()
            except SystemExit:
                print("exit")
    """
    with python(program, net.topology, f"bob/{box}", box) as process:
        assert outcome(process)[:2] == (0, "exit\nexit\n")
