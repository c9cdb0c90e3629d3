"""Every attack from every number of relays, under each protection."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from . import plot, trial
from .job import Job, Result, progress
from .trial import ATTACKS, SEALED_ATTACKS, Outcome, Setup

PROTECTIONS = ["quorum", "signed", "sealed"]
# Under `quorum` a majority wins, and these two show it: one forges, and one fakes `delivered`.
DECISIVE = ["tamper", "confirm"]
# A run in which messages are blocked spends most of its time waiting for them.
AT_ONCE = 8


def run(job: Job) -> Result:
    setups = few_setups(job.seed) if job.quick else every_setup(job.seed)
    pool = ThreadPoolExecutor(1 if job.quick else AT_ONCE)
    try:
        outcomes = pool.map(lambda setup: trial.run(job, setup), setups)
        return summary(job, [next(outcomes) for _ in progress("threshold", setups)])
    finally:
        pool.shutdown(cancel_futures=True)


def every_setup(seed: int) -> list[Setup]:
    def attacks(protection: str, k: int, c: int) -> Sequence[str]:
        if c == 0:
            return ["tamper"]
        if protection == "sealed":
            return SEALED_ATTACKS
        return DECISIVE if protection == "quorum" and c > k // 2 else ATTACKS

    return [
        Setup.drawn(seed, k, c, 0, attack, protection)
        for protection in PROTECTIONS
        for k in (1, 3, 5, 7)
        for c in range(k + 1)
        for attack in attacks(protection, k, c)
    ]


def few_setups(seed: int) -> list[Setup]:
    runs = [
        *((k, c, 0, "tamper", "quorum") for k in (1, 3) for c in range(k + 1)),
        *((5, 2, 0, attack, "quorum") for attack in ATTACKS),
        (5, 2, 0, "spoil", "sealed"),
        (3, 3, 0, "confirm", "quorum"),
        *((3, 1, 0, "tamper", mode) for mode in ("signed", "sealed")),
        *((3, 3, 0, one, mode) for mode in ("signed", "sealed") for one in (*DECISIVE, "forge")),
    ]
    return [Setup.drawn(seed, *one) for one in runs]


def summary(job: Job, outcomes: Sequence[Outcome]) -> Result:
    result = Result(f"Threshold: {len(job.payloads):,} messages in each of {len(outcomes)} runs")
    result.rows = [outcome.row() for outcome in outcomes]
    result.broken = [promise for outcome in outcomes for promise in outcome.broken()]
    result.svg = plot.stack([fates(job, mode, outcomes) for mode in PROTECTIONS])
    return result


def fates(job: Job, protection: str, outcomes: Sequence[Outcome]) -> str:
    runs = [outcome for outcome in outcomes if outcome.setup.protection == protection]
    runs = [run for run in runs if not run.setup.is_defenceless or run.setup.attack == "tamper"]
    panels: dict[str, dict[str, tuple[int, int, int]]] = {}
    for k, c in sorted({(run.setup.k, run.setup.c) for run in runs}):
        alike = [run for run in runs if (run.setup.k, run.setup.c) == (k, c)]
        panels.setdefault(f"k = {k}, t = {k // 2}", {})[str(c)] = trial.shares(alike)
    title = f"{protection}: the fate of {len(job.payloads):,} messages over k relays"
    beyond = " up to t, colluding tamper beyond" if protection == "quorum" else ""
    return plot.bars(title, f"relays compromised (every attack{beyond})", panels)
