"""Compromised relays and crashed ones draw on one budget: c + f <= t."""

from . import plot, trial
from .job import Job, Result, progress
from .trial import Setup

K = 5


def run(job: Job) -> Result:
    mixes = [(c, f) for f in range(K + 1) for c in range(K + 1 - f)]
    if job.quick:
        mixes = [(1, 1), (2, 1), (0, 2), (3, 2), (0, 3)]
    setups = [Setup.drawn(job.seed, K, c, f) for c, f in mixes]
    outcomes = [trial.run(job, setup) for setup in progress("budget", setups)]

    result = Result(f"Budget: {len(job.payloads):,} messages, c relays tampering and f down")
    result.rows = [outcome.row() for outcome in outcomes]
    result.broken = [promise for outcome in outcomes for promise in outcome.broken()]
    panels: dict[str, dict[str, tuple[int, int, int]]] = {}
    for (c, f), outcome in zip(mixes, outcomes, strict=True):
        panels.setdefault(f"{f} down", {})[str(c)] = trial.shares([outcome])
    title = f"The fate of {len(job.payloads):,} messages over {K} relays, some of them down"
    result.svg = plot.bars(title, "relays that collude to tamper", panels)
    return result
