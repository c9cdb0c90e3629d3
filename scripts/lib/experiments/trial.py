"""One run: some relays compromised, some down, every payload sent, and the bytes compared."""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lib.network import (
    Network,
    Process,
    fired,
    fired_so_far,
    network,
    read_metric,
    relay_names,
    stop,
)
from lib.script import TIMEOUT, Failure

from .job import Job, Row
from .traffic import Collector, Delivery, Feeder

ATTACKS = [
    *["tamper", "split", "drop", "delay", "withhold", "stall", "replay", "reorder"],
    *["forge", "stuff", "lie", "flood", "garble", "adaptive", "respell", "confirm"],
]
# Only a sealed round has shares to spoil.
SEALED_ATTACKS = [*ATTACKS, "spoil"]
# Each hostile act of these is one false vote on one real round.
ONE_LIE_A_ROUND = {"tamper", "split", "respell", "spoil"}
ALWAYS_CONFLICTING = ONE_LIE_A_ROUND | {"forge", "stuff"}
# With a majority, every colluder backs one forged round in these.
JOINT_FORGERIES = {"tamper", "respell", "forge", "stuff"}
# Seconds between bursts of payloads. Each burst makes a round or more, with carriers of its own.
PACE = 0.012
# The experiments choose what is compromised, so the topology itself promises nothing.
SETTINGS = '[tolerate]\ngroups = 0\n\n[limits]\ngrace = "200ms"\n'


@dataclass(frozen=True)
class Setup:
    k: int
    compromised: tuple[str, ...] = ()
    down: tuple[str, ...] = ()
    attack: str = "tamper"
    protection: str = "quorum"

    @staticmethod
    def drawn(
        seed: int, k: int, c: int, f: int = 0, attack: str = "tamper", protection: str = "quorum"
    ) -> "Setup":
        """With the c compromised relays and the f that are down drawn at random."""
        names = random.Random(f"{seed} {k} {c} {f} {attack}").sample(relay_names(k), c + f)
        return Setup(k, tuple(sorted(names[:c])), tuple(sorted(names[c:])), attack, protection)

    @property
    def t(self) -> int:
        return self.k // 2

    @property
    def c(self) -> int:
        return len(self.compromised)

    @property
    def within_budget(self) -> bool:
        return self.c + len(self.down) <= self.t

    @property
    def is_defenceless(self) -> bool:
        return self.c > self.t and self.protection == "quorum"

    @property
    def must_report_forgery(self) -> bool:
        return self.c > self.t and not self.is_defenceless and self.attack in JOINT_FORGERIES

    def __str__(self) -> str:
        attack = f"{self.attack} at {','.join(self.compromised)}" if self.c else "no attack"
        down = f", {','.join(self.down)} down" if self.down else ""
        return f"{self.protection}, k = {self.k}, {attack}{down}"


@dataclass(frozen=True)
class Outcome:
    setup: Setup
    sent: Sequence[bytes]
    deliveries: list[Delivery]
    send_status: int
    # Hostile acts by the adversary's count, and rounds of dissent by the receiver's.
    fired: dict[str, int]
    named: dict[str, int]
    # The relays that the receiver says backed a forgery.
    forgers: set[str]
    # The messages that the sender reported as delivered.
    confirmed: list[bytes]

    @property
    def received(self) -> list[bytes]:
        return [delivery.payload for delivery in self.deliveries]

    @property
    def intact(self) -> int:
        return len(set(self.sent) & set(self.received))

    @property
    def forged(self) -> int:
        sent = set(self.sent)
        return sum(payload not in sent for payload in self.received)

    @property
    def lost(self) -> int:
        return max(0, len(self.sent) - self.intact - self.forged)

    @property
    def falsely_confirmed(self) -> int:
        return len(set(self.confirmed) - set(self.received))

    @property
    def rounds(self) -> int:
        return len({delivery.digest for delivery in self.deliveries})

    def row(self) -> Row:
        setup = self.setup
        return {
            "protection": setup.protection,
            "k": setup.k,
            "c": setup.c,
            "f": len(setup.down),
            "attack": setup.attack if setup.c else "none",
            "intact": self.intact,
            "forged": self.forged,
            "lost": self.lost,
            "false delivered": self.falsely_confirmed,
            "rounds": self.rounds,
            "send exit": self.send_status,
            "fired": " ".join(f"{name}:{n}" for name, n in sorted(self.fired.items())),
            "named": " ".join(f"{name}:{n}" for name, n in sorted(self.named.items())),
            "forgers": " ".join(sorted(self.forgers)),
        }

    def broken(self) -> list[str]:
        """Each way in which this run differs from what is promised of its setup."""
        setup = self.setup
        sent = len(self.sent)
        liars = set(self.setup.compromised)
        checks = {}
        if not setup.is_defenceless:
            blamed = self.forgers.union(self.named, *(one.dissented for one in self.deliveries))
            checks[f"{self.falsely_confirmed} false `delivered`"] = self.falsely_confirmed == 0
            checks[f"{self.forged} forged message(s) were delivered"] = self.forged == 0
            checks["a message was delivered twice"] = len(set(self.received)) == len(self.received)
            checks[f"honest relays were named: {sorted(blamed - liars)}"] = blamed <= liars
        elif setup.attack == "tamper":
            checks[f"a majority forged only {self.forged} of {sent}"] = self.forged == sent
        elif setup.attack == "confirm":
            faked = self.falsely_confirmed
            checks[f"a majority faked `delivered` for only {faked} of {sent}"] = faked == sent
        if setup.must_report_forgery:
            checks[f"only {sorted(self.forgers)} were named as forgers"] = self.forgers >= liars
        if setup.within_budget:
            checks[f"only {self.intact} of {sent} arrived intact"] = self.intact == sent
            in_order = self.intact < sent or self.received == list(self.sent)
            checks["what arrived is not what was sent, in order"] = in_order
            checks[f"send exited with {self.send_status}"] = self.send_status == 0
            if setup.attack in ALWAYS_CONFLICTING:
                unnamed = sorted(liars - set(self.named))
                checks[f"liars were not named: {unnamed}"] = not unnamed
            if setup.attack in ONE_LIE_A_ROUND:
                counts = f"false votes {self.fired} were recorded as {self.named}"
                checks[counts] = self.fired == self.named
        if len(setup.down) > setup.t:
            checks[f"send exited with {self.send_status}, not 3"] = self.send_status == 3
        else:
            idle = sorted(name for name in liars if not self.fired.get(name))
            checks[f"the attack never fired at {idle}"] = not idle
        return [f"{setup}: {complaint}" for complaint, holds in checks.items() if not holds]


