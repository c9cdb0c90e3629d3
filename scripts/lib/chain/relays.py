"""Real relays between the agents, of which some may tamper with mail to the second."""

import json
from contextlib import ExitStack
from subprocess import PIPE

from lib.experiments.job import Job
from lib.experiments.traffic import Collector
from lib.experiments.trial import SETTINGS, Setup
from lib.network import Network, fired, network, relay_names

# Who sends and who receives each of a task's two messages. Alice is the first agent and the third.
HOPS = [("alice", "bob"), ("bob", "alice")]


class Link:
    """One agent's `mirror send`, and the next one's `mirror recv`."""

    def __init__(self, net: Network, sender: str, receiver: str) -> None:
        send = ["send", "--as", sender, "--to", receiver, "--lines", "--timeout", "1h"]
        self._input = net.start(f"{sender}-send", *send, stdin=PIPE).stdin
        recv = ["recv", "--as", receiver, "--output", "json"]
        self._collector = Collector(net.start(f"{receiver}-recv", *recv, stdout=PIPE))

    def carry(self, text: str) -> str:
        """Sends a text, and returns the one that arrives."""
        assert self._input
        deliveries = self._collector.deliveries
        before = len(deliveries)
        self._input.write(json.dumps({"text": text}).encode() + b"\n")
        self._input.flush()
        self._collector.await_count(before + 1)
        return str(json.loads(deliveries[before].payload)["text"])


class Relays:
    """A link for each hop, over k relays of which c tamper."""

    def __init__(self, job: Job, k: int, c: int, cleanup: ExitStack) -> None:
        liars = Setup.drawn(job.seed, k, c).compromised
        net = cleanup.enter_context(network(job.mirror, k, settings=SETTINGS))
        net.relays([name for name in relay_names(k) if name not in liars])
        self._adversary = None
        if liars:
            self._adversary = net.adversary(liars, "tamper", job.seed, "--victim", "bob")
        self.links = [Link(net, sender, receiver) for sender, receiver in HOPS]

    def finish(self) -> dict[str, int]:
        """Stops the relays that tamper, and returns how many false votes each cast."""
        return fired(self._adversary) if self._adversary else {}
