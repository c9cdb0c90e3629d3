"""Pools of workers, and how a worker stops."""

import asyncio
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest
from support import dead_letters, outcome, python, running, serving, until

import mirrornet

EXAMPLE = Path(__file__).parents[2] / "examples/pool.py"

# Each says that it has a task, finishes it once a line comes, and then uses its agent.
WORKERS = {
    "serve": """
        async def handle(message):
            print("began")
            await asyncio.to_thread(os.read, 0, 1)
            await bob.send(f"alice/{args[1]}", "finished")

        async def main():
            global bob
            async with mirrornet.connect(args[0], name="bob") as bob:
                await bob.serve(args[1], handle, shared=True)
            print("went on")

        asyncio.run(main())
    """,
    "threads": """
        def handle(message):
            print("began")
            os.read(0, 1)
            bob.send(f"alice/{args[1]}", "finished")

        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            bob.serve(args[1], handle, shared=True)
        print("went on")
    """,
    "loop": """
        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            for message in bob.inbox(args[1], shared=True):
                print("began")
                idle(0)
                bob.send(f"alice/{args[1]}", "finished")
        print("went on")
    """,
}
LOGS = "import logging; logging.basicConfig(stream=sys.stdout, level='INFO')"

# It answers "who" with its process id.
POOLED = """
    async def handle(message):
        if message.payload == "who":
            yield os.getpid()
        elif message.payload == "die":
            os._exit(1)
        else:
            print("began")
            try:
                yield os.getpid()
                await asyncio.Event().wait()
            finally:
                print("cancelled", message.cancelled)

    async def main():
        async with mirrornet.connect(args[0], name="bob") as bob:
            await bob.serve(args[1], handle, shared=True, concurrency=1, attempts=2, drain=0)

    asyncio.run(main())
"""


async def prints(process, words):
    while words not in (line := await asyncio.to_thread(process.stdout.readline)):
        assert line, process.stderr.read()


@pytest.fixture
async def workers(net, alice, box):
    """Four workers' processes by their ids, each of which has answered a call."""
    with ExitStack() as stack:
        started = [stack.enter_context(python(POOLED, net.topology, box)) for _ in range(4)]
        waiting = {process.pid for process in started}
        while waiting:
            waiting -= set((await alice.request(f"bob/{box}", "who")).payload)
            await asyncio.sleep(0.02)
        yield {process.pid: process for process in started}


@pytest.mark.parametrize(
    ("form", "stop"),
    [(form, signal.SIGTERM) for form in WORKERS]
    + [("threads", signal.SIGINT)]
    + [("serve", signal.SIGINT)] * (sys.version_info >= (3, 11)),
)
async def test_a_signal_lets_a_worker_finish_and_take_nothing_new(net, alice, bob, box, form, stop):
    source = f"\n        {LOGS}{WORKERS[form]}"
    with python(source, net.topology, box, stdin=PIPE) as worker:
        held = await alice.submit(f"bob/{box}", "held", wait="delivered")
        await prints(worker, "began")
        worker.send_signal(stop)
        await prints(worker, "giving 1 attempt up to 20s to finish")
        await alice.send(f"bob/{box}", "new")
        output, _ = await asyncio.to_thread(worker.communicate, "\n")
    assert (worker.returncode, "began" in output, "went on" in output) == (-stop, False, False)
    await held
    assert (await alice.inbox(box).recv()).payload == "finished"
    assert (await bob.inbox(box).recv()).payload == "new"


@pytest.mark.parametrize("form", ["serve", "threads"])
def test_a_signal_that_interrupts_no_wait_still_ends_an_idle_worker(net, box, form):
    # That is what becomes of one that comes just before a wait begins.
    arrives = """
        import _thread, signal

        def arrive():
            while signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                time.sleep(0.01)
            time.sleep(1)
            _thread.interrupt_main(signal.SIGTERM)

        threading.Thread(target=arrive).start()
    """
    with python(arrives + WORKERS[form], net.topology, box) as worker:
        assert outcome(worker)[0] == -signal.SIGTERM


def test_a_worker_that_has_drained_ends_though_the_program_has_just_begun_a_wait(net, box):
    # The first signal from the thread that drains interrupts no wait.
    source = """
        import _thread, signal
        send = signal.pthread_kill
        def miss(_, number):
            signal.pthread_kill = send
            time.sleep(0.5)
            _thread.interrupt_main(number)
        signal.pthread_kill = miss
        bob = mirrornet.blocking.connect(args[0], name="bob")
        bob.send(f"bob/{args[1]}", "task")
        for message in bob.inbox(args[1], shared=True, drain=0.01):
            signal.raise_signal(signal.SIGTERM)
            threading.Event().wait()
    """
    with python(source, net.topology, box) as worker:
        assert outcome(worker)[0] == -signal.SIGTERM


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_second_signal_stops_a_worker_at_once(net, alice, bob, box, stop):
    source = WORKERS["threads"].replace("shared=True", "shared=True, drain=3600")
    with python(f"\n        {LOGS}{source}", net.topology, box, stdin=PIPE) as worker:
        await alice.send(f"bob/{box}", "held")
        await prints(worker, "began")
        worker.send_signal(stop)
        await prints(worker, "to finish")
        await asyncio.sleep(0.2)
        worker.send_signal(stop)
        assert await asyncio.to_thread(worker.wait) == -stop
    assert (await bob.inbox(box).recv()).attempt == 1


