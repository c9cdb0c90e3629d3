"""`agent.serve`."""

import asyncio
import signal
import threading

import pytest
from support import dead_letters, outcome, python, serving, until

import mirrornet


async def test_what_a_handler_returns_is_the_reply(alice, bob, box):
    async def double(message):
        return message.payload and {"twice": 2 * message.payload}

    async with serving(bob, box, double):
        assert (await alice.request(f"bob/{box}", 21)).payload == {"twice": 42}
        assert (await alice.request(f"bob/{box}", None)).payload is None


async def test_a_request_is_not_tried_again_and_its_caller_gets_the_error(alice, bob, box, caplog):
    calls = []

    def handler(message):
        calls.append(message.payload)
        if message.payload == "raise":
            raise KeyError("no such\x1b[2J key")
        return object() if message.payload == "object" else "fine"

    async with serving(bob, box, handler):
        with pytest.raises(mirrornet.RequestFailed, match="KeyError: 'no such"):
            await alice.request(f"bob/{box}", "raise")
        with pytest.raises(mirrornet.RequestFailed, match="BadPayload"):
            await alice.request(f"bob/{box}", "object")
        assert (await alice.request(f"bob/{box}", "go on")).payload == "fine"
    assert calls == ["raise", "object", "go on"]
    assert "Traceback" in caplog.text and "\x1b" not in caplog.text


async def test_a_handler_can_reply_reject_and_retry_by_itself(alice, bob, box):
    attempts = []

    async def handler(message):
        if message.payload == "ask":
            await bob.reply(message, "early")
            raise RuntimeError("after the reply")
        if message.payload == "reject":
            return message.reject("no")
        attempts.append(message.attempt)
        if message.attempt < 3:
            message.retry(after=0)

    async with serving(bob, box, handler):
        assert (await alice.request(f"bob/{box}", "ask")).payload == "early"
        with pytest.raises(mirrornet.Rejected, match="no"):
            await alice.send(f"bob/{box}", "reject", wait="delivered")
        await alice.send(f"bob/{box}", "retry", wait="delivered")
    assert attempts == [1, 2, 3]


async def test_one_senders_plain_messages_run_in_order_and_hold_up_nobody_else(
    net, alice, bob, box
):
    log = []
    go = asyncio.Event()

    async def handler(message):
        if message.sender == "carol":
            return go.set()
        log.append(message.payload)
        await go.wait()
        await asyncio.sleep(0.001 * (message.payload % 3))
        log.append(message.payload)

    pending = [await alice.submit(f"bob/{box}", n, wait="delivered") for n in range(100)]
    async with serving(bob, box, handler), mirrornet.connect(net.topology, name="carol") as carol:
        await until(lambda: log)
        await carol.send(f"bob/{box}", "go")
        await asyncio.gather(*pending)
    assert log == [n for n in range(100) for _ in ("in", "out")]


@pytest.mark.parametrize(("concurrency", "most"), [(None, 8), (3, 3)])
async def test_requests_run_side_by_side(alice, bob, box, concurrency, most):
    running = 0
    peak = 0
    full = asyncio.Event()

    async def handler(message):
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        if running == most:
            full.set()
        await full.wait()
        await asyncio.sleep(0.01)
        running -= 1

    async with serving(bob, box, handler, concurrency=concurrency):
        await asyncio.gather(*[alice.request(f"bob/{box}", n) for n in range(8)])
    assert peak == most


async def test_a_failing_message_becomes_a_dead_letter_and_the_rest_go_on(net, alice, bob, box):
    seen = []

    async def handler(message):
        seen.append((message.payload, message.attempt))
        return 1 / message.payload

    bad = await alice.send(f"bob/{box}", 0)
    async with serving(bob, box, handler, attempts=2):
        await alice.send(f"bob/{box}", 1, wait="delivered")
    assert seen == [(0, 1), (0, 2), (1, 1)]
    assert dead_letters(net, box) == [(bad.id, "alice", 2, "ZeroDivisionError: division by zero")]


async def test_cancelling_is_no_attempt(net, alice, bob, box):
    started = asyncio.Queue()

    async def handler(message):
        started.put_nowait(message.attempt)
        await asyncio.Event().wait()

    await alice.send(f"bob/{box}", "long")
    for _ in range(3):
        async with serving(bob, box, handler, attempts=1):
            assert await asyncio.wait_for(started.get(), 60) == 1