def run(
    job: Job,
    setup: Setup,
    seconds: float | None = None,
    watch: Callable[[Process], None] = lambda _: None,
) -> Outcome:
    """Sends the job's payloads over `seconds`, calling `watch` on the receiver as it runs.

    The receiver starts partway through, so that early bodies are fetched from the relays' disks
    and later ones are forwarded from memory.
    """
    seconds = seconds or (0.4 if job.quick else 0.8)
    # Where nothing need arrive, a long wait would show no more than a short one.
    must_arrive = setup.within_budget or (setup.is_defenceless and setup.attack == "tamper")
    timeout = TIMEOUT if must_arrive or setup.is_defenceless else 2
    flowing = threading.Event()
    with network(job.mirror, setup.k, protection=setup.protection, settings=SETTINGS) as net:
        net.relays([r for r in relay_names(setup.k) if r not in setup.compromised + setup.down])
        adversary = net.adversary(setup.compromised, setup.attack, job.seed) if setup.c else None
        # A majority can fake `stored` in any mode, so against one the sender asks for more.
        wait = "delivered" if setup.c > setup.t else "stored"
        flags = ["--format", "json", "--json", "--wait", wait, "--timeout", f"{timeout}s"]
        with (reports := net.directory / "sent.jsonl").open("wb") as file:
            sender = net.sender(*flags, stdout=file.fileno())
        Feeder(
            sender, job.payloads, round(seconds / PACE), seconds, flowing if must_arrive else None
        )
        time.sleep(min(seconds / 3, 0.3))
        metrics = net.reserve_address()
        collector = Collector(receiver := net.receiver("--metrics", metrics))

        arrived = 0
        progress_at = time.monotonic()
        while arrived < len(job.payloads) and time.monotonic() < progress_at + timeout:
            if receiver.poll() is not None:
                raise Failure(f"{setup}: the receiver exited with {receiver.returncode}")
            if setup.c > setup.t and sender.poll() == 0:
                break
            if len(collector.deliveries) > arrived:
                arrived = len(collector.deliveries)
                progress_at = time.monotonic()
                flowing.set()
            watch(receiver)
            time.sleep(0.01)
        while setup.must_report_forgery and time.monotonic() < progress_at + TIMEOUT:
            if forgers(net) >= set(setup.compromised):
                break
            time.sleep(0.01)
        flowing.set()
        status = sender.wait(2 * TIMEOUT)
        # If the attack is never over, the outcome's checks say what is missing.
        deadline = time.monotonic() + TIMEOUT
        while adversary and time.monotonic() < deadline and not is_over(setup, adversary, metrics):
            time.sleep(0.01)
        watch(receiver)
        stop(receiver)
        collector.join()

        named: Counter[str] = Counter()
        for name, rounds in re.findall(r"(\S+) dissented on ([\d,]+) round", net.log("bob")):
            named[name] = max(named[name], int(rounds.replace(",", "")))
        acts = fired(adversary) if adversary else {}
        # The sender reports its messages in order, up to the first that fails.
        sent = zip(job.payloads, map(json.loads, reports.read_bytes().splitlines()), strict=False)
        confirmed = [payload for payload, report in sent if report["delivered"]]
        evidence = (acts, dict(named), forgers(net), confirmed)
        return Outcome(setup, job.payloads, collector.deliveries, status, *evidence)


def is_over(setup: Setup, adversary: Process, metrics: str) -> bool:
    """Whether the liars have sent their late votes and replays, and the receiver has named them."""
    acts, queued = fired_so_far(adversary)
    if queued and setup.attack != "flood":
        return False
    if len(setup.down) <= setup.t and not all(acts.values()):
        return False
    if not (setup.within_budget and setup.attack in ALWAYS_CONFLICTING):
        return True
    named = read_metric(metrics, "mirror_agent_dissent_total", "relay")
    if setup.attack in ONE_LIE_A_ROUND:
        return all(named[name] >= count for name, count in acts.items())
    return all(named[name] for name in acts)


def forgers(net: Network) -> set[str]:
    lists = re.findall(r"a majority of relays \((.*?)\) backed", net.log("bob"))
    return {name for names in lists for name in names.split(", ")}


def shares(outcomes: Sequence[Outcome]) -> tuple[int, int, int]:
    """How many messages of these runs were intact, forged and lost."""
    intact = sum(o.intact for o in outcomes)
    forged = sum(o.forged for o in outcomes)
    return intact, forged, sum(o.lost for o in outcomes)
