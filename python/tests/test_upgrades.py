"""What was written for an earlier release, run on this one."""

import subprocess
import sys
from pathlib import Path

import mirrornet

PROGRAM = Path(__file__).resolve().parents[2] / "tests/fixtures/readme-v1/program.txt"


def test_the_program_of_the_first_readme_runs_unchanged():
    with mirrornet.testing.network(["planner", "coder"], relays=3) as net:
        line = [sys.executable, PROGRAM]
        printed = subprocess.check_output(line, cwd=net.directory, text=True, timeout=120)
    assert "planner {'task': 'Review the parser'}" in printed and "coder says: Done." in printed
