"""The A2A SDK's own client and server, through the tunnel."""

import pytest
from a2a.client import A2AClientError, create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest, TaskState
from harness import Lockstep, assert_both_lied, program, tunnel
from servers.a2a_server import STEPS

import mirrornet.testing


@pytest.fixture(scope="module")
def port():
    with program("a2a_server") as server:
        yield server.expect(r"serving on port (\d+)\.")[1]


@pytest.fixture
def connect(port, monkeypatch):
    """A client of the server's own URL, with `HTTP_PROXY` as its only setting."""

    def connect(proxy):
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        return create_client(f"http://127.0.0.1:{port}")

    return connect


def send(client, text):
    message = new_text_message(text, role=Role.ROLE_USER)
    return client.send_message(SendMessageRequest(message=message))


async def echo(client, text):
    [answer] = [event async for event in send(client, f"echo {text}")]
    return get_stream_response_text(answer)


async def count(client, directory, midway=lambda: None):
    steps = []
    async for event in send(client, f"count {directory}"):
        if event.HasField("artifact_update"):
            if len(steps) == STEPS // 2:
                midway()
            Lockstep(directory).saw(len(steps))
            steps.append(get_stream_response_text(event))
    assert steps == [f"step {step}" for step in range(STEPS)]
    assert event.status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_calls_and_each_streamed_event_arrive_while_two_relays_tamper(
    net, port, connect, tmp_path
):
    net.compromise("r1", "r2", attack="tamper")
    with tunnel(net, port, proxy=True) as proxy:
        async with await connect(proxy) as client:
            assert await echo(client, "Answer: B") == "Answer: B"
            await count(client, tmp_path)
        assert_both_lied(net, at_least=STEPS)


async def test_stream_outlives_a_killed_relay_and_nothing_waits_for_it(port, connect, tmp_path):
    # Waiting out either of these would outlast the five seconds that the client allows.
    limits = {"grace": "60s", "gap_wait": "60s"}
    with mirrornet.testing.network(limits=limits) as net:
        net.compromise("r1", attack="tamper")
        with tunnel(net, port, proxy=True) as proxy:
            async with await connect(proxy) as client:
                await count(client, tmp_path, midway=lambda: net.kill("r2"))
            async with await connect(proxy) as client:
                assert await echo(client, "still here") == "still here"


async def test_http_proxy_keeps_the_cards_own_url_inside_the_tunnel(net, port, connect):
    with tunnel(net, port, proxy=True) as proxy:
        async with await connect(proxy) as client:
            assert await echo(client, "inside") == "inside"
            proxy.kill()
            with pytest.raises(A2AClientError):
                await echo(client, "outside")


async def test_without_http_proxy_the_card_leads_around_the_tunnel(net, port):
    """This is why the docs give A2A the proxy, and not a change of address."""
    with tunnel(net, port) as listener:
        async with await create_client(listener.url) as client:
            listener.kill()
            assert await echo(client, "outside") == "outside"
