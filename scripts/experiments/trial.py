"""One run: some relays compromised, some down, every payload sent, and the bytes compared."""

import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .job import Failure, Job, Row
from .network import PATIENCE, Process, fired, network, relay_names, stop
from .traffic import Collector, Delivery, Feeder

ATTACKS = [
    *["tamper", "split", "drop", "delay", "withhold", "stall", "replay", "reorder"],
    *["forge", "stuff", "lie", "flood", "garble", "adaptive", "respell"],
]
# Each hostile act of these is one false vote on one real round.
ONE_LIE_A_ROUND = {"tamper", "split", "respell"}
ALWAYS_CONFLICTING = ONE_LIE_A_ROUND | {"forge", "stuff"}
# Seconds between bursts of payloads. Each burst makes a round or more, with carriers of its own.
PACE = 0.012
# Seconds that the receiver runs on after the last message, for late votes and replays to reach it.
LINGER = 0.3


@dataclass(frozen=True)
class Setup:
    k: int
    compromised: tuple[str, ...] = ()
    down: tuple[str, ...] = ()
    attack: str = "tamper"

    @staticmethod
    def drawn(seed: int, k: int, c: int, f: int = 0, attack: str = "tamper") -> "Setup":
        """With the c compromised relays and the f that are down drawn at random."""
        names = random.Random(f"{seed} {k} {c} {f} {attack}").sample(relay_names(k), c + f)
        return Setup(k, tuple(sorted(names[:c])), tuple(sorted(names[c:])), attack)

    @property
    def t(self) -> int:
        return self.k // 2

    @property
    def c(self) -> int:
        return len(self.compromised)

    @property
    def within_budget(self) -> bool:
        return self.c + len(self.down) <= self.t

    def __str__(self) -> str:
        attack = f"{self.attack} at {','.join(self.compromised)}" if self.c else "no attack"
        return f"k = {self.k}, {attack}" + (f", {','.join(self.down)} down" if self.down else "")


@dataclass(frozen=True)
class Outcome:
    setup: Setup
    sent: Sequence[bytes]
    deliveries: list[Delivery]
    send_status: int
    # Hostile acts by the adversary's count, and rounds of dissent by the receiver's.
    fired: dict[str, int]
    named: dict[str, int]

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
    def rounds(self) -> int:
        return len({delivery.digest for delivery in self.deliveries})

    def row(self) -> Row:
        setup = self.setup
        return {
            "k": setup.k,
            "c": setup.c,
            "f": len(setup.down),
            "attack": setup.attack if setup.c else "none",
            "intact": self.intact,
            "forged": self.forged,
            "lost": self.lost,
            "rounds": self.rounds,
            "send exit": self.send_status,
            "fired": " ".join(f"{name}:{n}" for name, n in sorted(self.fired.items())),
            "named": " ".join(f"{name}:{n}" for name, n in sorted(self.named.items())),
        }

    def broken(self) -> list[str]:
        """Each way in which this run differs from what is promised of its setup."""
        setup, sent, liars = self.setup, len(self.sent), set(self.setup.compromised)
        checks = {}
        if setup.c <= setup.t:
            blamed = set(self.named).union(*(delivery.dissented for delivery in self.deliveries))
            checks[f"{self.forged} forged message(s) were delivered"] = self.forged == 0
            checks["a message was delivered twice"] = len(set(self.received)) == len(self.received)
            checks[f"honest relays were named: {sorted(blamed - liars)}"] = blamed <= liars
        elif setup.attack == "tamper":
            checks[f"a majority forged only {self.forged} of {sent}"] = self.forged == sent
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
    # Where nothing can arrive, a long wait would show no more than a short one.
    can_arrive = setup.within_budget or setup.c > setup.t
    patience, flowing = PATIENCE if can_arrive else 2, threading.Event()
    with network(job.mirror, setup.k) as net:
        net.relays([r for r in relay_names(setup.k) if r not in setup.compromised + setup.down])
        adversary = net.adversary(setup.compromised, setup.attack, job.seed) if setup.c else None
        sender = net.sender("--format", "json", "--timeout", f"{patience}s")
        Feeder(
            sender, job.payloads, round(seconds / PACE), seconds, flowing if can_arrive else None
        )
        time.sleep(min(seconds / 3, 0.3))
        collector = Collector(receiver := net.receiver())

        arrived, progress_at = 0, time.monotonic()
        while arrived < len(job.payloads) and time.monotonic() < progress_at + patience:
            if receiver.poll() is not None:
                raise Failure(f"{setup}: the receiver exited with {receiver.returncode}")
            if len(collector.deliveries) > arrived:
                arrived, progress_at = len(collector.deliveries), time.monotonic()
                flowing.set()
            watch(receiver)
            time.sleep(0.01)
        flowing.set()
        linger_until = time.monotonic() + LINGER
        status = sender.wait(2 * PATIENCE)
        time.sleep(max(0, linger_until - time.monotonic()))
        watch(receiver)
        stop(receiver)
        collector.join()

        named: Counter[str] = Counter()
        for name, rounds in re.findall(r"(\S+) dissented on ([\d,]+) round", net.log("bob")):
            named[name] = max(named[name], int(rounds.replace(",", "")))
        acts = fired(adversary) if adversary else {}
        return Outcome(setup, job.payloads, collector.deliveries, status, acts, dict(named))


def shares(outcomes: Sequence[Outcome]) -> tuple[int, int, int]:
    """How many messages of these runs were intact, forged and lost."""
    intact, forged = sum(o.intact for o in outcomes), sum(o.forged for o in outcomes)
    return intact, forged, sum(o.lost for o in outcomes)
