"""What was handed over is sent, or its failure is told, however the program ends."""

import asyncio
import signal
import sys
import textwrap
from contextlib import ExitStack
from subprocess import PIPE

import pytest
from support import IDLE, outcome, running, until

import mirrornet

PRELUDE = """
import asyncio, gc, multiprocessing, sys, threading, mirrornet
topology, to = sys.argv[1:]
kept = []

def connect():
    agent = mirrornet.blocking.connect(topology, name="alice", timeout=None)
    print("connected", flush=True)
    open(0, closefd=False).readline()
    return agent

def submit(agent):
    kept.extend(agent.submit(to, n, timeout=None) for n in range(300))
    print("submitted", flush=True)

def unclosed():
    submit(connect())

def after_main(agent):
    threading.Thread(target=lambda: (threading.main_thread().join(), submit(agent))).start()

def in_child(method, work):
    child = multiprocessing.get_context(method).Process(target=work)
    child.start()
    child.join()
    sys.exit(child.exitcode)

async def on_a_loop():
    agent = mirrornet.Agent(connect()._native)
    kept.extend([await agent.submit(to, n, timeout=None) for n in range(300)])
    print("submitted", flush=True)

if __name__ == "__main__":
"""

# Each ending, with its exit status when all is sent and when nothing is.
ENDINGS = {
    "block": ("with connect() as agent: submit(agent)", 0, 1),
    "exit-in-block": ("with connect() as agent: submit(agent); sys.exit()", 0, 1),
    "status-in-block": ("with connect() as agent: submit(agent); sys.exit(7)", 7, 7),
    "error-in-block": ("with connect() as agent: submit(agent); 1 / 0", 1, 1),
    "last-line": ("unclosed()", 0, 120),
    "exit": ("unclosed(); sys.exit()", 0, 120),
    "error": ("unclosed(); 1 / 0", 1, 1),
    "asyncio": ("asyncio.run(on_a_loop())", 0, 120),
    "collected": ("unclosed(); kept.clear(); gc.collect()", 0, 120),
    "thread": ("after_main(connect())", 0, 120),
    "fork": ("in_child('fork', unclosed)", 0, 120),
    "fork-thread": ("in_child('fork', lambda: after_main(connect()))", 0, 120),
    "forkserver": ("in_child('forkserver', unclosed)", 0, 120),
    "spawn": ("in_child('spawn', unclosed)", 0, 120),
}


@pytest.fixture
def own_net():
    """One relay, which refuses alice's mail to carol."""
    rules = {"alice": 'may_send_to = ["bob"]'}
    limits = {"grace": "200ms"}
    agents = ["alice", "bob", "carol"]
    with mirrornet.testing.network(agents, relays=1, limits=limits, rules=rules) as net:
        yield net


@pytest.fixture
def start(own_net, tmp_path):
    """Starts programs side by side, and returns them connected and waiting for a line."""

    def start(endings, agent):
        scripts = {}
        for name, (source, *_) in endings.items():
            path = tmp_path / f"ending-{name}.py"
            path.write_text(IDLE + PRELUDE + textwrap.indent(source, "    "))
            command = (sys.executable, path, own_net.topology, f"{agent}/{name}")
            scripts[name] = stack.enter_context(running(*command, stdin=PIPE))
        for script in scripts.values():
            assert script.stdout.readline() == "connected\n"
        return scripts

    with ExitStack() as stack:
        yield start


def let_submit(scripts):
    for script in scripts.values():
        print(file=script.stdin, flush=True)
    for script in scripts.values():
        assert script.stdout.readline() == "submitted\n"


def test_every_ending_waits_for_what_was_submitted(own_net, start):
    scripts = start(ENDINGS, "bob")
    own_net.kill("r1")
    let_submit(scripts)
    own_net.restart("r1")
    codes = {name: outcome(script)[0] for name, script in scripts.items()}
    assert codes == {name: code for name, (_, code, _) in ENDINGS.items()}
    with mirrornet.blocking.connect(own_net.topology, name="bob") as bob:
        for name in ENDINGS:
            inbox = bob.inbox(name)
            assert [inbox.recv(timeout=30).payload for _ in range(300)] == list(range(300))


def test_no_ending_is_silent_about_a_failure(start):
    scripts = start(ENDINGS, "carol")
    let_submit(scripts)
    for name, script in scripts.items():
        code, _, errors = outcome(script)
        assert (name, code) == (name, ENDINGS[name][2]), errors
        assert f"to carol/{name}, whose outcome nobody awaited, failed" in errors


def test_ctrl_c_ends_a_wait_that_has_no_limit_and_says_what_was_not_sent(own_net, start):
    wait = "print('waiting', flush=True); idle()"
    endings = {
        "in-block": (f"with connect() as agent: submit(agent); {wait}",),
        "unclosed": (f"unclosed(); {wait}",),
    }
    scripts = start(endings, "bob")
    own_net.kill("r1")
    let_submit(scripts)
    for script in scripts.values():
        assert script.stdout.readline() == "waiting\n"
        script.send_signal(signal.SIGINT)
    for script in scripts.values():
        code, _, errors = outcome(script)
        assert code == -signal.SIGINT and "300 messages to bob/" in errors


async def test_closing_raises_once_for_the_failures_that_nobody_read(own_net):
    alice = await mirrornet.connect(own_net.topology, name="alice")
    pending = [await alice.submit("carol", n) for n in range(5)]
    for one in (pending[0], pending[0], pending[4]):
        with pytest.raises(mirrornet.Refused):
            await one
    await until(lambda: all(one.done() for one in pending))
    with pytest.raises(mirrornet.Refused, match="^3 of the submitted messages failed"):
        await alice.close()
    await alice.close()


async def test_failures_that_were_read_are_neither_raised_again_nor_logged(own_net, caplog):
    async with mirrornet.connect(own_net.topology, name="alice") as alice:
        pending = [await alice.submit("carol", n) for n in range(5)]
        await asyncio.gather(*pending, return_exceptions=True)
        with pytest.raises(mirrornet.Refused):
            await alice.send("carol", "read too")
        await alice.send_each(["bob", "carol/news"], "the result is ignored")
    await until(lambda: "a send to carol/news failed" in caplog.text)
    assert "nobody awaited" not in caplog.text


async def test_a_cancelled_send_is_stored_before_its_agent_closes(own_net):
    alice = await mirrornet.connect(own_net.topology, name="alice")
    own_net.kill("r1")
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(alice.send("bob", "kept", wait="delivered", timeout=None), 0.1)
    await asyncio.gather(alice.close(), asyncio.to_thread(own_net.restart, "r1"))
    async with mirrornet.connect(own_net.topology, name="bob") as bob:
        assert (await bob.inbox().recv(timeout=30)).payload == "kept"
