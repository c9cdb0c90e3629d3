"""Headers, and the trace context that crosses in them."""

import asyncio

import pytest
from support import outcome, python, serving

import mirrornet


async def test_every_way_of_sending_takes_headers_and_a_key(alice, bob, box):
    to = f"bob/{box}"
    headers = {"Tenant": "é", "empty": ""}
    seen = []

    async def handler(message):
        seen.append((message.headers, message.idempotency_key))
        return "done"

    async with serving(bob, box, handler):
        await alice.send(to, "", headers=headers, idempotency_key="1")
        await alice.submit(to, "", headers=headers, idempotency_key="2")
        await alice.send_each([to], "", headers=headers, idempotency_key="3", wait="delivered")
        await alice.request(to, "", headers=headers, idempotency_key="4")
        await anext(alice.stream(to, "", headers=headers, idempotency_key="5"))
        await alice.request(to, "")
    assert seen == [*((headers, key) for key in "12345"), ({}, None)]


async def test_a_reply_has_its_own_headers_and_a_forward_keeps_none(alice, bob, box):
    call = asyncio.create_task(alice.request(f"bob/{box}", "", headers={"secret": "1"}))
    request = await bob.inbox(box).recv()
    await bob.reply(request, request, headers={"cost": "2"})
    assert (await call).headers == {"cost": "2"}


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"headers": [("a", "b")]}, TypeError, "headers must be a dict, not list"),
        ({"headers": {1: "b"}}, TypeError, "name must be a str, not int"),
        ({"headers": {"a": b"b"}}, TypeError, "value must be a str, not bytes"),
        ({"headers": {"a": "\ud800"}}, mirrornet.BadPayload, "lone surrogate"),
        ({"headers": {"a b": ""}}, mirrornet.BadPayload, "not a header's name"),
        ({"headers": {"a": "b" * 9000}}, mirrornet.BadPayload, "8192 bytes"),
        ({"idempotency_key": 42}, TypeError, "idempotency_key must be a str, not int"),
        ({"idempotency_key": ""}, mirrornet.BadPayload, "from 1 to 255 bytes"),
    ],
)
async def test_bad_headers_and_keys_are_refused(alice, options, error, text):
    with pytest.raises(error, match=text):
        await alice.send("bob", "", **options)


def test_opentelemetry_is_not_imported_for_a_program_that_does_not_use_it(net, box):
    program = """
        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            threading.Thread(target=bob.serve, args=(args[1], lambda m: m.headers)).start()
            print(bob.request(f"bob/{args[1]}", "").payload, "opentelemetry" in sys.modules)
    """
    with python(program, net.topology, box) as process:
        assert outcome(process)[:2] == (0, "{} False\n")


def test_one_trace_spans_both_agents(net, box):
    """It has a process of its own, so that the other tests run without OpenTelemetry."""
    program = """
        from opentelemetry import baggage, context, trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        exporter = InMemorySpanExporter()
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        tracer = trace.get_tracer("test")

        def plain(message):
            with tracer.start_as_current_span("work"):
                return message.headers

        async def coroutine(message):
            return plain(message)

        def generator(message):
            yield plain(message)

        async def async_generator(message):
            yield plain(message)

        async def ask(alice, to, **headers):
            exporter.clear()
            with tracer.start_as_current_span("ask") as asking:
                [chunk] = [chunk async for chunk in alice.stream(to, "", headers=headers)]
            while len(spans := {span.name: span for span in exporter.get_finished_spans()}) < 3:
                await asyncio.sleep(0.01)
            handling = spans[f"process {to}"]
            assert spans["work"].parent.span_id == handling.context.span_id
            return chunk.payload, handling.parent, asking.get_span_context()

        async def main():
            alice = await mirrornet.connect(args[0], name="alice")
            bob = await mirrornet.connect(args[0], name="bob")
            threaded = mirrornet.blocking.connect(args[0], name="bob")
            names = [f"{args[1]}-{n}" for n in range(5)]
            handlers = [plain, coroutine, generator, async_generator]
            servers = [asyncio.create_task(bob.serve(*pair)) for pair in zip(names, handlers)]
            threading.Thread(target=threaded.serve, args=(names[4], generator), daemon=True).start()
            context.attach(baggage.set_baggage("user", "private"))
            for to in [f"bob/{name}" for name in names]:
                headers, parent, asking = await ask(alice, to)
                assert list(headers) == ["traceparent"]
                assert (parent.trace_id, parent.span_id) == (asking.trace_id, asking.span_id)

            own = f"00-{7:032x}-{8:016x}-01"
            headers, parent, _ = await ask(alice, to, traceparent=own, tracestate="\\x1b[2J")
            assert (parent.trace_id, parent.span_id) == (7, 8)
            assert (await ask(alice, to, traceparent="nonsense"))[1] is None
            full = {f"h{n}": "" for n in range(64)}
            assert (await ask(alice, to, **full))[0] == full

        asyncio.run(main())
    """
    with python(program, net.topology, box) as process:
        code, _, errors = outcome(process)
    assert code == 0, errors
    assert "\x1b" not in errors
