"""What the two releases do when they meet: an agent ahead of its relays, or of another consumer."""

import json
import random
from pathlib import Path
from subprocess import PIPE

from lib.network import RECV, RELAYS, SEND, Network, Process, network, stop
from lib.script import TIMEOUT, require, wait_until

# Together they are several times the credit that a receiver gives a relay.
LARGE_MESSAGES = 48
LARGE_BYTES = 500_000


def run(mirror: Path, older: Path) -> None:
    print("Running agents of both releases side by side.")
    with network(older, protection="sealed") as net:
        relays = net.relays(RELAYS)
        require(send(net, mirror, ["early"]) != 0, "old relays took an upgraded agent's mail")
        require("has to be upgraded" in net.log("send"), "the agent did not say what to do")
        for done, (name, process) in enumerate(relays.items()):
            check_status(net, mirror, RELAYS[done:])
            stop(process)
            net.relays([name], mirror)
        check_status(net, mirror, [])
        print("  an agent refused old relays, and status named them at each step", flush=True)
        share_an_address(net, mirror, older)


def check_status(net: Network, mirror: Path, old_relays: list[str]) -> None:
    args = ["status", "--as", "alice", "--json", "--timeout", "30s"]
    written, _ = net.start("status", *args, stdout=PIPE, mirror=mirror).communicate(timeout=TIMEOUT)
    report = json.loads(written)
    require(report["sets"][0]["working"] == len(RELAYS), f"status reported {report}")
    named = [
        relay["name"]
        for relay in report["relays"]
        if any("earlier release" in finding["text"] for finding in relay["findings"])
    ]
    require(named == old_relays, f"status named {named} as old, and not {old_relays}")


def share_an_address(net: Network, mirror: Path, older: Path) -> None:
    """Mail that an old consumer skips holds up none of its other mail, and goes to a new one."""
    old_bob, by_old = start_consumer(net, older, "old")
    require(send(net, older, ["ready"]) == 0, "an old sender failed")
    wait_until("the old consumer to start", lambda: by_old.read_bytes() == b"ready\n")
    rng = random.Random(0)
    waiting = [rng.randbytes(LARGE_BYTES // 2).hex() for _ in range(LARGE_MESSAGES)]
    require(send(net, mirror, waiting) == 0, "an upgraded sender failed")
    others = ["small", rng.randbytes(LARGE_BYTES // 2).hex()]
    require(send(net, older, others, "--wait", "delivered") == 0, "old mail was held up")
    require(lines(by_old) == ["ready", *others], "the old consumer took the wrong mail")

    new_bob, by_new = start_consumer(net, mirror, "new")
    wait_until("the waiting mail", lambda: waiting[-1] in lines(by_new), pause=0.2)
    require(lines(by_new) == waiting, "the upgraded consumer took the wrong mail")
    later = [f"later {number}" for number in range(20)]
    require(send(net, older, later, "--wait", "delivered") == 0, "mail for both was held up")
    stop(old_bob)
    stop(new_bob)
    taken = [line for line in lines(by_old) + lines(by_new) if line in later]
    require(set(taken) == set(later), "mail for both consumers was lost")
    print(
        f"  {len(waiting)} messages waited beside an old consumer, and went to an upgraded one; "
        f"of {len(later)} that both could open, {len(taken) - len(later)} went to both",
        flush=True,
    )


def send(net: Network, binary: Path, messages: list[str], *flags: str) -> int:
    """Each release has a state of its own, so that its mail is not ordered after the other's."""
    state = net.directory / "states" / binary.relative_to("/")
    args = [*SEND, "--lines", "--state", str(state), "--timeout", "1m", *flags]
    process = net.start("send", *args, stdin=PIPE, mirror=binary)
    process.communicate("".join(f"{message}\n" for message in messages).encode(), TIMEOUT)
    return process.returncode


def start_consumer(net: Network, binary: Path, name: str) -> tuple[Process, Path]:
    output = net.directory / f"{name}.received"
    args = [*RECV, "--state", str(net.directory / name)]
    with output.open("wb") as file:
        return net.start(f"bob-{name}", *args, stdout=file.fileno(), mirror=binary), output


def lines(file: Path) -> list[str]:
    return file.read_text().splitlines()
