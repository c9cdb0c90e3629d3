"""What every command does: its options, its failures and its waits."""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
# Seconds that anything may take before the run has failed.
TIMEOUT = 120


class Failure(Exception):
    """A check did not hold, or could not be carried out."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def wait_until(what: str, condition: Callable[[], bool], pause: float = 0.005) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        require(time.monotonic() < deadline, f"waited {TIMEOUT} s for {what}")
        time.sleep(pause)


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the option `--mirror`, whose value is for `mirror_binary`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--mirror", type=Path, metavar="PATH", help="the binary (default: build a release one)"
    )
    return parser


def mirror_binary(parser: argparse.ArgumentParser, given: Path | None) -> Path:
    """The binary that was given, or else a release one, which this builds."""
    if given:
        if not given.is_file():
            parser.error(f"there is no binary at {given}")
        return given.resolve()
    command = ["cargo", "build", "--release", "--locked", "--bin", "mirror"]
    command.append("--message-format=json-render-diagnostics")
    lines = subprocess.check_output(command, cwd=ROOT).splitlines()
    return Path(next(filter(None, (json.loads(line).get("executable") for line in lines))))


def run_script(main: Callable[[], int | None]) -> NoReturn:
    """Exits with what `main` returns, or with 1 and the reason if it fails or is stopped."""
    # As exceptions, these signals unwind through the code that stops each process.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit("stopped"))
    try:
        sys.exit(main())
    except (Failure, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"FAILED: {error}")
