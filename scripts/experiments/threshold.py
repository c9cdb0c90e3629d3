"""Every attack from every minority, and colluding `tamper` from every majority."""

from . import plot, trial
from .job import Job, Result, progress
from .trial import ATTACKS, Setup


def run(job: Job) -> Result:
    sizes = (1, 3) if job.quick else (1, 3, 5, 7)
    setups = [
        Setup.drawn(job.seed, k, c, attack=attack)
        for k in sizes
        for c in range(k + 1)
        for attack in (ATTACKS if 0 < c <= k // 2 and not job.quick else ["tamper"])
    ]
    if job.quick:
        setups += [Setup.drawn(job.seed, 5, 2, attack=attack) for attack in ATTACKS]
    outcomes = [trial.run(job, setup) for setup in progress("threshold", setups)]

    result = Result(f"Threshold: {len(job.payloads):,} messages in each of {len(setups)} runs")
    result.rows = [outcome.row() for outcome in outcomes]
    result.broken = [promise for outcome in outcomes for promise in outcome.broken()]
    panels: dict[str, dict[str, tuple[int, int, int]]] = {}
    for k, c in sorted({(setup.k, setup.c) for setup in setups}):
        alike = [outcome for outcome in outcomes if (outcome.setup.k, outcome.setup.c) == (k, c)]
        panels.setdefault(f"k = {k}, t = {k // 2}", {})[str(c)] = trial.shares(alike)
    title = f"The fate of {len(job.payloads):,} messages over k relays"
    x_label = "relays compromised (every attack up to t, colluding tamper beyond)"
    result.svg = plot.bars(title, x_label, panels)
    return result
