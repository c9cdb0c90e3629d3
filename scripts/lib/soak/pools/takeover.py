"""One consumer follows another. Only a task that a stop has cut short may run twice."""

import itertools
import statistics
import time
from signal import SIGKILL, SIGTERM, Signals

from lib.network import RELAYS, network

from .pool import Job, Pool

TARGETS = {SIGTERM: 0.5, SIGKILL: 5.0}
STATES = ["the same", "another", "an empty"]
# A standby runs before the consumer is stopped, and a replacement is started once that has exited.
SUCCESSORS = ["standby", "replacement"]
DEPLOYED = 4


def run(job: Job) -> None:
    cases = list(itertools.product(TARGETS, SUCCESSORS, STATES))
    repeats = 1 if job.quick else 3
    print(f"Seconds from a signal until a new task begins, over {repeats} run(s):")
    with network(job.mirror, protection="sealed") as net:
        net.relays(RELAYS)
        chain = Chain(Pool(net))
        for signal, successor, state in cases[:: len(cases) - 1] if job.quick else cases:
            times = [chain.replace(signal, successor, state) for _ in range(repeats)]
            report(signal, f"a {successor} with {state} state directory", times)
        pool = chain.pool
        pool.stop(pool.workers)
        for signal in [] if job.quick else TARGETS:
            times = [replace_leader(pool, signal) for _ in range(repeats)]
            report(signal, "the members of a pool whose leader it was", times)
        pool.start()
        pool.finish()


def deploy(job: Job) -> None:
    """Each new worker starts before an old one stops, or else after it, as deploys differ."""
    deploys = 1 if job.quick else 10
    with network(job.mirror, protection="sealed") as net:
        net.relays(RELAYS)
        pool = Pool(net)
        pool.await_working([pool.start() for _ in range(DEPLOYED)])
        for number in range(deploys):
            for old in list(pool.workers):
                if number % 2 == 0:
                    pool.await_working([pool.start()])
                    pool.stop([old])
                else:
                    pool.stop([old])
                    pool.await_working([pool.start()])
        pool.finish()
    print(
        f"{deploys} rolling deploy(s) of {DEPLOYED} workers repeated none of {pool.sent:,} tasks.",
        flush=True,
    )


class Chain:
    """Consumers that do not share, each of which takes over from the one before."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.empty_states = (f"state-{n}" for n in itertools.count())
        self.other_state = next(self.empty_states)
        self.state = next(self.empty_states)
        for state in (self.other_state, self.state):
            pool.stop(pool.workers)
            pool.await_working([pool.start(state=state, shared=False)])

    def replace(self, signal: Signals, successor: str, state: str) -> float:
        pool = self.pool
        [old] = pool.workers
        if state != "the same":
            chosen = self.other_state if state == "another" else next(self.empty_states)
            self.other_state = self.state
            self.state = chosen
        if successor == "standby":
            new = pool.start(state=self.state, shared=False)
            pool.wait(f"{new} to stand by", lambda: "stands by" in pool.net.log(new))
        stopped_at = interrupt(pool, old, signal)
        if successor == "replacement":
            pool.start(state=self.state, shared=False)
        return next_task_begins(pool) - stopped_at


def replace_leader(pool: Pool, signal: Signals) -> float:
    """The first worker leads, since it was alone."""
    pool.stop(pool.workers)
    leader = pool.start()
    pool.await_working([leader])
    pool.await_working([pool.start() for _ in range(DEPLOYED - 1)])
    stopped_at = interrupt(pool, leader, signal)
    return next_task_begins(pool) - stopped_at


def interrupt(pool: Pool, worker: str, signal: Signals) -> float:
    """Stops a worker while tasks are under way, and returns when it was signalled."""
    pool.await_all_ended()
    first = pool.send(len(pool.workers) + 1, 0.01)[0]
    pool.wait("a task to begin", lambda: first in pool.runs)
    stopped_at = time.monotonic()
    pool.stop([worker], signal)
    return stopped_at


def next_task_begins(pool: Pool) -> float:
    [task] = pool.send(1)
    pool.await_all_ended()
    return pool.runs[task][0].at


def report(signal: Signals, successor: str, times: list[float]) -> None:
    verdict = "" if max(times) <= TARGETS[signal] else f"  over the target of {TARGETS[signal]:g}"
    figures = f"{statistics.median(times):.2f} ({min(times):.2f}-{max(times):.2f})"
    print(f"  {signal.name}, then {successor + ':':48} {figures}{verdict}", flush=True)
