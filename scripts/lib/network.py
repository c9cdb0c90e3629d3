"""A throwaway network: fresh keys, a directory and processes, none of which outlives it.

`mirrornet.testing` cannot serve here, since these commands measure a `mirror` binary of their
user's choice, some of them in network namespaces, and most without the Python package.
"""

import json
import os
import re
import signal
import socket
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from ipaddress import IPv4Address
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from .script import TIMEOUT, Failure, require, wait_until

Process = Popen[bytes]
# The words to put before the command that runs as a relay or an agent, given its name.
Prefix = Callable[[str], Sequence[str]]

SEND = ["send", "--as", "alice", "--to", "bob"]
RECV = ["recv", "--as", "bob"]
# The relays of a network of the default size, and how many of them may fail.
RELAYS = ["r1", "r2", "r3", "r4", "r5"]
T = len(RELAYS) // 2


class Network:
    """Relays `r1` to `rK`, and the agents `alice` and `bob`. `network` makes one."""

    def __init__(self, mirror: Path, directory: Path, prefix: Prefix, cleanup: ExitStack) -> None:
        self.directory = directory
        self.topology = directory / "topology.toml"
        self._mirror = mirror
        self._prefix = prefix
        self._cleanup = cleanup
        self._started: list[Process] = []

    def start(
        self,
        name: str,
        *args: str,
        stdin: int = DEVNULL,
        stdout: int = DEVNULL,
        mirror: Path | None = None,
    ) -> Process:
        """Starts `mirror ARGS`, with its standard error in the log called `name`."""
        command = [*self._prefix(name), str(mirror or self._mirror), *args]
        env = os.environ | {"MIRROR_TOPOLOGY": str(self.topology)}
        with (self.directory / f"{name}.log").open("wb") as log:
            self._started.append(Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=log))
        return self._started[-1]

    def output(self, *args: str, data: bytes = b"") -> bytes:
        """Runs a command that must succeed. Its log has the command's name."""
        process = self.start(args[0], *args, stdin=PIPE, stdout=PIPE)
        written, _ = process.communicate(data, TIMEOUT)
        require(process.returncode == 0, f"mirror {args[0]} exited with {process.returncode}")
        return written

    def relays(self, names: Sequence[str], mirror: Path | None = None) -> dict[str, Process]:
        """Starts honest relays, and waits until they listen."""
        relays = {name: self.start(name, "relay", "--as", name, mirror=mirror) for name in names}
        for name, process in relays.items():
            self._await_listening(process, [name])
        return relays

    def adversary(self, names: Sequence[str], attack: str, seed: int, *flags: str) -> Process:
        """Starts colluding relays, and waits until they listen."""
        args = ["--as", ",".join(names), "--attack", attack, "--seed", str(seed), *flags]
        process = self.start(names[0], "adversary", *args, stdout=PIPE)
        self._await_listening(process, names)
        return process

    def recorders(self, names: Sequence[str], recording: Path, mirror: Path) -> None:
        """Starts relays that tell no lie, and write all that they are sent to a file."""
        args = ["--as", ",".join(names), "--record", str(recording)]
        self._await_listening(self.start(names[0], "adversary", *args, mirror=mirror), names)

    def sender(self, *args: str, stdout: int = DEVNULL) -> Process:
        """Starts alice, who sends bob each line of her standard input."""
        return self.start("alice", *SEND, "--lines", *args, stdin=PIPE, stdout=stdout)

    def receiver(self, *args: str) -> Process:
        """Starts bob, who writes a line of JSON for each message."""
        return self.start("bob", *RECV, "--output", "json", *args, stdout=PIPE)

    def log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(encoding="utf-8", errors="replace")

    def add_to_entry(self, name: str, lines: str) -> None:
        """Adds lines to the topology's entry for an agent or a relay."""
        first_line = f'name = "{name}"\n'
        text = self.topology.read_text(encoding="utf-8")
        self.topology.write_text(text.replace(first_line, f"{first_line}{lines}\n"), "utf-8")

    def reserve_address(self) -> str:
        """A loopback address that stays free for as long as the network lasts."""
        return reserve_address(self._cleanup)

    def kill_all(self) -> None:
        for process in self._started:
            kill(process)

    def _await_listening(self, process: Process, names: Sequence[str]) -> None:
        def all_listen() -> bool:
            require(process.poll() is None, f"{', '.join(names)} did not start")
            return all(f"{name} is listening on" in self.log(names[0]) for name in names)

        wait_until(f"{', '.join(names)} to listen", all_listen)


