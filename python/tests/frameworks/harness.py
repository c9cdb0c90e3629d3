"""Servers and tunnels as real processes, and ways to wait for what they do."""

import asyncio
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import mirrornet.testing

# Seconds to wait for what takes a moment on an idle machine.
TIMEOUT = 90


class Program:
    def __init__(self, process, log):
        self.process = process
        self.log = log

    def output(self):
        return self.log.read_text(errors="replace")

    def expect(self, pattern):
        """Waits for output that matches."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            has_ended = self.process.poll() is not None
            if match := re.search(pattern, self.output()):
                return match
            assert not has_ended and time.monotonic() < deadline, f"no {pattern!r} in its output"
            time.sleep(0.01)

    async def says(self, pattern):
        return await asyncio.to_thread(self.expect, pattern)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running(*command):
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        program = Program(process, Path(log.name))
        try:
            yield program
        finally:
            program.kill()
            output = program.output()
            print(output)
        assert "DIALLED" not in output


def program(name, *args):
    """Runs servers/NAME.py."""
    start = f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; import offline, asyncio\n"
    start += f"from servers.{name} import main; asyncio.run(main(*sys.argv[1:]))"
    return running(sys.executable, "-u", "-c", start, *args)


@contextmanager
def served(name):
    """servers/NAME.py as bob, on five relays of which two tamper."""
    with mirrornet.testing.network(agents=("alice", "bob", "eve")) as net:
        net.compromise("r1", "r2", attack="tamper")
        with program(name, net.topology) as bob:
            bob.topology = net.topology
            bob.expect("serving")
            yield bob
            assert_both_lied(net)


@contextmanager
def tunnel(net, upstream, proxy=False):
    """From a free port of alice's to a port of bob's. It yields the listening side."""
    mirror = [*mirrornet.testing.command(), "--topology", net.topology, "tunnel"]
    serve = ["serve", "--as", "bob", "--inbox", "app", "--allow", "alice", "--upstream", upstream]
    to = ["--proxy", f"127.0.0.1:{upstream}=bob/app"] if proxy else ["--to", "bob/app"]
    listen = ["listen", "--as", "alice", "--listen", 0, *to]
    with running(*mirror, *serve), running(*mirror, *listen) as listener:
        listener.address = listener.expect(r"listening on (127\.0\.0\.1:\d+)")[1]
        listener.url = f"http://{listener.address}"
        listener.expect("connected to bob/app")
        yield listener


def assert_both_lied(net, at_least=1):
    fired = net.fired()
    assert fired["r1"] >= at_least and fired["r2"] >= at_least, fired


class Lockstep:
    """Holds a server's next event until the client has the last, so that none can be buffered."""

    def __init__(self, directory):
        self.directory = Path(directory)

    def saw(self, step):
        (self.directory / str(step)).touch()

    async def until_seen(self, step):
        async with asyncio.timeout(TIMEOUT):
            while not (self.directory / str(step)).exists():
                await asyncio.sleep(0.002)
