"""An attacker who delays honest relays, against two rules for retiring them.

It holds t of the voting relays and one standby, and never takes another. If a slow relay is
retired, it can stall honest ones until its standby has a vote, and with it a majority.
"""

import json
import os
import signal
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from subprocess import PIPE

from lib.network import Network, Process, fired, network, read_metric, relay_names, stop
from lib.script import TIMEOUT, Failure, wait_until

from . import plot
from .job import Job, Result, progress
from .traffic import Collector, Feeder

K = 5
T = 2
POOL = 9
COMPROMISED = ["r1", "r2", "r7"]
SENDERS = ["alice", "bob"]
SETTINGS = '[limits]\ngrace = "500ms"\n'
# The attacker gives up after delaying this many. Two are enough to reach its standby.
MOST_DELAYS = 3

# Given the relays that did not store a message in time, a rule rotates or not.
Rule = Callable[[Network, Sequence[str]], None]


@dataclass(frozen=True)
class Outcome:
    delayed: list[str]
    retired: list[str]
    # The attacker's relays in the final route set.
    votes: int
    intact: int
    forged: int


def on_timeout(net: Network, silent: Sequence[str]) -> None:
    """The rule that the paper warns of, carried out by naming each slow relay."""
    if silent:
        rotate(net, "--retire", ",".join(silent))


def on_dissent(net: Network, _: Sequence[str]) -> None:
    rotate(net)


def run(job: Job) -> Result:
    result = Result(f"Rotation: an attacker holds {T} of {K} relays and a standby, and delays more")
    rules = {"timeout": on_timeout, "dissent": on_dissent}
    runs = [(rule, manner) for rule in rules for manner in ("lies low", "tampers")]
    if job.quick:
        runs.remove(("timeout", "tampers"))
    panels: dict[str, dict[str, tuple[int, int, int]]] = {}
    for rule, manner in progress("rotation", runs, lambda run: "on {}, it {}".format(*run)):
        outcome = contest(job, rules[rule], manner == "tampers")
        sent = len(job.payloads)
        honest = sorted(set(outcome.retired) - set(COMPROMISED))
        if rule == "timeout":
            checks = {"the attack failed": outcome.votes > T and outcome.forged == sent}
        else:
            checks = {
                f"{outcome.forged} forged, {outcome.intact} intact": outcome.intact == sent,
                f"honest relays were retired: {honest}": not honest,
                "the liars kept their votes": manner != "tampers" or outcome.votes == 0,
            }
        result.broken += [f"on {rule}, it {manner}: {why}" for why, ok in checks.items() if not ok]
        result.rows.append(
            {
                "retire on": rule,
                "the attacker": manner,
                "delayed": " ".join(outcome.delayed),
                "retired": " ".join(outcome.retired) or "none",
                "its votes": outcome.votes,
                "intact": outcome.intact,
                "forged": outcome.forged,
            }
        )
        lost = sent - outcome.intact - outcome.forged
        panels.setdefault(f"Retire on {rule}", {})[manner] = (outcome.intact, outcome.forged, lost)
    title = "The fate of messages after an attacker has delayed honest relays"
    result.svg = plot.bars(title, "what the attacker's relays did meanwhile", panels)
    return result


def contest(job: Job, rule: Rule, tampers: bool) -> Outcome:
    """The attacker delays one honest relay after another, then tampers with all that it has."""
    with network(job.mirror, POOL, settings=SETTINGS) as net:
        for name in relay_names(POOL)[K:]:
            net.add_to_entry(name, "standby = true")
        honest = net.relays([name for name in relay_names(POOL) if name not in COMPROMISED])
        attackers = (
            [net.adversary(COMPROMISED, "tamper", job.seed)]
            if tampers
            else net.relays(COMPROMISED).values()
        )

        delayed: list[str] = []
        while len(delayed) < MOST_DELAYS and votes(net) <= T:
            delayed.append(next(name for name in marked(net, None) if name not in COMPROMISED))
            silent = exchange(net, delayed[-1], honest[delayed[-1]])
            # A send ends at its receipt, which can come before a prompt relay's answer.
            rule(net, [name for name in silent if name == delayed[-1]])
            # The backlog is empty, so nothing is lost by not waiting for the deadline.
            rotate(net, "--finish")

        for process in attackers:
            stop(process)
        adversary = net.adversary(COMPROMISED, "tamper", job.seed)
        receiver = net.receiver("--count", str(len(job.payloads)), "--timeout", f"{TIMEOUT}s")
        collector = Collector(receiver)
        Feeder(net.sender("--format", "json"), job.payloads, 10, 0.1)
        collector.join()
        if votes(net) and not any(fired(adversary).values()):
            raise Failure("the adversary never tampered")
        received = [delivery.payload for delivery in collector.deliveries]
        intact = len(set(received) & set(job.payloads))
        return Outcome(delayed, marked(net, "retired"), votes(net), intact, len(received) - intact)


def exchange(net: Network, slow_name: str, slow: Process) -> list[str]:
    """Has each sender send bob a message while `slow` is held up. Returns who stored neither."""
    metrics = net.reserve_address()
    collector = Collector(receiver := net.receiver("--metrics", metrics))
    slow.send_signal(signal.SIGSTOP)
    words = ["--to", "bob", "--lines", "--json"]
    senders = [
        net.start(f"{name}-sends", "send", "--as", name, *words, stdin=PIPE, stdout=PIPE)
        for name in SENDERS
    ]
    stored: set[str] = set()
    for sender in senders:
        assert sender.stdin
        os.write(sender.stdin.fileno(), b"hello\n")
    for sender in senders:
        assert sender.stdout
        routes = json.loads(sender.stdout.readline())["routes"]
        stored |= {route["relay"] for route in routes if route["answer"] == "stored"}
    slow.send_signal(signal.SIGCONT)
    collector.await_count(len(SENDERS))
    # The slow relay is back in time to be heard, so nothing but its delay can count against it.
    wait_until(
        f"bob to reach {slow_name}",
        lambda: read_metric(metrics, "mirror_agent_link_up", "relay")[slow_name] > 0,
    )
    for sender in senders:
        sender.communicate(timeout=TIMEOUT)
    stop(receiver)
    return [name for name in marked(net, None) if name not in stored]


def rotate(net: Network, *flags: str) -> None:
    net.output("topology", "rotate", *flags)


def marked(net: Network, mark: str | None) -> list[str]:
    """The relays that are `standby`, or `retired`, or with `None` neither."""
    relays = tomllib.loads(net.topology.read_text(encoding="utf-8"))["relay"]
    marks = {r["name"]: next((m for m in ("standby", "retired") if r.get(m)), None) for r in relays}
    return [name for name in marks if marks[name] == mark]


def votes(net: Network) -> int:
    return len(set(marked(net, None)) & set(COMPROMISED))
