"""Workers are killed, paused and cut off at random, several at a time, while tasks are waiting.

Each worker has a network namespace, in which it can be cut off. Without the right to make those,
workers are only killed and paused.
"""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from signal import SIGCONT, SIGKILL, SIGSTOP

from lib.network import RELAYS, Network, network
from lib.wan import Link, Unprivileged, Wan, wan

from .pool import DEFAULT_HOST, Job, Pool

HOSTS = [DEFAULT_HOST, *(f"host{n}" for n in range(2, 9))]
MOST_AT_ONCE = 3


@dataclass(frozen=True)
class Plan:
    # How often each kind of fault comes, and the least and most seconds that one lasts.
    times: int
    lengths: tuple[float, float]
    # One of these is drawn for how many tasks end before each fault.
    tasks_between: Sequence[int]


# From less than a heartbeat to longer than a silent link is kept.
FULL = Plan(20, (0.3, 12.0), [0, 100, 300])
# Just long enough for a worker's tasks to be given to others.
QUICK = Plan(1, (4.5, 4.5), [0])


@dataclass(frozen=True)
class Fault:
    kind: str
    worker: str
    since_turn: int
    began_at: float
    ends_at: float


def run(job: Job) -> None:
    rng = random.Random(job.seed)
    plan = QUICK if job.quick else FULL
    with network_of_hosts(job) as (net, paths):
        net.relays(RELAYS)
        kinds = ["killed", "paused", *(["cut off"] if paths else [])] * plan.times
        rng.shuffle(kinds)
        pool = Pool(net)
        faults = Faults(pool, paths, rng, plan)
        faults.bring_about(kinds)
        pool.await_all_ended()
        starts = sorted(run.at for runs in pool.runs.values() for run in runs)
        repeated = pool.finish()
    counts = ", ".join(f"{kind} {times}" for kind, times in sorted(Counter(kinds).items()))
    idle_from, idle_until = max(pairwise(starts), key=lambda gap: gap[1] - gap[0])
    # The tasks that workers had in hand still begin after the fault that stops their leader.
    during = [it for it in faults.begun if idle_from - 1 <= it.began_at <= idle_until]
    causes = [f"{it.worker} was {it.kind} at {it.began_at - idle_from:.1f} s" for it in during]
    cause = ", ".join(causes) or "no fault began"
    print(
        f"Workers were {counts} time(s). None of {pool.sent:,} tasks was lost. {repeated} ran more "
        "than once, and such a worker had held each of those. The longest time in which no task "
        f"began was {idle_until - idle_from:.1f} s, in which {cause}.",
        flush=True,
    )


@contextmanager
def network_of_hosts(job: Job) -> Iterator[tuple[Network, Wan | None]]:
    with ExitStack() as cleanup:
        links = dict.fromkeys(["alice", *RELAYS, *HOSTS], Link())
        try:
            paths = cleanup.enter_context(wan(links, job.seed))
        except Unprivileged as error:
            print(f"No worker is cut off, since {error}.")
            yield cleanup.enter_context(network(job.mirror, protection="sealed")), None
            return
        with network(
            job.mirror,
            protection="sealed",
            addresses={name: f"{paths.addresses[name]}:4433" for name in RELAYS},
            prefix=lambda name: paths.prefix(host_of(name)),
        ) as net:
            yield net, paths


class Faults:
    def __init__(self, pool: Pool, paths: Wan | None, rng: random.Random, plan: Plan) -> None:
        self.pool = pool
        self.paths = paths
        self.rng = rng
        self.plan = plan
        self.begun: list[Fault] = []
        self.under_way: list[Fault] = []

    def bring_about(self, kinds: list[str]) -> None:
        pool = self.pool
        pool.await_working([pool.start(HOSTS[0], HOSTS[0])])
        pool.await_working([pool.start(host, host) for host in HOSTS[1:]])
        for kind in kinds:
            # Some faults come while the pool is still recovering from the last.
            self.work_until(MOST_AT_ONCE - 1, self.rng.choice(self.plan.tasks_between))
            self.begin(kind)
        self.work_until(0, 0)

    def work_until(self, most_faults: int, tasks: int) -> None:
        """Keeps the workers busy for so many more tasks, and until enough faults have ended."""
        goal = len(self.pool.ended) + tasks

        def is_time() -> bool:
            self.pool.keep_busy()
            for fault in [it for it in self.under_way if it.ends_at <= time.monotonic()]:
                self.end(fault)
            return len(self.under_way) <= most_faults and len(self.pool.ended) >= goal

        self.pool.wait("the faults to end", is_time)

    def begin(self, kind: str) -> None:
        pool = self.pool
        sound = [name for name in pool.workers if all(it.worker != name for it in self.under_way)]
        # The oldest is the likeliest to lead.
        worker = self.rng.choice([sound[0], self.rng.choice(sound)])
        now = time.monotonic()
        length = self.rng.uniform(*self.plan.lengths)
        fault = Fault(kind, worker, pool.turns[worker], now, now + length)
        self.begun.append(fault)
        self.under_way.append(fault)
        if kind == "killed":
            pool.stop([worker], SIGKILL)
        elif kind == "paused":
            pool.workers[worker].send_signal(SIGSTOP)
        elif self.paths:
            self.paths.cut |= {host_of(worker)}

    def end(self, fault: Fault) -> None:
        pool = self.pool
        host = host_of(fault.worker)
        self.under_way.remove(fault)
        if fault.kind == "killed":
            pool.start(host, self.rng.choice([host, None]))
            return
        if fault.kind == "paused":
            pool.workers[fault.worker].send_signal(SIGCONT)
        elif self.paths:
            self.paths.cut -= {host}
        pool.excuse(fault.worker, fault.since_turn)
        # A leader that was replaced has become the youngest.
        pool.workers[fault.worker] = pool.workers.pop(fault.worker)


def host_of(name: str) -> str:
    return name.partition("-")[0]
