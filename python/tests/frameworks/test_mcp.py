"""The MCP SDK's own client and server, through the tunnel."""

import asyncio

import httpx2
import pytest
from harness import TIMEOUT, Lockstep, assert_both_lied, program, tunnel
from mcp import Client
from servers.mcp_server import STEPS

# The current protocol has a request for each call, and the older one has sessions.
MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])


def start():
    return program("mcp_server")


def port(server):
    return server.expect(r"serving on port (\d+)\.")[1]


@pytest.fixture(scope="module")
def server():
    with start() as server:
        yield server


async def count(client, directory, midway=lambda: None):
    steps = []

    async def progress(step, total, message):
        if step == STEPS // 2:
            midway()
        steps.append(message)
        Lockstep(directory).saw(int(step))

    result = await client.call_tool("count", {"directory": str(directory)}, None, progress)
    assert result.content[0].text == "done"
    assert steps == [f"step {step}" for step in range(STEPS)]


@MODES
async def test_calls_and_each_progress_event_arrive_while_two_relays_tamper(
    net, server, mode, tmp_path
):
    net.compromise("r1", "r2", attack="tamper")
    with tunnel(net, port(server)) as listener:
        async with Client(f"{listener.url}/mcp", mode=mode) as client:
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == ["echo", "count", "hang"]
            text = "def merge(): 検索\n" * 15_000
            assert (await client.call_tool("echo", {"text": text})).content[0].text == text
            await count(client, tmp_path)
        assert_both_lied(net, at_least=STEPS)


async def test_stream_outlives_a_killed_relay(net, server, tmp_path):
    net.compromise("r1", attack="tamper")
    with tunnel(net, port(server)) as listener:
        async with Client(f"{listener.url}/mcp") as client:
            await count(client, tmp_path, midway=lambda: net.kill("r2"))


async def test_client_that_cancels_by_closing_its_connection_stops_the_tool(net, server):
    with tunnel(net, port(server)) as listener:
        async with Client(f"{listener.url}/mcp") as client:
            call = asyncio.create_task(client.call_tool("hang", {"label": "the call"}))
            await server.says("the call began")
            call.cancel()
            await server.says("the call was cancelled")


async def test_server_that_dies_in_a_call_ends_the_callers_connection(net):
    with start() as server, tunnel(net, port(server)) as listener:

        async def hang():
            async with Client(f"{listener.url}/mcp") as client:
                await client.call_tool("hang", {"label": "the call"})

        call = asyncio.create_task(hang())
        await server.says("the call began")
        server.kill()
        with pytest.RaisesGroup(httpx2.TransportError, flatten_subgroups=True):
            await asyncio.wait_for(call, TIMEOUT)


async def test_host_and_origin_reach_the_servers_checks_unchanged(net, server):
    client = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    with tunnel(net, port(server)) as listener:
        async with httpx2.AsyncClient(timeout=TIMEOUT) as http:

            async def status(**headers):
                headers["Accept"] = "application/json, text/event-stream"
                return (
                    await http.post(f"{listener.url}/mcp", json=hello, headers=headers)
                ).status_code

            assert await status(Origin=listener.url) == 200
            assert await status(Host="rebound.example") == 421
            assert await status(Origin="http://elsewhere.example") == 403


async def test_redirect_leads_back_into_the_tunnel(net, server):
    with tunnel(net, port(server)) as listener:
        async with httpx2.AsyncClient(timeout=TIMEOUT) as http:
            moved = await http.post(f"{listener.url}/mcp/")
        assert (moved.status_code, moved.headers["Location"]) == (307, f"{listener.url}/mcp")
        async with Client(f"{listener.url}/mcp/") as client:
            assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
