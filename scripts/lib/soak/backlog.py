"""The memory and disk that a large backlog takes."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from lib.network import RECV, RELAYS, Network, Process, T, kill, network, peak_memory
from lib.script import TIMEOUT, require, wait_until

MIB = 1 << 20
RELAY_MEMORY = 128 * MIB
RECEIVER_MEMORY = 256 * MIB
# The database, the reserve, the log and one batch: see docs/internals/storage.md.
EMPTY_DISK = (8 + 2 + 4 + 4) * MIB
# With only a majority running, each relay carries every body.
HOLDERS = RELAYS[: T + 1]


def run(mirror: Path, size: int, message_size: int) -> None:
    count = -(-size // message_size)
    print(f"Backlog of {count:,} messages of {message_size:,} bytes.", flush=True)
    with network(mirror) as net:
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
    sender.communicate(timeout=TIMEOUT)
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


def disk(net: Network, relay: str) -> int:
    total = 0
    for file in (net.directory / "state" / relay / "mailboxes").iterdir():
        with suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total
