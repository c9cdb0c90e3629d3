import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import pytest
from autogen_core import (
    AgentId,
    CancellationToken,
    ClosureAgent,
    SingleThreadedAgentRuntime,
    TopicId,
    TypeSubscription,
)
from autogen_core.models import UserMessage
from google.protobuf.wrappers_pb2 import BytesValue
from harness import TIMEOUT, served
from servers.core_agents import Answer, History, Note, Question

import mirrornet
from mirrornet.adapters.autogen_core import RemoteAgent, _Codec, serve

CLERK = AgentId("clerk", "desk-7")


@dataclass
class Stranger:
    text: str


@pytest.fixture(scope="module")
def bob():
    with served("core_agents") as bob:
        yield bob


@asynccontextmanager
async def runtime(link):
    runtime = SingleThreadedAgentRuntime(ignore_unhandled_exceptions=False)
    options = {"types": [Question, Answer, Note, History, Stranger]}
    await RemoteAgent.register(runtime, "clerk", lambda: RemoteAgent(link, "bob/clerk", **options))
    for topic in ("notes", "private"):
        await runtime.add_subscription(TypeSubscription(topic, "clerk"))
    runtime.start()
    yield runtime
    await runtime.stop_when_idle()


async def test_direct_message_reaches_the_agent_with_that_key(alice):
    async with runtime(alice) as local:
        assert await local.send_message(Question("hi"), CLERK) == Answer(text="HI", key="desk-7")


async def test_remote_agent_adds_to_a_history_only_in_its_own_name(alice):
    history = History(said=[UserMessage(content="Open?", source="user")])
    async with runtime(alice) as local:
        reply = await local.send_message(history, CLERK)
    assert [message.source for message in reply.said] == ["user", "clerk", "clerk"]


async def test_published_message_arrives_as_an_event(alice, bob):
    async with runtime(alice) as local:
        await local.publish_message(Note("lunch"), TopicId("notes", "desk-7"))
    await bob.says("desk-7 noted lunch from notes.")


async def test_topic_that_is_not_served_is_refused(alice, bob):
    with pytest.raises(mirrornet.RequestFailed, match="'private' is not among the topics"):
        async with runtime(alice) as local:
            await local.publish_message(Note("gossip"), TopicId("private", "desk-7"))
    assert "noted gossip" not in bob.output()


async def test_errors_and_unlisted_classes_are_raised_in_the_sender(alice):
    async with runtime(alice) as local:
        with pytest.raises(mirrornet.RequestFailed, match="the ledger is missing"):
            await local.send_message(Question("fail"), CLERK)
        with pytest.raises(mirrornet.RequestFailed, match="add 'Stranger' to types"):
            await local.send_message(Stranger("hi"), CLERK)


async def test_lost_quorum_is_raised_in_the_sender(cut_off):
    def brief():
        return RemoteAgent(cut_off, "bob/clerk", types=[Question], timeout=0.2)

    async with runtime(cut_off) as local:
        await RemoteAgent.register(local, "brief", brief)
        with pytest.raises(mirrornet.NoQuorum):
            await local.send_message(Question("hi"), AgentId("brief", "desk-7"))


async def test_cancellation_reaches_the_remote_handler(alice, bob):
    token = CancellationToken()
    async with runtime(alice) as local:
        call = local.send_message(Question("hang"), CLERK, cancellation_token=token)
        call = asyncio.create_task(call)
        await bob.says("the clerk hangs")
        token.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
    await bob.says("the clerk was cancelled")


async def test_a_pool_of_runtimes_shares_the_messages():
    async def start(link, worker):
        async def answer(agent, message: Question, ctx) -> Answer:
            return Answer(text=message.text, key=worker)

        own = SingleThreadedAgentRuntime()
        await ClosureAgent.register_closure(own, "clerk", answer)
        own.start()
        stack.push_async_callback(own.stop)
        options = {"allow": ["alice"], "types": [Question, Answer], "shared": True}
        serving = serve(link, own, "clerk", inbox="clerk", **options)
        stack.callback(asyncio.create_task(serving).cancel)

    async with mirrornet.testing.network(relays=3) as net, AsyncExitStack() as stack:
        for worker in "ab":
            link = await stack.enter_async_context(mirrornet.connect(net.topology, name="bob"))
            await start(link, worker)
        alice = await stack.enter_async_context(mirrornet.connect(net.topology, name="alice"))
        local = await stack.enter_async_context(runtime(alice))
        workers = set()
        async with asyncio.timeout(TIMEOUT):
            while len(workers) < 2:
                asked = (local.send_message(Question(text), CLERK) for text in "wxyz")
                answers = await asyncio.gather(*asked)
                assert [answer.text for answer in answers] == list("wxyz")
                workers |= {answer.key for answer in answers}


def test_protobuf_survives():
    codec = _Codec([BytesValue])
    message = BytesValue(value=b"\xff\0")
    assert codec.load(codec.dump(message)) == message