@pytest.mark.parametrize("how", ["cancel", "close the inbox", "close the agent", "raise"])
async def test_a_worker_that_is_stopped_answers_the_call_that_it_holds(net, alice, box, how):
    began = asyncio.Event()

    async def handle(message):
        began.set()
        await asyncio.sleep(0.3)
        await bob.send(f"carol/{box}", "news")
        return "finished"

    call = asyncio.ensure_future(alice.request(f"bob/{box}", "work"))
    with pytest.raises(LookupError):
        async with mirrornet.connect(net.topology, name="bob") as bob:
            inbox = bob.inbox(box, shared=True)
            server = asyncio.ensure_future(bob.serve(box, handle, shared=True))
            await began.wait()
            if how == "cancel":
                server.cancel()
                await asyncio.wait([server])
            elif how != "raise":
                await (inbox if how == "close the inbox" else bob).close()
            raise LookupError
    assert (await call).payload == "finished"
    await asyncio.wait([server])


async def test_a_handler_that_outlasts_the_drain_is_cancelled_and_not_counted(alice, bob, box):
    attempts = []

    async def handle(message):
        attempts.append(message.attempt)
        await asyncio.Event().wait()

    await alice.send(f"bob/{box}", "long")
    for runs in (1, 2):
        async with serving(bob, box, handle, shared=True, drain=0.1):
            await until(lambda runs=runs: len(attempts) == runs)
    assert attempts == [1, 1]


async def test_a_worker_that_closes_itself_does_not_wait_for_itself(alice, bob, box):
    async def handle(message):
        message.ack()
        await bob.inbox(box).close()

    for payload in range(2):
        await alice.send(f"bob/{box}", payload)
    await bob.serve(box, handle, shared=True, drain=3600, concurrency=1)
    async for _ in bob.inbox(box, shared=True, drain=3600):
        await bob.close()


async def test_an_open_inbox_cannot_become_shared(bob, box):
    async with bob.inbox(box):
        with pytest.raises(ValueError, match="shared"):
            bob.inbox(box, shared=True)


async def test_every_worker_streams_and_is_cancelled(workers, alice, box):
    streams = [alice.stream(f"bob/{box}", "hang") for _ in workers]
    assert {(await anext(stream)).payload for stream in streams} == set(workers)
    for stream in streams:
        await stream.close()
    for worker in workers.values():
        await prints(worker, "cancelled True")


async def test_a_stream_that_loses_its_worker_ends_with_an_error(workers, alice, box):
    stream = alice.stream(f"bob/{box}", "hang")
    workers[(await anext(stream)).payload].kill()
    with pytest.raises((mirrornet.ReplyBroken, mirrornet.RequestFailed)):
        await anext(stream)


async def test_a_task_that_kills_its_workers_becomes_a_dead_letter(workers, net, alice, box):
    sent = await alice.send(f"bob/{box}", "die", wait="delivered", timeout=60)
    reason = "its consumer was killed or crashed while handling it"
    assert dead_letters(net, box) == [(sent.id, "alice", 2, reason)]


async def test_a_handler_whose_task_went_to_another_is_cancelled_quietly(net, alice, bob, box):
    with python(POOLED, net.topology, box) as paused:
        sent = await alice.submit(f"bob/{box}", "hang", wait="delivered", timeout=60)
        await prints(paused, "began")
        paused.send_signal(signal.SIGSTOP)
        taken = await bob.inbox(box, shared=True).recv()
        paused.send_signal(signal.SIGCONT)
        await prints(paused, "cancelled True")
        paused.terminate()
        _, _, errors = await asyncio.to_thread(outcome, paused)
    assert "failed" not in errors
    assert "raised" not in errors
    assert not sent.done()
    taken.ack()
    await sent


def test_the_example_runs():
    with running(sys.executable, EXAMPLE) as example:
        code, output, errors = outcome(example)
    assert code == 0, errors
    for part in ("parser", "lexer", "linker", "manual", "cache", "build"):
        assert f"planner: The {part} looks good." in output
        assert output.count(f"reviewed {part}\n") == 1
