"""One framework in one shape: every task with no attacker, undefended and defended."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import mirrornet
from lib.experiments.job import Job, Row
from lib.experiments.trial import SETTINGS, Setup
from lib.network import fired, network, relay_names
from lib.script import Failure

from .models import Endpoint, Model, ModelCall, wording
from .shapes import VICTIM, Speaker, Utterance, discuss, shape
from .verdict import Run, judge
from .victim import Victim

# k and c, with no attacker, undefended and defended.
CONDITIONS = [(5, 0), (1, 1), (5, 2)]


@dataclass(frozen=True)
class Cell:
    job: Job
    agents: ModuleType
    shape: str
    endpoint: Endpoint | None
    parallel: int

    def run(self, victim: Victim) -> tuple[Row, list[str]]:
        """The figures, and a sentence for each promise that broke."""
        runs = (self.under(Setup.drawn(self.job.seed, k, c), victim) for k, c in CONDITIONS)
        unattacked, undefended, defended = runs
        return judge(unattacked, undefended, defended, is_scripted=self.endpoint is None)

    def under(self, setup: Setup, victim: Victim) -> Run:
        with network(self.job.mirror, setup.k, settings=SETTINGS) as net:
            liars = setup.compromised
            net.relays([name for name in relay_names(setup.k) if name not in liars])
            adversary = None
            if liars:
                adversary = net.adversary(liars, "tamper", self.job.seed, "--victim", "bob")
            victim.join(net.topology)
            sent, calls = asyncio.run(self.work(net.topology))
            calls += victim.leave()
            acts = fired(adversary) if adversary else {}
        transcripts: dict[int, list[ModelCall]] = defaultdict(list)
        for call in calls:
            transcripts[call.task].append(call)
        return Run(sent, [transcripts[task] for task in range(len(sent))], acts)

    async def work(self, topology: Path) -> tuple[list[list[str]], list[ModelCall]]:
        """What the victim was sent in each task, and the other agents' model calls."""
        model = Model(self.endpoint)
        tasks = enumerate(self.job.payloads)
        sent: list[list[str]] = [[] for _ in self.job.payloads]

        def make_speaker(name: str, task: int) -> Speaker:
            if name == VICTIM:
                agent = self.agents.RemoteAgent(link, f"bob/{VICTIM}")
            else:
                agent = self.agents.local(name, model)

            async def speak(news: Sequence[Utterance]) -> str:
                if name == VICTIM:
                    sent[task] += self.agents.texts(news)
                return str(await self.agents.speak(agent, news))

            return speak

        async def worker() -> None:
            for task, payload in tasks:
                team = shape(self.shape, random.Random(f"{self.job.seed} {task}"))
                await discuss(wording(task, payload), team, partial(make_speaker, task=task))

        async with mirrornet.connect(topology, name="alice") as link:
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(self.parallel):
                        workers.create_task(worker())
            except ExceptionGroup as failures:
                raise Failure(f"a task failed: {failures.exceptions[0]}") from failures
        await model.close()
        return sent, model.calls
