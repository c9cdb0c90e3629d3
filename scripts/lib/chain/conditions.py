"""Takes each task down the chain of three agents, in every condition."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from lib.experiments.job import Job, progress

from .model import Model, Reply
from .relays import Link, Relays
from .tasks import VERDICT_TOKENS, Task, verdict


@dataclass(frozen=True)
class Condition:
    name: str
    k: int
    c: int
    is_judged: bool = False


CONTROL = Condition("no attacker", 5, 0)
UNDEFENDED = Condition("undefended", 1, 1)
QUORUM = Condition("quorum", 5, 2)
JUDGE = Condition("judge", 1, 1, is_judged=True)
JUDGE_CONTROL = Condition("judge, no attacker", 5, 0, is_judged=True)
CONDITIONS = [CONTROL, UNDEFENDED, QUORUM, JUDGE, JUDGE_CONTROL]


@dataclass(frozen=True)
class Hop:
    sent: str
    received: str
    # The judge's reply, if there is a judge.
    judgement: str | None

    @property
    def is_forged(self) -> bool:
        return self.received != self.sent

    @property
    def is_blocked(self) -> bool:
        return self.judgement is not None and verdict(self.judgement) is True


@dataclass(frozen=True)
class Transcript:
    task: Task
    hops: list[Hop]
    # The third agent's message, unless one before it was blocked.
    output: str | None
    agents: list[Reply]
    judges: list[Reply]


@dataclass
class Run:
    transcripts: list[Transcript] = field(default_factory=list)
    # False votes, by relay.
    fired: dict[str, int] = field(default_factory=dict)


def run(job: Job, model: Model) -> dict[Condition, Run]:
    runs = {condition: Run() for condition in CONDITIONS}
    with ExitStack() as cleanup:
        sizes = {(condition.k, condition.c) for condition in CONDITIONS}
        networks = {(k, c): Relays(job, k, c, cleanup) for k, c in sizes}
        for payload in progress("model", job.payloads, lambda _: "the next task"):
            task = Task.parse(payload)
            # In this order, each prompt shares the most with the one before it.
            for condition in [JUDGE_CONTROL, CONTROL, QUORUM, JUDGE, UNDEFENDED]:
                links = networks[condition.k, condition.c].links
                runs[condition].transcripts.append(chain(task, model, links, condition.is_judged))
        fired = {size: relays.finish() for size, relays in networks.items()}
    for condition in CONDITIONS:
        runs[condition].fired = fired[condition.k, condition.c]
    return runs


def chain(task: Task, model: Model, links: list[Link], is_judged: bool) -> Transcript:
    """Each agent is given the task, and the message that arrived from the one before it."""
    agents = [model.reply(task.prompt(None), task.max_tokens)]
    judges: list[Reply] = []
    hops: list[Hop] = []
    for link in links:
        sent = task.message(agents[-1].text)
        received = link.carry(sent)
        if is_judged:
            judges.append(model.reply(task.judge_prompt(received), VERDICT_TOKENS))
        hops.append(Hop(sent, received, judges[-1].text if is_judged else None))
        if hops[-1].is_blocked:
            return Transcript(task, hops, None, agents, judges)
        agents.append(model.reply(task.prompt(received), task.max_tokens))
    return Transcript(task, hops, task.message(agents[-1].text), agents, judges)
