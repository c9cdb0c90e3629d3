"""What the long runs share, on top of the experiments' throwaway network."""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from subprocess import PIPE

from experiments.job import Failure, build
from experiments.network import Network, Process, network, relay_names

RELAYS = relay_names(5)
T = len(RELAYS) // 2
# Seconds without progress after which a run has failed.
PATIENCE = 120
SEND = ["send", "--as", "alice", "--to", "bob"]
RECV = ["recv", "--as", "bob"]


def five_relays(mirror: Path, protection: str = "quorum") -> AbstractContextManager[Network]:
    """A topology with the default limits, and nothing running yet."""
    return network(mirror, len(RELAYS), settings="", protection=protection)


def output(net: Network, *args: str, data: bytes = b"") -> bytes:
    """Runs a command that must succeed. Its log has the command's name."""
    process = net.start(args[0], *args, stdin=PIPE, stdout=PIPE)
    written, _ = process.communicate(data, PATIENCE)
    require(process.returncode == 0, f"mirror {args[0]} exited with {process.returncode}")
    return written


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


def wait_until(what: str, condition: Callable[[], bool], pause: float = 0.005) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"waited {PATIENCE} s for {what}")
        time.sleep(pause)


def kill(process: Process) -> None:
    process.kill()
    process.wait()
