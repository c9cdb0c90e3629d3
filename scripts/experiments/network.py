"""A throwaway network: fresh keys, a directory and processes, none of which outlives it."""

import itertools
import json
import os
import random
import socket
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from .job import Failure

# Seconds to wait for something that takes milliseconds on an idle machine.
PATIENCE = 30
# The experiments choose what is compromised, so the topology itself promises nothing.
SETTINGS = '[tolerate]\ngroups = 0\n\n[limits]\ngrace = "200ms"\n'
# Handed out in turn, so that networks which start together are not given the same one.
PORTS = itertools.cycle(random.sample(range(20_000, 30_000), 10_000))

Process = Popen[bytes]
# The words to put before the command that runs as a relay or an agent, given its name.
Prefix = Callable[[str], Sequence[str]]


class Network:
    """Relays `r1` to `rK`, and the agents `alice` and `bob`."""

    def __init__(self, mirror: Path, directory: Path, prefix: Prefix) -> None:
        self.mirror = mirror
        self.directory = directory
        self.prefix = prefix
        self.started: list[Process] = []

    def start(self, name: str, *args: str, stdin: int = DEVNULL, stdout: int = DEVNULL) -> Process:
        """Starts `mirror ARGS`, with its standard error in the log called `name`."""
        command = [*self.prefix(name), str(self.mirror), *args]
        env = os.environ | {"MIRROR_TOPOLOGY": str(self.directory / "topology.toml")}
        with (self.directory / f"{name}.log").open("wb") as log:
            self.started.append(Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=log))
        return self.started[-1]

    def relays(self, names: Sequence[str]) -> dict[str, Process]:
        """Starts honest relays, and waits until they listen."""
        relays = {name: self.start(name, "relay", "--as", name) for name in names}
        for name, process in relays.items():
            self.await_listening(process, [name])
        return relays

    def adversary(self, names: Sequence[str], attack: str, seed: int, *flags: str) -> Process:
        """Starts colluding relays, and waits until they listen."""
        args = ["--as", ",".join(names), "--attack", attack, "--seed", str(seed), *flags]
        process = self.start(names[0], "adversary", *args, stdout=PIPE)
        self.await_listening(process, names)
        return process

    def sender(self, *args: str, stdout: int = DEVNULL) -> Process:
        """Starts alice, who sends bob each line of her standard input."""
        words = ["send", "--as", "alice", "--to", "bob", "--lines", *args]
        return self.start("alice", *words, stdin=PIPE, stdout=stdout)

    def receiver(self, *args: str) -> Process:
        """Starts bob, who writes a line of JSON for each message."""
        return self.start("bob", "recv", "--as", "bob", "--output", "json", *args, stdout=PIPE)

    def log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(encoding="utf-8", errors="replace")

    def await_listening(self, process: Process, names: Sequence[str]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not all(f"{name} is listening on" in self.log(names[0]) for name in names):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{', '.join(names)} did not start")
            time.sleep(0.005)


@contextmanager
def network(
    mirror: Path,
    k: int,
    addresses: Mapping[str, str] | None = None,
    settings: str = SETTINGS,
    prefix: Prefix = lambda _: (),
    protection: str = "quorum",
) -> Iterator[Network]:
    """A topology with nothing running yet, on free loopback ports unless given `addresses`.

    `settings` is TOML for its other tables. The experiments are about the vote, so nothing else
    protects a message unless they ask. A failure prints the end of every log.
    """
    with tempfile.TemporaryDirectory(prefix="mirror-attack-") as directory:
        net = Network(mirror, Path(directory), lambda name: () if name == "init" else prefix(name))
        try:
            if net.start("init", "init", directory, "--relays", str(k)).wait(PATIENCE) != 0:
                raise Failure("mirror init failed")
            settings = f'protection = "{protection}"\n{settings}'
            rewrite(net.directory / "topology.toml", addresses or free_addresses(k), settings)
            yield net
        except Exception:
            for log in sorted(net.directory.glob("*.log")):
                for line in net.log(log.stem).splitlines()[-6:]:
                    print(f"{log.stem}| {line}", file=sys.stderr)
            raise
        finally:
            for process in net.started:
                process.kill()
            for process in net.started:
                process.wait()


def relay_names(k: int) -> list[str]:
    return [f"r{n}" for n in range(1, k + 1)]


def stop(process: Process) -> None:
    """Asks a process to finish, and waits until it has."""
    process.terminate()
    try:
        process.wait(PATIENCE)
    except TimeoutExpired as error:
        raise Failure(f"a process ignored SIGTERM: {process.args!r}") from error


def fired(adversary: Process) -> dict[str, int]:
    """Stops an adversary, and returns how many hostile acts each of its relays carried out."""
    stop(adversary)
    if adversary.returncode != 0 or adversary.stdout is None:
        raise Failure(f"the adversary exited with {adversary.returncode}")
    with adversary.stdout as report:
        return dict(json.load(report)["fired"])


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


def free_addresses(k: int) -> dict[str, str]:
    """Ports below those that the system gives to clients, one of which could take a relay's."""
    ports: list[int] = []
    with ExitStack() as probes:
        for port in itertools.islice(PORTS, 200):
            probe = probes.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            ports.append(port)
            if len(ports) == k:
                return {n: f"127.0.0.1:{p}" for n, p in zip(relay_names(k), ports, strict=True)}
    raise Failure("found no free UDP ports on 127.0.0.1")
