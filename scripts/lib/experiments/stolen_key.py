"""Some relays record all that they see, and afterwards every key and every disk is stolen."""

import json
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

from lib.network import Network, network, relay_names, stop
from lib.script import TIMEOUT, require

from .job import Job, Result, Row, progress
from .traffic import Collector, Feeder
from .trial import PACE, SETTINGS, Setup

# Seconds that a running relay has to erase a share, once it has the receipt.
ERASURE = 2.0


@dataclass(frozen=True)
class Case:
    # Its compromised relays are the ones that record.
    setup: Setup
    is_delivered: bool = True
    # The release that the agents and the honest relays run, if it is not the one under test.
    older: Path | None = None

    @property
    def is_secret(self) -> bool:
        return self.is_delivered and not self.older and self.setup.c <= self.setup.t

    def __str__(self) -> str:
        release = "the older release" if self.older else "this release"
        mail = "delivered" if self.is_delivered else "waiting"
        return f"{release}, k = {self.setup.k}, c = {self.setup.c}, mail {mail}"


def run(job: Job) -> Result:
    result = Result(f"Stolen key: {len(job.payloads):,} sealed messages in each run")
    for case in progress("stolen-key", list(cases(job))):
        found = steal(job, case)
        read = len({text.encode() for text in found["messages"]} & set(job.payloads))
        result.rows.append(row(case, found, read))
        result.broken += [f"{case}: {it}" for it in complaints(case, found, read, job.payloads)]
    return result


def cases(job: Job) -> Iterator[Case]:
    every = [(k, c) for k in (1, 3, 5, 7) for c in range(k + 1)]
    for k, c in [(5, 2), (5, 3)] if job.quick else every:
        yield Case(Setup.drawn(job.seed, k, c))
    yield Case(Setup(5), is_delivered=False)
    # With one of three relays down, the other two carry every round.
    one_carrier = Setup(3, compromised=("r1",), down=("r3",))
    if job.older:
        yield Case(one_carrier)
        yield Case(one_carrier, older=job.older)


def steal(job: Job, case: Case) -> dict[str, Any]:
    """Sends the payloads, copies the disks under the running relays, and reads what it can."""
    setup = case.setup
    with network(case.older or job.mirror, setup.k, protection="sealed", settings=SETTINGS) as net:
        loot = net.directory / "stolen"
        loot.mkdir()
        net.relays([r for r in relay_names(setup.k) if r not in setup.compromised + setup.down])
        if setup.c:
            net.recorders(setup.compromised, loot / "recording", job.mirror)
        send(job, net, case)
        shutil.copytree(net.directory / "state", loot / "state")
        keys = [f"--key={path}" for path in (net.directory / "keys").glob("*.key")]
        reader = net.start(
            "read", "adversary", "read", *keys, str(loot), stdout=PIPE, mirror=job.mirror
        )
        report, _ = reader.communicate(timeout=10 * TIMEOUT)
        require(reader.returncode == 0, f"the reader exited with {reader.returncode}")
        return dict(json.loads(report))


def send(job: Job, net: Network, case: Case) -> None:
    """The first half waits on the relays' disks, and the second finds the receiver running."""
    half = len(job.payloads) // 2
    feed(job, net, case, job.payloads[:half])
    if not case.is_delivered:
        feed(job, net, case, job.payloads[half:])
        return
    collector = Collector(receiver := net.receiver())
    collector.await_count(half)
    feed(job, net, case, job.payloads[half:])
    collector.await_count(len(job.payloads))
    stop(receiver)
    collector.join()
    received = [delivery.payload for delivery in collector.deliveries]
    require(received == job.payloads, "what arrived is not what was sent")
    time.sleep(ERASURE)


def feed(job: Job, net: Network, case: Case, payloads: Sequence[bytes]) -> None:
    seconds = 0.2 if job.quick else 1.0
    sender = net.sender("--format", "json", "--wait", "stored" if case.setup.down else "all")
    Feeder(sender, payloads, round(seconds / PACE), seconds)
    require(sender.wait(2 * TIMEOUT) == 0, f"send exited with {sender.returncode}")


def row(case: Case, found: dict[str, Any], read: int) -> Row:
    return {
        "release": "older" if case.older else "this",
        "k": case.setup.k,
        "c": case.setup.c,
        "f": len(case.setup.down),
        "mail": "delivered" if case.is_delivered else "waiting",
        "rounds found": found["rounds"],
        "bodies found": found["bodies"],
        "most shares": found["most_shares"],
        "keys found": found["keys"],
        "messages read": read,
    }


def complaints(case: Case, found: dict[str, Any], read: int, sent: Sequence[bytes]) -> list[str]:
    if not case.is_secret:
        return [] if read == len(sent) else [f"the reader opened only {read} of {len(sent)}"]
    c = case.setup.c
    checks = {
        f"{read} message(s) were read": read == 0,
        f"the keys of {found['keys']} round(s) were found": found["keys"] == 0,
        # More would mean that an honest relay's files still have one.
        f"{found['most_shares']} share(s) of one round were found": found["most_shares"] == c,
        "no body was recorded, so there was nothing to open": c == 0 or found["bodies"] > 0,
    }
    return [complaint for complaint, holds in checks.items() if not holds]
