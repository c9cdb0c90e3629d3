"""Queues, presence, a message's fate and purging, as Python gives them."""

from datetime import datetime, timedelta, timezone

import pytest

import mirrornet


@pytest.fixture(scope="module")
def office():
    rules = {"ops": "may_inspect = true\nmay_purge = true"}
    with mirrornet.testing.network(["alice", "bob", "ops"], relays=1, rules=rules) as net:
        yield lambda name, module=mirrornet: module.connect(net.topology, name=name)


async def test_a_purge_takes_only_what_its_preview_had(office):
    async with office("alice") as alice, office("ops") as ops:
        first = await alice.send("bob/jobs", "first")
        (queue,) = await ops.queues("bob")
        assert (queue.to, queue.sender, queue.messages) == ("bob/jobs", "alice", 1)
        assert queue.messages_range == (1, 1) and queue.full is None
        assert abs(datetime.now(timezone.utc) - queue.oldest) < timedelta(minutes=10)
        waiting = await alice.trace(first.id)
        assert (waiting.state, waiting.sent_at) == ("waiting", queue.oldest)
        assert waiting.relays == [mirrornet.RelayAnswer("r1", None, None)]

        preview = await ops.preview_purge("bob/jobs", sender="alice")
        assert (preview.messages, preview.senders) == (1, {"alice": 1})
        second = await alice.send("bob/jobs", "second")
        with pytest.raises(mirrornet.Refused, match="may_purge"):
            await alice.purge(preview)
        with pytest.raises(TypeError, match="preview_purge"):
            await ops.purge("bob/jobs")
        assert (await ops.purge(preview)).messages == 1

        purged = await alice.trace(first.id)
        assert (purged.state, purged.purged_by, purged.sent_at) == ("rejected", "ops", None)
        assert (await alice.trace(second.id)).state == "waiting"


def test_the_blocking_agent_sees_the_same(office):
    with office("ops", mirrornet.blocking) as ops, ops.inbox("notes") as notes:
        ops.send("ops/notes", "read")
        notes.recv(timeout=60).ack().result()
        (own,) = (row for row in ops.who() if row.agent == "ops")
        assert (own.online, own.inboxes, own.complete) == (True, {"notes": 1}, True)

        sent = ops.send("ops/unread", "unread")
        assert "ops/unread" in [queue.to for queue in ops.queues("ops")]
        ops.purge(ops.preview_purge("ops/unread"))
        assert ops.trace(sent.id).state == "rejected"
        with pytest.raises(mirrornet.BadAddress):
            ops.trace("no id")
        with pytest.raises(mirrornet.UnknownAgent):
            ops.queues("nobody")
