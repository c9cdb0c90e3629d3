"""What a pool adds to the time that its tasks take, and how that and its traffic grow."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lib.network import RELAYS, Network, Process, network
from lib.script import Failure
from lib.wan import Link, Unprivileged, wan

from .pool import Job, Pool

TASK_SECONDS = 0.1
TASKS_EACH = 100
HOST = "host"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def run(job: Job) -> None:
    tasks = 8 * TASKS_EACH
    with network(job.mirror, protection="sealed") as net:
        net.relays(RELAYS)
        _, work = measure(net, 8, tasks, lambda: 0)
    print(
        f"{tasks} tasks of 100 ms took {work.seconds:.2f} s on 8 workers. The target is 11 s.",
        flush=True,
    )


def scale(job: Job) -> None:
    """Everything runs in one network namespace, whose loopback device counts the traffic."""
    works = []
    for workers in (10, 100):
        try:
            joining, work = measure_apart(job, workers, workers * TASKS_EACH)
        except Unprivileged as error:
            print(f"Skipped the scale, since {error}.")
            return
        works.append(work)
        print(
            f"{workers} workers were all working after {joining.seconds:.1f} s and "
            f"{joining.megabytes:.1f} MB. {workers * TASKS_EACH:,} tasks of 100 ms then took "
            f"{work.seconds:.1f} s and {work.megabytes:.1f} MB.",
            flush=True,
        )
    few, many = works
    print(
        f"Ten times the job took {many.seconds / few.seconds:.2f} times the time, and "
        f"{many.megabytes / few.megabytes:.2f} times the traffic. The target is at most 10."
    )


def measure_apart(job: Job, workers: int, tasks: int) -> tuple[Cost, Cost]:
    addresses = {name: f"127.0.0.1:{port}" for port, name in enumerate(RELAYS, 4433)}
    with ExitStack() as cleanup:
        prefix = cleanup.enter_context(wan({HOST: Link()}, job.seed)).prefix(HOST)
        apart = network(
            job.mirror, protection="sealed", addresses=addresses, prefix=lambda _: prefix
        )
        net = cleanup.enter_context(apart)
        relay = net.relays(RELAYS)["r1"]
        return measure(net, workers, tasks, lambda: loopback_bytes(relay))


def measure(
    net: Network, workers: int, tasks: int, traffic: Callable[[], int]
) -> tuple[Cost, Cost]:
    """The cost of starting the workers all at once, and then of the tasks."""
    pool = Pool(net)

    def cost_of(action: Callable[[], object]) -> Cost:
        began = time.monotonic()
        before = traffic()
        action()
        pool.await_all_ended()
        return Cost(time.monotonic() - began, (traffic() - before) / 1e6)

    joining = cost_of(lambda: pool.await_working([pool.start() for _ in range(workers)]))
    work = cost_of(lambda: pool.send(tasks, TASK_SECONDS))
    pool.finish()
    return joining, work


def loopback_bytes(process: Process) -> int:
    """The bytes that have crossed the loopback device of a process's namespace."""
    counted = re.search(r"\blo:\s*(\d+)", Path(f"/proc/{process.pid}/net/dev").read_text())
    if not counted:
        raise Failure("the namespace has no loopback device")
    return int(counted[1])
