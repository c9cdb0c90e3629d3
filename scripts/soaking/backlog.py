"""The memory and disk that a large backlog takes. It reads /proc, so it needs Linux."""

import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from experiments.network import Network, Process

from soaking.support import (
    PATIENCE,
    RECV,
    RELAYS,
    T,
    five_relays,
    kill,
    require,
    wait_until,
)

MIB = 1 << 20
RELAY_MEMORY = 128 * MIB
RECEIVER_MEMORY = 256 * MIB
# What docs/internals/storage.md allows empty mailboxes: the database, the reserve, the log and one batch.
EMPTY_DISK = (8 + 2 + 4 + 4) * MIB
# With only a majority running, each relay carries every body.
HOLDERS = RELAYS[: T + 1]


def run(mirror: Path, size: int, message_size: int) -> None:
    count = -(-size // message_size)
    print(f"Backlog of {count:,} messages of {message_size:,} bytes.", flush=True)
    with five_relays(mirror) as net:
        relays = net.relays(HOLDERS).values()
        fill(net, count, message_size)
        held = min(disk(net, name) for name in HOLDERS)
        print(f"  {'Disk of the emptiest relay':<44}{held / MIB:7.1f} MiB", flush=True)
        require(held >= size, "a relay does not hold the whole backlog")
        report("Relay memory, filling", max(map(peak_memory, relays)), RELAY_MEMORY)

        for relay in relays:
            kill(relay)
        relays = net.relays(HOLDERS).values()
        report("Relay memory, restarted after SIGKILL", max(map(peak_memory, relays)), RELAY_MEMORY)

        receiver = drain(net, count, message_size)
        report("Relay memory, draining", max(map(peak_memory, relays)), RELAY_MEMORY)
        report("Receiver memory, draining", peak_memory(receiver), RECEIVER_MEMORY)

        def fullest() -> int:
            return max(disk(net, name) for name in HOLDERS)

        wait_until("the disk space to come back", lambda: fullest() < EMPTY_DISK)
        # The last deletions may still be under way.
        time.sleep(1)
        report("Disk of the fullest relay, drained", fullest(), EMPTY_DISK)
    print("Passed.")


def fill(net: Network, count: int, message_size: int) -> None:
    sender = net.sender()
    assert sender.stdin
    for number in range(count):
        sender.stdin.write(line(number, message_size))
    sender.communicate(timeout=PATIENCE)
    require(sender.returncode == 0, f"the sender exited with {sender.returncode}")


def drain(net: Network, count: int, message_size: int) -> Process:
    """Checks every message, and returns the receiver while it still runs."""
    receiver = net.start("bob", *RECV, "--timeout", "30m", stdout=PIPE)
    assert receiver.stdout
    for number in range(count):
        require(receiver.stdout.readline() == line(number, message_size), f"line {number} is wrong")
    return receiver


def line(number: int, size: int) -> bytes:
    unit = hashlib.sha256(str(number).encode()).hexdigest().encode()
    return (unit * (size // len(unit) + 1))[:size] + b"\n"


def report(what: str, size: int, limit: int) -> None:
    print(f"  {what:<44}{size / MIB:7.1f} MiB of {limit // MIB}", flush=True)
    require(size < limit, f"{what}: over the limit")


def peak_memory(process: Process) -> int:
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    assert peak, "a process exited by itself"
    return int(peak[1]) * 1024


def disk(net: Network, relay: str) -> int:
    total = 0
    for file in (net.directory / "state" / relay / "mailboxes").iterdir():
        with suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total
