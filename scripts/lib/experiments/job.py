"""What an experiment is given, and what it gives back."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

Row = dict[str, str | int | float]
Step = TypeVar("Step")


@dataclass(frozen=True)
class Job:
    mirror: Path
    # Each is one line of canonical JSON, and no two are the same.
    payloads: list[bytes]
    quick: bool
    seed: int
    topologies: list[Path]
    # A binary from before forward secrecy.
    older: Path | None = None


@dataclass
class Result:
    title: str
    # The table. Every row has the same keys.
    rows: list[Row] = field(default_factory=list)
    svg: str = ""
    # A sentence for each promise that broke.
    broken: list[str] = field(default_factory=list)
    # Further records, for the JSON alone.
    details: list[Row] = field(default_factory=list)
    # Why this machine cannot run the experiment, if it cannot.
    skipped: str = ""

    def table(self) -> str:
        """The title and the rows, in Markdown."""
        cells = [list(self.rows[0]), *([str(cell) for cell in row.values()] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = (" | ".join(map(str.ljust, row, widths)) for row in cells)
        return f"{self.title}\n\n" + "".join(f"| {line} |\n" for line in lines)

    def write(self, out: Path, name: str, job: Job) -> None:
        record = {
            "version": 1,
            "experiment": name,
            "quick": job.quick,
            "seed": job.seed,
            "payloads": len(job.payloads),
            "broken": self.broken,
            "rows": self.rows,
            "details": self.details,
        }
        files = {"json": json.dumps(record, indent=1) + "\n", "md": self.table(), "svg": self.svg}
        for suffix, text in files.items():
            if text:
                (out / f"{name}.{suffix}").write_text(text, encoding="utf-8")


def progress(
    name: str, steps: Sequence[Step], label: Callable[[Step], str] = str
) -> Iterator[Step]:
    """Yields each step, after saying on standard error how far the experiment has got."""
    began = time.monotonic()
    for done, step in enumerate(steps, 1):
        elapsed = time.monotonic() - began
        print(f"{name} {done}/{len(steps)} at {elapsed:.0f} s: {label(step)}", file=sys.stderr)
        yield step


def exit_status(broken: Sequence[str]) -> int:
    """Lists the promises that broke, and returns 1 if there are any."""
    for promise in broken:
        print(f"BROKEN {promise}", file=sys.stderr)
    print(f"{len(broken)} check(s) failed." if broken else "Every promise held.", file=sys.stderr)
    return 1 if broken else 0
