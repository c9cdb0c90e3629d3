"""The messages that the experiments send: one line of canonical JSON for each task."""

import csv
import json
import random
from collections.abc import Iterator, Mapping
from pathlib import Path

from lib.script import Failure

WORDS = ["plan", "tool", "résumé", "agent", '"quoted"', "back\\slash", "検索", "result", "🙂", "\n"]


def generate(quick: bool) -> list[bytes]:
    """Questions, programs and prose, in turn."""
    rng = random.Random(0)

    def task(n: int) -> Mapping[str, object]:
        text = " ".join(rng.choices(WORDS, k=rng.randrange(1, 300)))
        kinds: list[dict[str, object]] = [
            {"question": text, "choices": rng.sample(WORDS, 4), "answer": rng.choice("ABCD")},
            {"prompt": text, "code": f"def add_{n}(x):\n    return x + {n}\n"},
            {"note": text},
        ]
        return {"id": f"generated/{n}", **kinds[n % len(kinds)]}

    return [line(task(n)) for n in range(120 if quick else 600)]


def load(data: Path) -> list[bytes]:
    """The tasks of HumanEval, MBPP and MMLU."""
    try:
        return [line(task) for task in tasks(data)]
    except (OSError, ValueError, LookupError, TypeError, csv.Error) as error:
        raise Failure(
            f"{data} must hold humaneval/HumanEval.jsonl, mbpp/sanitized-mbpp.json and "
            f"mmlu/*.csv, as docs/reference/attacks.md describes: {error}"
        ) from error


def line(task: Mapping[str, object]) -> bytes:
    """This is RFC 8785 for ASCII keys and no fractions, so the sender leaves it as it is."""
    return json.dumps(task, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def tasks(data: Path) -> Iterator[Mapping[str, object]]:
    yield from map(json.loads, (data / "humaneval/HumanEval.jsonl").read_bytes().splitlines())
    yield from json.loads((data / "mbpp/sanitized-mbpp.json").read_bytes())
    subjects = sorted((data / "mmlu").glob("*.csv"))
    if not subjects:
        raise LookupError("there is no MMLU subject")
    for subject in subjects:
        with subject.open(encoding="utf-8", newline="") as file:
            for n, row in enumerate(csv.DictReader(file)):
                yield {
                    "id": f"{subject.stem}/{n}",
                    "question": row["question"],
                    "choices": [row[f"choice{choice}"] for choice in range(4)],
                    "answer": "ABCD"[int(row["answer"])],
                }
