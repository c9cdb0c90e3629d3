"""Several `mirror serve` processes at one address. A count can fail the run, and a time never does.

attacks   eight workers run each task once, whatever t relays do
faults    workers are killed, paused and cut off, and only what they held runs twice
takeover  how long it is until the next consumer is working
deploy    four workers are replaced one by one, and nothing runs twice
speed     tasks of 100 ms on eight workers
scale     ten times the tasks on ten times the workers
"""

from collections.abc import Sequence

from . import attacks, faults, speed, takeover
from .pool import Job

__all__ = ["PARTS", "Job", "run"]

PARTS = {
    "attacks": attacks.run,
    "faults": faults.run,
    "takeover": takeover.run,
    "deploy": takeover.deploy,
    "speed": speed.run,
    "scale": speed.scale,
}
# The others are there for their times, which a quick run is too short to give.
QUICK_PARTS = ["attacks", "faults", "takeover", "deploy"]


def run(job: Job, parts: Sequence[str] | None) -> None:
    print(f"Pools, with seed {job.seed}.", flush=True)
    for part in parts or (QUICK_PARTS if job.quick else PARTS):
        PARTS[part](job)
    print("Passed.")
