"""What the tests share: programs in processes of their own, and a way to wait."""

import asyncio
import json
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager, contextmanager, suppress
from subprocess import PIPE

import mirrornet

# Seconds to wait for what takes a moment on an idle machine.
TIMEOUT = 60

# Python handles a signal that comes just as a wait begins only when that wait ends. So a script
# that is to be signalled waits with this, for ever or until it has input.
IDLE = """
import select
def idle(*files):
    while not select.select(files, [], [], 0.05)[0]:
        pass
"""


async def until(condition):
    """Waits until `condition()` holds. pytest-timeout fails the test if it never does."""
    while not condition():
        await asyncio.sleep(0.01)


async def send_until_stored(agent, to, payload, wait):
    """Sends with a short timeout, and with longer ones if the relays are too slow for that."""
    for timeout in (0.5, 4):
        with suppress(mirrornet.NoQuorum):
            return await agent.send(to, payload, wait=wait, timeout=timeout)
    return await agent.send(to, payload, wait=wait, timeout=30)


@asynccontextmanager
async def serving(agent, box, handler, **options):
    task = asyncio.ensure_future(agent.serve(box, handler, **options))
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def python(source, *args, **options):
    """Starts a script, which has `mirrornet`, the usual modules, `idle`, and its `args`."""
    head = "import asyncio, os, sys, threading, time, mirrornet\nargs = sys.argv[1:]\n" + IDLE
    return running(
        sys.executable, "-u", "-c", head + textwrap.dedent(source), *map(str, args), **options
    )


def outcome(process):
    """The exit code, the output and the errors."""
    output, errors = process.communicate(timeout=TIMEOUT)
    return process.returncode, output, errors


def dead_letters(net, box):
    """The id, sender, attempts and reason of each that was sent to one of bob's inboxes."""
    words = ["dead", "list", "--as", "bob", "--inbox", box, "--json", "--topology", net.topology]
    listed = subprocess.check_output([*mirrornet.testing.command(), *words], timeout=TIMEOUT)
    letters = map(json.loads, listed.splitlines())
    return [(it["id"], it["from"], it["attempts"], it["reason"]) for it in letters]
