"""The A2A SDK's client and Google's ADK call one served agent, while two of five relays tamper."""

import re

import pytest
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from harness import Lockstep, program, served
from servers.a2a_server import STEPS

from mirrornet.adapters.a2a import MirrorClientFactory


@pytest.fixture(scope="module")
def bob():
    with served("a2a_server") as bob:
        yield bob


def steps_of(client):
    return [int(step) for step in re.findall(r"got step (\d+)\.", client.output())]


def test_a_client_that_is_killed_starts_again_and_gets_the_rest(bob, tmp_path):
    half = STEPS // 2
    with program("a2a_client", bob.topology, tmp_path, f"step {half}") as first:
        first.expect(rf"got step {half}\.")
        first.kill()
        assert steps_of(first) == list(range(half + 1))
    # The task goes on while it has no client.
    for step in range(half, half + 3):
        Lockstep(tmp_path).saw(step)
    with program("a2a_client", bob.topology, tmp_path) as second:
        second.expect("ended as TASK_STATE_COMPLETED")
        rest = steps_of(second)
        assert second.process.wait() == 0
    # The events of its last few milliseconds may come again.
    assert rest[0] <= half
    assert rest == list(range(rest[0], STEPS))
    assert bob.output().count("running count for alice.") == 1


@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
async def test_adk_calls_the_agent_through_its_client_factory(bob, alice):
    factory = MirrorClientFactory(alice)
    card = await factory.get_card("mirror://bob/worker")
    agent = RemoteA2aAgent("worker", card, a2a_client_factory=factory)
    runner = InMemoryRunner(agent)

    async def texts(question):
        events = await runner.run_debug(question, quiet=True)
        assert [event.error_message for event in events if event.error_message] == []
        return [part.text for event in events if event.content for part in event.content.parts]

    assert await texts("say Answer: B") == ["Answer: B"]
    assert (await texts("spell one|two|three"))[-3:] == ["one", "two", "three"]
    assert "running spell for alice." in bob.output()
    await agent.cleanup()
