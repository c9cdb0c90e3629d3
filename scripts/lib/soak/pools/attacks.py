"""Eight workers under each attack, from t of the relays. No task may run twice, or not at all."""

import random
import time

from lib.experiments.trial import ATTACKS
from lib.network import RELAYS, T, fired, network
from lib.script import require

from .pool import Job, Pool

WORKERS = 8


def run(job: Job) -> None:
    tasks = 200 if job.quick else 10_000
    print(f"{tasks:,} tasks on {WORKERS} workers, with {T} of {len(RELAYS)} relays compromised:")
    for attack in ["adaptive"] if job.quick else ATTACKS:
        run_under(job, attack, tasks)


def run_under(job: Job, attack: str, tasks: int) -> None:
    compromised = sorted(random.Random(f"{job.seed} {attack}").sample(RELAYS, T))
    with network(job.mirror, protection="sealed") as net:
        net.relays([name for name in RELAYS if name not in compromised])
        adversary = net.adversary(compromised, attack, job.seed)
        pool = Pool(net)
        began = time.monotonic()
        pool.await_working([pool.start() for _ in range(WORKERS)])
        formed = time.monotonic()
        sent = pool.send(tasks)
        pool.await_all_ended()
        seconds = time.monotonic() - formed
        pool.finish()
        acts = fired(adversary)
        require(all(acts.get(name) for name in compromised), f"{attack} fired only as {acts}")
    workers = [pool.runs[task][0].worker for task in sent]
    counts = [workers.count(worker) for worker in set(workers)]
    print(
        f"  {attack:9} each ran once, in {seconds:.1f} s, on {len(counts)} workers that did "
        f"{min(counts):,} to {max(counts):,}. All were working after {formed - began:.1f} s.",
        flush=True,
    )
