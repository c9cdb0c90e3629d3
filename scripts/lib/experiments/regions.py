"""Honest relays over slow, lossy and cut paths: latency, benign quorum failures and traffic."""

import math
import time
from dataclasses import dataclass

from lib.network import RELAYS, Network, network, stop
from lib.script import TIMEOUT
from lib.wan import Link, Unprivileged, Wan, wan

from . import plot
from .job import Job, Result, Row, progress
from .traffic import Collector, Feeder

# Seconds one way between each relay and either agent. A route is two such legs.
DELAYS = dict(zip(RELAYS, [0.010, 0.040, 0.075, 0.110, 0.150], strict=True))
# Each packet's delay is within this share of its link's.
JITTER = 0.1
# A message that takes longer than this many seconds counts as a quorum failure.
DEADLINE = 1.0
RATE = 60
WARM_UP = 8


@dataclass(frozen=True)
class Case:
    name: str
    loss: float = 0.0
    # The relays that are unreachable for the middle third of the run.
    cut: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return self.name


CASES = [
    Case("no loss"),
    Case("1% loss", 0.01),
    Case("1% loss, 2 fastest cut", 0.01, frozenset({"r1", "r2"})),
    Case("1% loss, 3 fastest cut", 0.01, frozenset({"r1", "r2", "r3"})),
]


def run(job: Job) -> Result:
    result = Result(f"Regions: {len(job.payloads):,} messages at {RATE} a second, k = 5")
    curves: dict[str, plot.Points] = {}
    for case in progress("regions", CASES[2:3] if job.quick else CASES):
        links = {name: Link(d, d * JITTER, case.loss) for name, d in DELAYS.items()}
        try:
            with wan(links | {"alice": Link(), "bob": Link()}, job.seed) as paths:
                addresses = {name: f"{paths.addresses[name]}:4433" for name in DELAYS}
                with network(job.mirror, addresses=addresses, prefix=paths.prefix) as net:
                    latencies, wire = measure(job, case, net, paths, result.broken)
        except Unprivileged as error:
            result.skipped = str(error)
            return result
        result.rows.append(row(job, case, latencies, wire))
        shares = [(1000 * s, 100 * n / len(job.payloads)) for n, s in enumerate(latencies, 1)]
        curves[case.name] = [point for point in shares if point[0] <= 1000 * DEADLINE]
    title = "Latency over five relays, 10 to 150 ms from each agent"
    result.svg = plot.lines(title, "milliseconds", "% of messages delivered", curves)
    return result


def measure(
    job: Job, case: Case, net: Network, paths: Wan, broken: list[str]
) -> tuple[list[float], int]:
    """The sorted latencies in seconds, and the bytes that every host sent meanwhile."""
    net.relays(list(DELAYS))
    receiver = net.receiver("--count", str(WARM_UP + len(job.payloads)))
    sender = net.sender()
    collector = Collector(receiver)
    assert sender.stdin
    # These round trips outlast the handshake with the farthest relay.
    for sent in range(1, WARM_UP + 1):
        sender.stdin.write(b"warm-up\n")
        sender.stdin.flush()
        collector.await_count(sent)

    seconds = len(job.payloads) / RATE
    before = paths.sent.total()
    feeder = Feeder(sender, job.payloads, len(job.payloads), seconds)
    for cut in (case.cut, frozenset[str]()):
        time.sleep(seconds / 3)
        paths.cut = cut
    feeder.join()
    status = sender.wait(2 * TIMEOUT)
    collector.join(TIMEOUT)
    wire = paths.sent.total() - before
    stop(receiver)
    collector.join()

    deliveries = collector.deliveries[WARM_UP:]
    if status != 0:
        broken.append(f"{case}: the sender exited with {status}")
    if [delivery.payload for delivery in deliveries] != job.payloads:
        broken.append(f"{case}: what was delivered is not what was sent, in order")
    if "dissented" in net.log("bob"):
        broken.append(f"{case}: an honest relay was named as a dissenter")
    written = dict(zip(job.payloads, feeder.written, strict=False))
    return sorted(d.at - written[d.payload] for d in deliveries if d.payload in written), wire


def row(job: Job, case: Case, latencies: list[float], wire: int) -> Row:
    count = len(job.payloads)

    def percentile(share: float) -> int | str:
        rank = math.ceil(count * share)
        return round(1000 * latencies[rank - 1]) if rank <= len(latencies) else "never"

    def deciding_route(cut: frozenset[str]) -> str:
        routes = sorted(2 * delay for name, delay in DELAYS.items() if name not in cut)
        t = len(DELAYS) // 2
        return f"{1000 * routes[t]:.0f}" if t < len(routes) else "none"

    route = deciding_route(frozenset())
    in_time = sum(latency <= DEADLINE for latency in latencies)
    return {
        "case": case.name,
        "third-fastest route, ms": route + (f"; cut: {deciding_route(case.cut)}" * bool(case.cut)),
        "p50, ms": percentile(0.5),
        "p99, ms": percentile(0.99),
        f"no quorum in {DEADLINE:g} s": f"{1 - in_time / count:.1%}",
        "lost": count - len(latencies),
        "wire bytes per payload byte": round(wire / sum(map(len, job.payloads)), 1),
    }