@contextmanager
def network(
    mirror: Path,
    k: int = len(RELAYS),
    *,
    protection: str = "quorum",
    settings: str = "",
    addresses: Mapping[str, str] | None = None,
    prefix: Prefix = lambda _: (),
) -> Iterator[Network]:
    """A topology with nothing running yet, on loopback unless it is given `addresses`.

    `settings` is TOML for its other tables. A failure prints the end of every log.
    """
    with ExitStack() as cleanup:
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mirror-"))
        addresses = addresses or {name: reserve_address(cleanup) for name in relay_names(k)}
        net = Network(
            mirror, Path(directory), lambda name: () if name == "init" else prefix(name), cleanup
        )
        cleanup.callback(net.kill_all)
        try:
            net.output("init", directory, "--relays", str(k))
            rewrite(net.topology, addresses, f'protection = "{protection}"\n{settings}')
            yield net
        except Exception:
            for log in sorted(net.directory.glob("*.log")):
                for line in net.log(log.stem).splitlines()[-6:]:
                    print(f"{log.stem}| {line}", file=sys.stderr)
            raise


def relay_names(k: int) -> list[str]:
    return [f"r{n}" for n in range(1, k + 1)]


def stop(process: Process) -> None:
    """Asks a process to finish, and waits until it has."""
    process.terminate()
    try:
        process.wait(TIMEOUT)
    except TimeoutExpired as error:
        raise Failure(f"a process ignored SIGTERM: {process.args!r}") from error


def kill(process: Process) -> None:
    process.kill()
    process.wait()


def fired(adversary: Process) -> dict[str, int]:
    """Stops an adversary, and returns how many hostile acts each of its relays carried out."""
    stop(adversary)
    if adversary.returncode != 0 or adversary.stdout is None:
        raise Failure(f"the adversary exited with {adversary.returncode}")
    with adversary.stdout as report:
        return dict(json.load(report)["fired"])


def fired_so_far(adversary: Process) -> tuple[dict[str, int], int]:
    """The hostile acts of a running adversary's relays, and how many frames they have queued."""
    adversary.send_signal(signal.SIGUSR1)
    assert adversary.stdout
    line = adversary.stdout.readline()
    require(bool(line), "the adversary exited by itself")
    report = json.loads(line)
    return report["fired"], report["queued"]


def read_metric(address: str, name: str, label: str) -> Counter[str]:
    """A metric of the process that has `--metrics ADDRESS`, summed for each value of a label."""
    with closing(HTTPConnection(address, timeout=TIMEOUT)) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    sums: Counter[str] = Counter()
    for key, count in re.findall(rf'^{name}{{.*?\b{label}="(.*?)".*}} (\d+)$', page, re.MULTILINE):
        sums[key] += int(count)
    return sums


def peak_memory(process: Process) -> int:
    """The most bytes that a running process has had resident."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    if not peak:
        raise Failure(f"a process exited by itself: {process.args!r}")
    return int(peak[1]) * 1024


def rewrite(path: Path, addresses: Mapping[str, str], settings: str) -> None:
    """Keeps the names and keys that `mirror init` chose, and replaces the rest."""
    made = tomllib.loads(path.read_text(encoding="utf-8"))
    text = f'version = 1\nnetwork = "experiment"\n\n{settings}'
    for table in ("relay", "agent"):
        for entry in made[table]:
            text += f'\n[[{table}]]\nname = "{entry["name"]}"\nkey = "{entry["key"]}"\n'
            if table == "relay":
                text += f'address = "{addresses[entry["name"]]}"\n'
    path.write_text(text, encoding="utf-8")


def reserve_address(cleanup: ExitStack) -> str:
    """An address that stays free until `cleanup`, as tests/harness/src/address.rs explains."""
    for _ in range(1000):
        with ExitStack() as bound, suppress(OSError):
            udp = bound.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            udp.bind(("127.0.0.1", 0))
            bound.enter_context(socket.socket()).bind(udp.getsockname())
            cleanup.push(bound.pop_all())
            return f"{IPv4Address('127.64.0.0') + os.getpid()}:{udp.getsockname()[1]}"
    raise Failure("no port of 127.0.0.1 is free for both UDP and TCP")
