"""Five relays and two agents on loopback, in a directory that is removed afterwards."""

import argparse
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

RELAYS = ["r1", "r2", "r3", "r4", "r5"]
T = len(RELAYS) // 2
# Seconds without progress after which a run has failed.
PATIENCE = 120
SEND = ["send", "--as", "alice", "--to", "bob"]
RECV = ["recv", "--as", "bob"]


class Failure(Exception):
    """A promise was broken, or the run could not go on."""


class Network:
    def __init__(self, mirror: Path, directory: Path) -> None:
        self.mirror = mirror
        self.directory = directory
        self.started: list[Popen[bytes]] = []

    def start(self, log: str, *args: str, stdin: int = DEVNULL, stdout: int = PIPE) -> Popen[bytes]:
        """Starts a command, whose standard error replaces the log of that name."""
        command = [str(self.mirror), *args]
        env = os.environ | {"MIRROR_TOPOLOGY": "topology.toml"}
        with (self.directory / f"{log}.log").open("wb") as stderr:
            process = Popen(
                command, cwd=self.directory, env=env, stdin=stdin, stdout=stdout, stderr=stderr
            )
        self.started.append(process)
        return process

    def run(self, *args: str, data: bytes = b"") -> bytes:
        """Runs a command that must succeed, and returns its output. Its log has its name."""
        process = self.start(args[0], *args, stdin=PIPE)
        output, _ = process.communicate(data, PATIENCE)
        require(process.returncode == 0, f"mirror {args[0]} exited with {process.returncode}")
        return output

    def relay(self, name: str) -> Popen[bytes]:
        return self.listen([name], "relay")

    def listen(self, names: list[str], *args: str) -> Popen[bytes]:
        """Starts a command that serves as these relays, and waits until it does."""
        process = self.start(names[0], *args, "--as", ",".join(names), stdout=DEVNULL)

        def listening() -> bool:
            require(process.poll() is None, f"{names[0]} exited instead of listening")
            return all(f"{name} is listening on" in self.log(names[0]) for name in names)

        wait_until(f"{names[0]} to listen", listening)
        return process

    def log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(errors="replace")


@contextmanager
def network(mirror: Path) -> Iterator[Network]:
    """A new topology with nothing running. A failure prints the end of every log."""
    with tempfile.TemporaryDirectory(prefix="mirror-") as directory:
        net = Network(mirror, Path(directory))
        try:
            net.run("init", "--relays", str(len(RELAYS)), "--base-port", str(free_ports()))
            yield net
        except Exception:
            for log in sorted(net.directory.glob("*.log")):
                for line in net.log(log.stem).splitlines()[-8:]:
                    print(f"{log.stem}| {line}", file=sys.stderr)
            raise
        finally:
            for process in net.started:
                kill(process)


def main(parser: argparse.ArgumentParser, run: Callable[[Path, argparse.Namespace], None]) -> None:
    """Calls `run` with the binary and the command line, and exits 1 if it fails."""
    parser.add_argument("--mirror", type=Path, help="the binary (default: build a release one)")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    try:
        run(args.mirror.resolve() if args.mirror else build(), args)
    except (Failure, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"FAILED: {error}")
    except KeyboardInterrupt:
        sys.exit("stopped")


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"waited {PATIENCE} s for {what}")
        time.sleep(0.005)


def kill(process: Popen[bytes]) -> None:
    process.kill()
    process.wait()


def build() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--bin", "mirror"]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.check_output(command, cwd=Path(__file__).resolve().parents[2])
    artifacts = (json.loads(line).get("executable") for line in output.splitlines())
    return Path(next(filter(None, artifacts)))


def free_ports() -> int:
    """The first of a port for each relay. They lie below those that the system gives to clients,
    one of which could otherwise take the port of a relay that is down."""
    for base in random.sample(range(10_000, 20_000), 100):
        with ExitStack() as sockets:
            try:
                for port in range(base, base + len(RELAYS)):
                    probe = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                    probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return base
    raise Failure("found no free UDP ports on 127.0.0.1")
