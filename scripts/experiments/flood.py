"""The receiver's memory, and honest traffic, while t relays try to exhaust it."""

import dataclasses
import itertools
import re
import time
from pathlib import Path

from . import plot, trial
from .job import Failure, Job, Result, progress
from .network import Process
from .trial import Setup

K = 5
T = 2
MB = 1_000_000
# What docs/reference/limits.md says that one hostile relay can make a receiver hold, its link included.
PER_RELAY = 120 * MB + (16 << 20)
# The undecided votes that it may hold from one relay: `mailbox_rounds` for each of two agents.
VOTE_CAP = 200_000
MESSAGES_A_SECOND = 200
# Seconds without a delivery that count as traffic having stopped: the default `gap_wait`.
LONGEST_PAUSE = 10


class Gauge:
    """Reads the peak of a process's resident memory, which Linux keeps."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.points: list[tuple[float, float]] = []
        self.peak = 0

    def read(self, process: Process) -> None:
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        if not found:
            raise Failure("the receiver has exited")
        self.peak = max(self.peak, int(found[1]) * 1024)
        if not self.points:
            self.began = time.monotonic()
        elapsed = time.monotonic() - self.began
        if not self.points or elapsed > self.points[-1][0] + 0.25:
            self.points.append((elapsed, self.peak / MB))


def run(job: Job) -> Result:
    if not Path("/proc/self/status").exists():
        return Result("Flood", skipped="it reads a process's memory from Linux's /proc")
    seconds = 1 if job.quick else 60
    numbered = zip(range(seconds * MESSAGES_A_SECOND), itertools.cycle(job.payloads), strict=False)
    job = dataclasses.replace(job, payloads=[b"[%d,%s]" % pair for pair in numbered])
    attacks = [Setup.drawn(job.seed, K, T, attack=name) for name in ("flood", "stuff", "garble")]

    result = Result(f"Flood: {T} of {K} relays attack for {seconds} s")
    series: dict[str, plot.Points] = {}
    bound = 0
    for setup in progress("flood", [Setup(K), *attacks]):
        gauge = Gauge()
        outcome = trial.run(job, setup, seconds, gauge.read)
        # The run without an attack comes first, and gives what the receiver needs anyway.
        bound = bound or gauge.peak + T * PER_RELAY
        times = [gauge.began, *(delivery.at for delivery in outcome.deliveries)]
        pause = max((b - a for a, b in itertools.pairwise(times)), default=0)
        result.broken += outcome.broken()
        if gauge.peak > bound:
            result.broken.append(f"{setup}: the receiver held {gauge.peak:,} bytes of {bound:,}")
        if pause > LONGEST_PAUSE:
            result.broken.append(f"{setup}: nothing was delivered for {pause:.0f} s")
        is_full_flood = setup.attack == "flood" and not job.quick
        if is_full_flood and min(outcome.fired.values()) < VOTE_CAP:
            result.broken.append(f"{setup}: the flood was too slow to reach the cap on votes")
        row = outcome.row()
        series[setup.attack if setup.c else "no attack"] = gauge.points
        result.rows.append(
            {key: row[key] for key in ("attack", "intact", "forged", "lost", "fired")}
            | {"peak MB": round(gauge.peak / MB), "bound MB": round(bound / MB)}
            | {"longest pause ms": round(pause * 1000)}
        )
    end = max(points[-1][0] for points in series.values())
    series["stated bound"] = [(0, bound / MB), (end, bound / MB)]
    title = f"The receiver's peak memory while {T} of {K} relays attack"
    result.svg = plot.lines(title, "seconds", "MB resident", series)
    return result
