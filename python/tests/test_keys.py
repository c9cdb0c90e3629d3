"""Idempotency keys: what is repeated happens once, and a call outlives its caller."""

import asyncio
import signal

import pytest
from support import python, serving, until

import mirrornet

# It prints a stream's chunks, and stops at the third to be ended.
CALLER = """
    import signal

    def read(chunk):
        print(chunk.payload)
        if chunk.payload == 2 and args[2] == "raise":
            raise RuntimeError
        return chunk.payload == 2

    async def with_asyncio():
        async with mirrornet.connect(args[0], name="alice") as alice:
            async for chunk in alice.stream(args[1], "", idempotency_key="job"):
                if read(chunk):
                    await asyncio.sleep(300)

    def with_blocking():
        with mirrornet.blocking.connect(args[0], name="alice") as alice:
            loop(alice)

    def with_finally():
        alice = mirrornet.blocking.connect(args[0], name="alice")
        try:
            loop(alice)
        finally:
            alice.close()

    def loop(alice):
        for chunk in alice.stream(args[1], "", idempotency_key="job"):
            if read(chunk):
                idle()
"""


class Job:
    """Yields three numbers, and the next three once it is told to go on."""

    def __init__(self):
        self.runs = 0
        self.go = asyncio.Event()
        self.was_cancelled = False

    async def handle(self, message):
        self.runs += 1
        try:
            for number in range(6):
                if number == 3:
                    await self.go.wait()
                yield number
        except asyncio.CancelledError:
            self.was_cancelled = True
            raise


async def test_a_send_that_is_repeated_is_delivered_once(alice, bob, box):
    for payload, key in [("first", "a"), ("repeat", "a"), ("other", "b")]:
        await alice.send(f"bob/{box}", payload, idempotency_key=key)
    inbox = bob.inbox(box)
    first = await inbox.recv()
    await first.ack()
    assert [first.payload, (await inbox.recv()).payload] == ["first", "other"]


async def test_a_request_that_timed_out_is_joined_and_its_reply_is_taken_once(alice, bob, box):
    job = Job()
    async with serving(bob, box, job.handle):
        # On a busy machine a request can expire before it starts, which leaves its key free.
        while not job.runs:
            with pytest.raises(mirrornet.NoReply):
                await alice.request(f"bob/{box}", "", idempotency_key="job", timeout=0.5)
        job.go.set()
        reply = await alice.request(f"bob/{box}", "", idempotency_key="job")
        assert (reply.payload, job.runs) == ([0, 1, 2, 3, 4, 5], 1)
        with pytest.raises(mirrornet.AlreadyEnded):
            await alice.request(f"bob/{box}", "", idempotency_key="job")


async def test_a_reply_is_taken_once_however_many_votes_are_still_coming(alice, bob, box):
    jobs = {}

    def ask(key, **options):
        return alice.request(f"bob/{box}", "", idempotency_key=key, **options)

    async def caller(name):
        for key in (f"{name}.{number}" for number in range(14)):
            jobs[key] = Job()
            with pytest.raises(mirrornet.MirrorError):
                await ask(key, timeout=0.4)
            jobs[key].go.set()
            await ask(key)
            with pytest.raises(mirrornet.AlreadyEnded):
                await ask(key)

    async def handle(message):
        async for chunk in jobs[message.idempotency_key].handle(message):
            yield chunk

    async with serving(bob, box, handle):
        await asyncio.gather(*map(caller, range(10)))


async def test_a_program_that_leaves_the_loop_and_goes_on_cancels_the_call(alice, bob, box):
    job = Job()
    async with serving(bob, box, job.handle):
        async for _ in alice.stream(f"bob/{box}", "", idempotency_key="job"):
            break
        await until(lambda: job.was_cancelled)


@pytest.mark.parametrize(
    ("main", "ending"),
    [
        ("asyncio.run(with_asyncio())", "SIGKILL"),
        ("asyncio.run(with_asyncio())", "SIGINT"),
        ("asyncio.run(with_asyncio())", "raise"),
        ("with_finally()", "SIGINT"),
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit()); with_blocking()", "SIGTERM"),
        ("alice = mirrornet.blocking.connect(args[0], name='alice'); loop(alice)", "raise"),
    ],
)
async def test_a_caller_that_starts_again_gets_the_rest(net, alice, bob, box, main, ending):
    job = Job()
    async with serving(bob, box, job.handle):
        with python(f"{CALLER}\n    {main}", net.topology, f"bob/{box}", ending) as process:
            for number in range(3):
                assert await asyncio.to_thread(process.stdout.readline) == f"{number}\n"
            if ending != "raise":
                process.send_signal(signal.Signals[ending])
            await until(lambda: process.poll() is not None)
        rest = []
        async for chunk in alice.stream(f"bob/{box}", "", idempotency_key="job"):
            rest.append(chunk.payload)
            job.go.set()
    assert (job.runs, job.was_cancelled) == (1, False)
    # A caller that is killed may not have recorded the last chunks that it had finished with.
    assert rest[0] == 2 or (ending == "SIGKILL" and rest[0] < 2)
    assert rest == list(range(rest[0], 6))
