"""Whether calls leave anything behind, in the memory or the state of an agent or a relay."""

import re
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE, Popen

from lib.network import RELAYS, Network, Process, kill, network
from lib.script import Failure, require

MIB = 1 << 20
# How far any one figure may rise above its greatest during the warm-up.
ALLOWANCE = 16 * MIB
# Everything is sampled after each batch of calls.
BATCHES = 20
WARM_UP_BATCHES = 4
ECHO = Path(__file__).with_name("echo.py")

# Bytes, by what was measured.
Sample = dict[str, int]


def run(mirror: Path, calls: int) -> None:
    batch = -(-calls // BATCHES)
    print(f"{batch * BATCHES:,} calls from Python, sealed. Memory and state in MiB:", flush=True)
    samples = []
    with network(mirror, protection="sealed") as net, ExitStack() as cleanup:
        nodes = net.relays(RELAYS)
        for name in ("bob", "alice"):
            nodes[name] = start_agent(net, name)
            cleanup.callback(kill, nodes[name])
        print(f"  {'Calls':>9}", *(f"{name:>13}" for name in nodes), flush=True)
        for done in range(1, BATCHES + 1):
            call(nodes["alice"], batch)
            sample = {}
            for name, process in nodes.items():
                sample[f"{name}'s memory"] = resident_memory(process)
                sample[f"{name}'s state"] = disk_use(net.directory / "state" / name)
            samples.append(sample)
            sizes = (f"{size / MIB:6.1f}" for size in sample.values())
            print(f"  {done * batch:9,}", *sizes, flush=True)
    check_growth(samples[:WARM_UP_BATCHES], samples[WARM_UP_BATCHES:])
    print("Passed.")


def start_agent(net: Network, name: str) -> Process:
    command = [sys.executable, str(ECHO), str(net.topology), name]
    with (net.directory / f"{name}.log").open("wb") as log:
        return Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, bufsize=0)


def call(caller: Process, count: int) -> None:
    assert caller.stdin and caller.stdout
    caller.stdin.write(b"%d\n" % count)
    require(caller.stdout.readline() == b"done\n", "the caller failed")


def check_growth(warm_up: list[Sample], later: list[Sample]) -> None:
    growth = {
        what: max(sample[what] for sample in later) - max(sample[what] for sample in warm_up)
        for what in warm_up[0]
    }
    most = max(growth, key=growth.__getitem__)
    print(f"After the warm-up, {most} grew most, by {growth[most] / MIB:.1f} MiB.")
    over = [what for what, grown in growth.items() if grown > ALLOWANCE]
    require(not over, f"{', '.join(over)} grew by more than {ALLOWANCE // MIB} MiB")


def resident_memory(process: Process) -> int:
    resident = re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    if not resident:
        raise Failure(f"a process exited by itself: {process.args!r}")
    return int(resident[1]) * 1024


def disk_use(directory: Path) -> int:
    total = 0
    for file in directory.rglob("*"):
        with suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total
