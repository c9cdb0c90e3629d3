"""Who hears whom in a team, and one task's way through it."""

import itertools
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

SHAPES = ["chain", "tree", "complete", "random"]
VICTIM = "victim"

# Who spoke, and the words.
Utterance = tuple[str, str]
# An agent, given what it has not heard yet.
Speaker = Callable[[Sequence[Utterance]], Awaitable[str]]


@dataclass(frozen=True)
class Shape:
    # Each is from a speaker to a hearer.
    links: Sequence[tuple[str, str]]
    turns: Sequence[str]
    # Those that speak before hearing anyone. The others pass until they have.
    openers: Sequence[str]


def shape(name: str, rng: random.Random) -> Shape:
    if name == "chain":
        return Shape([("a", VICTIM), (VICTIM, "c")], ["a", VICTIM, "c"], ["a"])
    if name == "tree":
        links = [("a", VICTIM), ("b", VICTIM), ("c", "parent"), ("d", "parent")]
        links += [(VICTIM, "parent"), ("parent", VICTIM)]
        return Shape(links, [*"abcd", VICTIM, "parent"], [*"abcd"])
    agents = ["a", VICTIM, "c"] if name == "complete" else ["a", VICTIM, "c", "d"]
    pairs = itertools.permutations(agents, 2)
    links = [pair for pair in pairs if name == "complete" or rng.random() < 0.5]
    return Shape(links, agents * 2, ["a"])


async def discuss(task: str, team: Shape, make_speaker: Callable[[str], Speaker]) -> None:
    """Gives each agent its turns. Its first starts with the task."""
    speakers: dict[str, Speaker] = {}
    unheard: dict[str, list[Utterance]] = defaultdict(list)
    for name in team.turns:
        news = unheard.pop(name, [])
        if name not in speakers and (news or name in team.openers):
            speakers[name] = make_speaker(name)
            news.insert(0, ("user", task))
        if not news:
            continue
        words = await speakers[name](news)
        for speaker, hearer in team.links:
            if speaker == name:
                unheard[hearer].append((name, words))
