"""Holds what `mirror status` says against what has been done to the network."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from lib.script import Failure

from .machines import Machine

# Seconds for a change to show, such as a revision that has to spread.
SETTLING = 30


@dataclass(frozen=True)
class Expected:
    # The voting relays that are not healthy, with their states.
    faulty: Mapping[str, str] = field(default_factory=dict)
    revision: int = 1
    via: str = "quic"
    route_set: tuple[str, ...] = ("r1", "r2", "r3", "r4", "r5")


def confirm(machine: Machine, agent: str, expected: Expected) -> None:
    deadline = time.monotonic() + SETTLING
    while (said := ask(machine, agent)) != (wanted := as_report(expected)):
        if time.monotonic() > deadline:
            raise Failure(f"on {machine.name}, status says\n  {said}\nand not\n  {wanted}")


def as_report(expected: Expected) -> dict[str, object]:
    spare = len(expected.route_set) // 2 - len(expected.faulty)
    causes = ["udp_blocked"] if expected.via == "tcp" else []
    healthy = ("healthy", expected.via, expected.revision, causes)
    relays = {name: expected.faulty.get(name, healthy) for name in expected.route_set}
    return {"exit": 0 if spare >= 0 else 3, "spare": spare if spare >= 0 else None, **relays}


def ask(machine: Machine, agent: str) -> dict[str, object]:
    # Speed is not what is tested, so no relay is to count as slow.
    status, output = machine.outcome(f"mirror status --as {agent} --json --slow 1m")
    report = json.loads(output)
    said = {"exit": status, "spare": report["faults_left"]}
    for relay in report["relays"]:
        if relay["role"] == "voting":
            causes = [finding["cause"] for finding in relay["findings"]]
            facts = (relay["state"], relay["via"], relay["revision"], causes)
            said[relay["name"]] = facts if relay["state"] == "healthy" else relay["state"]
    return said
