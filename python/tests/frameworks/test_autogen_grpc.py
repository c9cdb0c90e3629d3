"""AutoGen's own gRPC runtime, with one worker on the far side of the tunnel from its host."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from autogen_core import AgentId, TopicId
from harness import TIMEOUT, assert_both_lied, program, tunnel
from servers.core_agents import Answer, Note, Question
from servers.grpc_host import worker

CALLS = 20


@pytest.fixture(scope="module")
def host():
    with program("grpc_host") as host:
        yield host


@asynccontextmanager
async def tunnelled_worker(net, host):
    with tunnel(net, host.expect(r"serving on port (\d+)\.")[1]) as listener:
        runtime = await worker(listener.address)
        yield runtime
        await runtime.stop()


async def converse(runtime):
    for n in range(CALLS):
        call = runtime.send_message(Question(f"call {n}"), AgentId("clerk", "desk"))
        assert await asyncio.wait_for(call, TIMEOUT) == Answer(text=f"CALL {n}", key="desk")


async def test_calls_and_events_arrive_while_two_relays_tamper(net, host):
    net.compromise("r1", "r2", attack="tamper")
    async with tunnelled_worker(net, host) as runtime:
        await converse(runtime)
        await runtime.publish_message(Note("lunch"), TopicId("notes", "desk"))
        await host.says("desk noted lunch from notes.")
        assert_both_lied(net, at_least=CALLS)


async def test_workers_one_stream_outlives_a_killed_relay(net, host):
    """The worker never opens another, so the second conversation proves that it did not break."""
    net.compromise("r1", attack="tamper")
    async with tunnelled_worker(net, host) as runtime:
        await converse(runtime)
        net.kill("r2")
        await converse(runtime)
