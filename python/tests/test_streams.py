"""`agent.stream`, and handlers that yield."""

import asyncio
import itertools
import threading

import pytest
from support import serving, until

import mirrornet

WINDOW = 1024


class Endless:
    """Handlers that yield numbers for ever, and never wait."""

    def __init__(self):
        self.yielded = 0
        self.is_closed = False

    async def in_a_task(self, message):
        try:
            for self.yielded in itertools.count():  # noqa: B020
                yield self.yielded
        finally:
            # Nothing may interrupt this.
            await asyncio.sleep(0.02)
            self.is_closed = True

    def on_a_thread(self, message):
        try:
            for self.yielded in itertools.count():  # noqa: B020
                yield self.yielded
        finally:
            self.is_closed = True


async def each_in_a_task(message):
    for item in message.payload:
        if item == "raise":
            raise KeyError("lost")
        yield item


def each_on_a_thread(message):
    for item in message.payload:
        if item == "raise":
            raise KeyError("lost")
        yield item


either_kind = pytest.mark.parametrize("handler", [each_in_a_task, each_on_a_thread])


async def payloads(stream):
    return [chunk.payload async for chunk in stream]


@either_kind
async def test_what_a_handler_yields_comes_in_order(alice, bob, box, handler):
    streams = [[], ["text", "", None, {"a": 1}], list(range(WINDOW + 200))]
    async with serving(bob, box, handler):
        read = [payloads(alice.stream(f"bob/{box}", items)) for items in streams]
        assert await asyncio.gather(*read) == streams


@either_kind
async def test_a_request_gets_the_chunks_joined(alice, bob, box, handler):
    async with serving(bob, box, handler):
        assert (await alice.request(f"bob/{box}", ["to", "ken"])).payload == "token"
        assert (await alice.request(f"bob/{box}", [1, 2])).payload == [1, 2]
        with pytest.raises(mirrornet.RequestFailed, match="BadPayload"):
            await alice.request(f"bob/{box}", ["text", 2])
        await alice.send(f"bob/{box}", ["for nobody"], wait="delivered")


@either_kind
async def test_an_error_ends_the_stream_after_its_chunks(alice, bob, box, handler):
    async with serving(bob, box, handler):
        stream = alice.stream(f"bob/{box}", ["good", "raise"])
        assert (await anext(stream)).payload == "good"
        with pytest.raises(mirrornet.RequestFailed, match="KeyError"):
            await anext(stream)


async def test_what_a_handler_returns_is_the_last_chunk(alice, bob, box):
    def handler(message):
        yield from message.payload
        return "end"

    async with serving(bob, box, handler):
        assert await payloads(alice.stream(f"bob/{box}", ["first"])) == ["first", "end"]
    async with serving(bob, box, lambda message: "only"):
        assert await payloads(alice.stream(f"bob/{box}", "")) == ["only"]


@pytest.mark.parametrize("kind", ["in_a_task", "on_a_thread"])
async def test_a_slow_reader_holds_its_handler_back_until_it_leaves(alice, bob, box, kind, caplog):
    endless = Endless()
    async with serving(bob, box, getattr(endless, kind)):
        kept = alice.stream(f"bob/{box}", "")
        async for _ in kept:
            await until(lambda: endless.yielded >= WINDOW - 8)
            await alice.send(f"carol/{box}", "time for it to overrun")
            assert endless.yielded <= WINDOW + 1
            break
        await until(lambda: endless.is_closed)
        with pytest.raises(mirrornet.Closed, match="given up"):
            await payloads(kept)
    assert "a handler raised" not in caplog.text


@pytest.mark.parametrize("way", ["raise", "cancel", "close", "with", "drop", "timeout"])
async def test_every_way_of_leaving_cancels_the_handler(alice, bob, box, way, caplog):
    began = asyncio.Event()
    stopped = asyncio.Event()

    async def handler(message):
        began.set()
        try:
            yield "first"
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with serving(bob, box, handler):
        stream = alice.stream(f"bob/{box}", "", timeout=60)
        if way == "raise":
            with pytest.raises(ZeroDivisionError):
                async for _ in stream:
                    raise ZeroDivisionError
        elif way == "with":
            async with stream:
                await anext(stream)
        elif way == "drop":
            await anext(stream)
            del stream
        elif way == "timeout":
            # On a busy machine a request can expire before it starts.
            while not began.is_set():
                with pytest.raises(mirrornet.NoReply):
                    await payloads(alice.stream(f"bob/{box}", "", timeout=0.5))
        else:
            await anext(stream)
            rest = asyncio.create_task(payloads(stream))
            await asyncio.sleep(0)
            rest.cancel() if way == "cancel" else await stream.close()
            await asyncio.wait([rest])
            assert rest.cancelled() if way == "cancel" else rest.result() == []
        # A handler whose caller only falls silent is stopped too, but later than this.
        await asyncio.wait_for(stopped.wait(), 8 if way == "timeout" else 30)
    assert "a handler raised" not in caplog.text


async def test_a_generator_that_never_waits_lets_other_tasks_run(alice, bob, box):
    async def handler(message):
        other = asyncio.create_task(asyncio.sleep(0))
        # Chunks that are joined never wait for the reader.
        for _ in range(10_000):
            yield ""
        yield str(other.done())

    async with serving(bob, box, handler):
        assert (await alice.request(f"bob/{box}", "")).payload == "True"


async def test_a_server_that_stops_in_mid_stream_fails_it(alice, bob, box):
    endless = Endless()
    stream = alice.stream(f"bob/{box}", "")
    async with serving(bob, box, endless.in_a_task):
        await anext(stream)
    assert endless.is_closed
    with pytest.raises(mirrornet.RequestFailed, match="stopped in mid-stream"):
        await payloads(stream)


async def test_streams_need_no_event_loop(net, box):
    endless = Endless()
    with (
        mirrornet.blocking.connect(net.topology, name="alice") as alice,
        mirrornet.blocking.connect(net.topology, name="bob") as bob,
    ):
        threading.Thread(target=bob.serve, args=(box, each_on_a_thread)).start()
        threading.Thread(target=bob.serve, args=(f"{box}x", endless.on_a_thread)).start()
        assert [chunk.payload for chunk in alice.stream(f"bob/{box}", [1, 2])] == [1, 2]
        kept = alice.stream(f"bob/{box}x", "")
        for _ in kept:
            break
        await until(lambda: endless.is_closed)
