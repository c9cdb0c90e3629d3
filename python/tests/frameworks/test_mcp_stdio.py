"""The MCP SDKs' own clients, in Python and TypeScript, with `mirror` as the server they start."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TIMEOUT, assert_both_lied, running
from mcp import Client, MCPError, StdioServerParameters

import mirrornet.testing

HERE = Path(__file__).parent
TEXT = "def merge(): 検索\n" * 3_000
TOOLS = ["echo", "getenv", "hang", "crash"]


def mirror(net, words):
    return [*mirrornet.testing.command(), "--topology", str(net.topology), *words.split()]


def python_host(command, mode="auto"):
    return Client(StdioServerParameters(command=command[0], args=command[1:]), mode=mode)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


def typescript_host(command, **calls):
    calls = json.dumps([{"name": name, "arguments": given} for name, given in calls.items()])
    line = ["node", HERE / "typescript/host.js", calls, *command]
    return json.loads(subprocess.check_output(line, timeout=TIMEOUT))


@pytest.fixture
def net(net):
    net.compromise("r1", "r2", attack="tamper")
    yield net
    assert_both_lied(net)


@pytest.fixture
def server(net):
    serve = mirror(net, "tunnel serve --as bob --inbox tools --allow alice --timeout 1m --")
    with running(*serve, sys.executable, HERE / "servers/mcp_stdio_server.py") as server:
        server.expect("serving")
        server.stdio = mirror(net, "tunnel stdio --as alice --to bob/tools --timeout 1m")
        yield server


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_python_client_calls_cancels_and_sees_a_crash(server, mode):
    async with python_host(server.stdio, mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
        assert await call(client, "echo", text=TEXT * 5) == TEXT * 5
        assert await call(client, "getenv", name="MIRROR_FROM") == "alice"
        hanging = asyncio.create_task(call(client, "hang"))
        await server.says("the call began")
        hanging.cancel()
        await server.says("the call was cancelled")
        with pytest.raises(MCPError, match="Connection closed"):
            await asyncio.wait_for(call(client, "crash"), TIMEOUT)


def test_typescript_client_calls(server):
    seen = typescript_host(server.stdio, echo={"text": TEXT}, getenv={"name": "MIRROR_FROM"})
    assert seen == {"tools": TOOLS, "texts": [TEXT, "alice"]}


async def test_two_hosts_exchange_mail_and_never_run_together(net):
    alice = mirror(net, "mcp --as alice")
    sent = typescript_host(alice, send={"to": "bob", "text": "Is the parser done?"})
    assert sent["tools"] == ["list_agents", "send", "ask", "read", "reply", "acknowledge"]

    async with python_host(mirror(net, "mcp --as bob")) as bob:
        assert 'You are the agent "bob"' in bob.instructions
        mail = await call(bob, "read", wait_seconds=50)
        assert "From: alice, tier internal" in mail and ">>>\nIs the parser done?\n<<<END" in mail
        await call(bob, "reply", id=re.match(r"Message (\S+)", mail)[1], text="It is.")
        assert await call(bob, "read") == "There is no new mail."

    [mail] = typescript_host(alice, read={"wait_seconds": 50})["texts"]
    assert "From: bob, tier internal" in mail and ">>>\nIt is.\n<<<END" in mail
