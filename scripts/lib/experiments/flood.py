"""The receiver's memory, and honest traffic, while t relays try to exhaust it."""

import dataclasses
import itertools
import time

from lib.network import Process, peak_memory

from . import plot, trial
from .job import Job, Result, progress
from .trial import Setup

K = 5
T = 2
MB = 1_000_000
# What one hostile relay may cost a receiver, its link included: see docs/reference/limits.md.
PER_RELAY = 150 * MB + (16 << 20)
# The undecided votes that it may hold from one relay: `mailbox_rounds` for each of two agents.
VOTE_CAP = 200_000
MESSAGES_A_SECOND = 200
# Seconds without a delivery that count as traffic having stopped: the default `gap_wait`.
LONGEST_PAUSE = 10


class MemoryPeaks:
    """Reads the peak of a process's resident memory, which Linux keeps."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.points: list[tuple[float, float]] = []
        self.peak = 0

    def read(self, process: Process) -> None:
        self.peak = max(self.peak, peak_memory(process))
        if not self.points:
            self.began = time.monotonic()
        elapsed = time.monotonic() - self.began
        if not self.points or elapsed > self.points[-1][0] + 0.25:
            self.points.append((elapsed, self.peak / MB))


def run(job: Job) -> Result:
    seconds = 1 if job.quick else 60
    numbered = zip(range(seconds * MESSAGES_A_SECOND), itertools.cycle(job.payloads), strict=False)
    job = dataclasses.replace(job, payloads=[b"[%d,%s]" % pair for pair in numbered])
    attacks = [Setup.drawn(job.seed, K, T, attack=name) for name in ("flood", "stuff", "garble")]

    result = Result(f"Flood: {T} of {K} relays attack for {seconds} s")
    series: dict[str, plot.Points] = {}
    bound = 0
    for setup in progress("flood", [Setup(K), *attacks]):
        memory = MemoryPeaks()
        outcome = trial.run(job, setup, seconds, memory.read)
        # The run without an attack comes first, and gives what the receiver needs anyway.
        bound = bound or memory.peak + T * PER_RELAY
        times = [memory.began, *(delivery.at for delivery in outcome.deliveries)]
        pause = max((b - a for a, b in itertools.pairwise(times)), default=0)
        result.broken += outcome.broken()
        if memory.peak > bound:
            result.broken.append(f"{setup}: the receiver held {memory.peak:,} bytes of {bound:,}")
        if pause > LONGEST_PAUSE:
            result.broken.append(f"{setup}: nothing was delivered for {pause:.0f} s")
        is_full_flood = setup.attack == "flood" and not job.quick
        if is_full_flood and min(outcome.fired.values()) < VOTE_CAP:
            result.broken.append(f"{setup}: the flood was too slow to reach the cap on votes")
        row = outcome.row()
        series[setup.attack if setup.c else "no attack"] = memory.points
        result.rows.append(
            {key: row[key] for key in ("attack", "intact", "forged", "lost", "fired")}
            | {"peak MB": round(memory.peak / MB), "bound MB": round(bound / MB)}
            | {"longest pause ms": round(pause * 1000)}
        )
    end = max(points[-1][0] for points in series.values())
    series["stated bound"] = [(0, bound / MB), (end, bound / MB)]
    title = f"The receiver's peak memory while {T} of {K} relays attack"
    result.svg = plot.lines(title, "seconds", "MB resident", series)
    return result