async def test_a_handler_whose_own_wait_is_cancelled_has_failed(alice, bob, box):
    async def handler(message):
        cancelled = asyncio.Future()
        cancelled.cancel()
        await cancelled

    async with serving(bob, box, handler):
        with pytest.raises(mirrornet.RequestFailed, match="CancelledError"):
            await alice.request(f"bob/{box}", "hello")


@pytest.mark.parametrize(
    "serve",
    [
        """
        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            bob.serve(args[1], lambda message: sys.exit(10 + message.attempt), attempts=1)
        """,
        # `asyncio.run` cancels the server and its handler together.
        """
        async def main():
            bob = await mirrornet.connect(args[0], name="bob")
            started = asyncio.Queue()

            async def handler(message):
                started.put_nowait(message.attempt)
                await asyncio.Event().wait()

            server = asyncio.create_task(bob.serve(args[1], handler, attempts=1))
            return 10 + await started.get()

        sys.exit(asyncio.run(main()))
        """,
    ],
)
async def test_an_exit_during_a_handler_is_no_attempt(net, alice, box, serve):
    await alice.send(f"bob/{box}", "job")
    for _ in range(3):
        with python(serve, net.topology, box) as process:
            assert outcome(process)[0] == 11


@pytest.mark.parametrize(
    "consume",
    [
        "bob.serve(args[1], handle, attempts=1)",
        "[handle(message) for message in bob.inbox(args[1], attempts=1)]",
    ],
)
async def test_sigterm_during_a_handler_is_no_attempt(net, alice, box, consume):
    program = f"""
        def handle(message):
            print(message.attempt)
            idle()

        bob = mirrornet.blocking.connect(args[0], name="bob")
        {consume}
    """
    await alice.send(f"bob/{box}", "job")
    for _ in range(2):
        with python(program, net.topology, box) as process:
            assert process.stdout.readline() == "1\n"
            process.terminate()
            assert outcome(process)[0] == -signal.SIGTERM


async def test_handlers_that_are_not_async_all_run_and_may_raise_anything(alice, bob, box):
    together = threading.Barrier(40, timeout=60)

    def handler(message):
        together.wait()
        next(iter([]))

    async with serving(bob, box, handler):
        requests = [alice.request(f"bob/{box}", n, timeout=90) for n in range(40)]
        for error in await asyncio.gather(*requests, return_exceptions=True):
            assert "StopIteration" in error.reason


async def test_other_agents_than_those_allowed_reach_no_handler(alice, bob, box):
    async with serving(bob, box, lambda message: pytest.fail("it ran"), allow=["carol"]):
        with pytest.raises(mirrornet.Rejected, match="does not serve alice"):
            await alice.request(f"bob/{box}", "hello")


async def test_a_handler_that_would_not_run_is_refused(net, bob, box):
    async def streams(message):
        yield "token"

    async def waits(message):
        pass

    with pytest.raises(TypeError, match="must be a function"):
        await bob.serve(box, "streams")
    with pytest.raises(ValueError, match="allow is empty"):
        await bob.serve(box, waits, allow=[])
    with pytest.raises(mirrornet.ConfigError, match="no agent named alise"):
        await bob.serve(box, waits, allow=["alise"])
    carol = mirrornet.blocking.connect(net.topology, name="carol")
    with carol:
        for handler in (waits, streams):
            with pytest.raises(TypeError, match="async handler"):
                carol.serve(box, handler)


def test_a_blocking_server_runs_until_its_agent_closes(net, box):
    with mirrornet.blocking.connect(net.topology, name="alice") as alice:
        with mirrornet.blocking.connect(net.topology, name="bob") as bob:
            server = threading.Thread(target=bob.serve, args=(box, lambda m: m.payload.upper()))
            server.start()
            assert alice.request(f"bob/{box}", "hello").payload == "HELLO"
        server.join(60)
        assert not server.is_alive()


async def test_a_message_that_kills_its_consumer_becomes_a_dead_letter(net, alice, box):
    program = """
        def handler(message):
            print(message.payload, message.attempt)
            os.kill(os.getpid(), 9) if message.payload == "bad" else os._exit(0)

        mirrornet.blocking.connect(args[0], name="bob").serve(args[1], handler, attempts=2)
    """
    bad = await alice.send(f"bob/{box}", "bad")
    await alice.send(f"bob/{box}", "good")
    for expected in [(-signal.SIGKILL, "bad 1\n"), (-signal.SIGKILL, "bad 2\n"), (0, "good 1\n")]:
        with python(program, net.topology, box) as process:
            assert outcome(process)[:2] == expected
    [(id, _, attempts, reason)] = dead_letters(net, box)
    assert (id, attempts) == (bad.id, 2) and "killed" in reason
