"""Compromises a topology's shared-failure groups on a local copy, to test `topology check`."""

import itertools
import json
import math
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from lib.network import (
    relay_names,
)
from lib.script import (
    ROOT,
    Failure,
)

from . import plot, trial
from .job import Job, Result, progress
from .trial import Outcome, Setup

EXAMPLES = [ROOT / f"examples/topologies/{name}.toml" for name in ("one-provider", "three-clouds")]
# The most combinations of one topology. Each different set of relays is a run of a second or two.
MAX_COMBINATIONS = 5000


@dataclass(frozen=True)
class Verdict:
    """What `mirror topology check` says."""

    safe: bool
    k: int
    groups: int
    crashes: int
    groups_to_break: int


def run(job: Job) -> Result:
    result = Result("Groups: what `topology check` predicts, and what happened")
    panels = {}
    for path in job.topologies or EXAMPLES:
        outcomes = examine(job, path, result)
        panels[path.name] = {
            str(c): trial.shares([outcome for outcome in outcomes if outcome.setup.c == c])
            for c in sorted({outcome.setup.c for outcome in outcomes})
        }
    title = "The fate of messages when shared-failure groups are compromised"
    result.svg = plot.bars(title, "voting relays that the compromised groups hold", panels)
    return result


def examine(job: Job, path: Path, result: Result) -> list[Outcome]:
    """Adds one topology's findings to `result`, and returns its runs."""
    verdict = check(job, path)
    setups = combinations(path, verdict, job.quick)
    distinct = list(dict.fromkeys(setups.values()))
    outcomes = {setup: trial.run(job, setup) for setup in progress(path.name, distinct)}
    predicted = {setup: predict(job, setup) for setup in distinct}
    held = {setup: outcome.received == job.payloads for setup, outcome in outcomes.items()}

    for names, setup in setups.items():
        record = {"topology": path.name, "groups": " + ".join(names)}
        record |= {"predicted": word(predicted[setup]), "observed": word(held[setup])}
        result.details.append({**record, **outcomes[setup].row()})
        if predicted[setup] != held[setup]:
            result.broken.append(f"the check and the run disagree: {record}")
    result.broken += [f"{path.name}: {text}" for o in outcomes.values() for text in o.broken()]

    safe = all(held[setup] for names, setup in setups.items() if len(names) <= verdict.groups)
    fewest = min((len(n) for n, setup in setups.items() if outcomes[setup].forged), default=0)
    if (safe, fewest) != (verdict.safe, verdict.groups_to_break):
        result.broken.append(f"{path.name} was {word(safe)} and fell to {fewest}, not {verdict}")
    result.rows.append(
        {
            "topology": path.name,
            "k": verdict.k,
            "check says": word(verdict.safe),
            "observed": word(safe),
            "groups to break": verdict.groups_to_break,
            "fewest that forged": fewest,
            "combinations": len(setups),
            "as predicted": sum(predicted[setup] == held[setup] for setup in setups.values()),
            "runs": len(distinct),
        }
    )
    return list(outcomes.values())


def combinations(path: Path, verdict: Verdict, quick: bool) -> dict[tuple[str, ...], Setup]:
    """Each combination of up to one more group than matters to the verdict, as a local run.

    Within the tolerated number of groups, the tolerated crashes happen too. `quick` leaves out
    what cannot change the verdict: that one more, and a lone relay that a group holds anyway.
    """
    file = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    voting = [relay["name"] for relay in file["relay"] if not relay.get("standby")]
    local = dict(zip(voting, relay_names(verdict.k), strict=True))
    groups = {}
    for group in file.get("group", []):
        groups[f'"{group["name"]}"'] = {local[name] for name in group["relays"] if name in local}
    for name, relay in local.items():
        if not (quick and any(relay in relays for relays in groups.values())):
            groups[f"relay {name}"] = {relay}

    sizes = range(max(verdict.groups, verdict.groups_to_break) + (1 if quick else 2))
    count = sum(math.comb(len(groups), size) for size in sizes)
    if count > MAX_COMBINATIONS:
        raise Failure(f"{path} has {count:,} combinations, and the most is {MAX_COMBINATIONS:,}")
    setups = {}
    for size in sizes:
        for names in itertools.combinations(groups, size):
            taken = {relay for name in names for relay in groups[name]}
            rest = [relay for relay in local.values() if relay not in taken]
            down = rest[: verdict.crashes if size <= verdict.groups else 0]
            setups[names] = Setup(verdict.k, tuple(sorted(taken)), tuple(down))
    return setups


def predict(job: Job, setup: Setup) -> bool:
    """Whether the check calls it safe to lose these relays together."""
    text = f"[tolerate]\ngroups = {min(1, setup.c)}\ncrashes = {len(setup.down)}\n"
    text += "".join(f'[[relay]]\nname = "{name}"\n' for name in relay_names(setup.k))
    text += f'[[group]]\nname = "taken"\nrelays = {json.dumps(setup.compromised)}\n'
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print(text, file=file, flush=True)
        return check(job, Path(file.name)).safe


def check(job: Job, path: Path) -> Verdict:
    command = [str(job.mirror), "topology", "check", "--json", "--topology", str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 4):
        raise Failure(done.stderr.strip())
    said = json.loads(done.stdout)
    groups = said["tolerate"]["groups"]
    crashes = said["tolerate"]["crashes"]
    return Verdict(said["safe"], said["k"], groups, crashes, said["groups_to_break"])


def word(safe: bool) -> str:
    return "safe" if safe else "unsafe"
