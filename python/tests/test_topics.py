import pytest
from support import TIMEOUT, until

import mirrornet

TOPICS = {
    "events": {"publishers": ["alice"], "subscribers": ["bob", "carol"]},
    "alerts": {"subscribers": ["bob", "carol"]},
    "news": {},
}


@pytest.fixture(scope="module")
def net():
    limits = {"max_message": 999, "mailbox_rounds": 4}
    agents = ["alice", "bob", "carol"]
    with mirrornet.testing.network(agents, relays=3, limits=limits, topics=TOPICS) as net:
        yield net


async def test_each_subscriber_reads_its_copy_in_the_inbox_of_the_topics_name(alice, bob):
    published = await alice.publish("events", {"n": 1}, headers={"a": "b"}, idempotency_key="k")
    assert (list(published.sent), published.failed) == (["bob", "carol"], {})
    message = await bob.inbox("events").recv(timeout=TIMEOUT)
    assert (message.id, message.to) == (published.sent["bob"].id, "bob/events")
    assert message.payload == {"n": 1}
    assert (message.headers, message.idempotency_key) == ({"a": "b"}, "k")


async def test_a_full_mailbox_is_returned_and_logged_and_only_failing_all_raises(
    alice, bob, caplog
):
    inbox = bob.inbox("alerts")
    for n in range(10):
        published = await alice.publish("alerts", n, wait="all")
        message = await inbox.recv(timeout=TIMEOUT)
        assert message.payload == n
        await message.ack()
        failed = {name: type(error) for name, error in published.failed.items()}
        assert failed == ({"carol": mirrornet.Refused} if n >= 4 else {})
    await until(lambda: "a send to carol/alerts failed" in caplog.text)
    with pytest.raises(mirrornet.TooLarge):
        await alice.publish("alerts", "x" * 1000)


async def test_mistakes_name_their_cause(alice, bob):
    with pytest.raises(mirrornet.UnknownTopic, match="named event"):
        await alice.publish("event", 1)
    with pytest.raises(mirrornet.Refused, match="bob is not among the publishers"):
        await bob.publish("events", 1)
    for method in (alice.send, alice.request):
        with pytest.raises(mirrornet.BadAddress, match="is a topic"):
            await method("topic:events", 1)


def test_the_blocking_agent_publishes_to_everyone_else(net):
    with mirrornet.blocking.connect(net.topology, name="carol") as carol:
        assert list(carol.publish("news", "hello").sent) == ["alice", "bob"]
