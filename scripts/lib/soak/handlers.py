"""Failing commands under `mirror serve`, while it and the relays get SIGTERM and SIGKILL.

Half of the signals to `serve` go to its commands too, and half are followed by the loss of its
state directory. A command must get the whole payload of the message whose id it is given. Attempts
that did not fail may be used up only as far as the SIGKILLs explain it. At the end the command is
mended, and after `mirror dead retry --all` every message must have been handled.
"""

import json
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals
from subprocess import PIPE

from lib.network import RELAYS, Network, Process, T, network
from lib.script import TIMEOUT, require, wait_until

SENDERS = [f"sender{n}" for n in range(1, 9)]
ATTEMPTS = 3
# How many attempts at a message fail, and what share of the messages has each figure.
FAILURES = {0: 90, 1: 5, ATTEMPTS - 1: 2, ATTEMPTS: 3}
# A payload is its number in its lane, and its failures. The pause gives signals something to hit.
COMMAND = """
cd "$0" || exit
read -r number failures
echo "began $MIRROR_ID $number" >> journal
sleep 0.02
[ "$MIRROR_ATTEMPT" -gt "$failures" ] || [ -e mended ] || exit 1
echo "handled $MIRROR_ID $number" >> journal
"""

# A sender, and a message's number in its lane.
Key = tuple[str, int]


@dataclass(frozen=True)
class Fault:
    victim: str
    signal: Signals
    with_commands: bool = False
    loses_state: bool = False


FAULTS = [Fault("relay", signal) for signal in (SIGTERM, SIGKILL) * 2] + [
    Fault("serve", signal, with_commands, loses_state)
    for signal in (SIGTERM, SIGKILL)
    for with_commands in (False, True)
    for loses_state in (False, True)
]


def run(mirror: Path, messages: int, cycles: int, seed: int) -> None:
    """Sends about `messages`, and brings about each of the faults `cycles` times."""
    faults = FAULTS * cycles
    print(f"Serving {messages:,} messages through {len(faults)} faults, with seed {seed}.")
    began = time.monotonic()
    rng = random.Random(seed)
    rng.shuffle(faults)
    with network(mirror, protection="sealed") as net:
        soak = Soak(net, rng)
        for done, fault in enumerate(faults, 1):
            soak.send_with_fault(fault, messages // len(faults))
            if done % 20 == 0:
                print(f"  {done} faults, {len(soak.failures):,} messages", flush=True)
        dead = soak.settle()
        handled = soak.journal.handled.copy()
        soak.retry_dead_letters()
    crashed = [key for key in dead if soak.failures[key] < ATTEMPTS]
    repeated = sum(times > 1 for times in handled.values())
    signals = Counter((fault.victim, fault.signal.name) for fault in faults)
    counts = ", ".join(
        f"{n} {signal} to {victim}" for (victim, signal), n in sorted(signals.items())
    )
    print(
        f"Passed in {time.monotonic() - began:.0f} s, through {counts}, and "
        f"{sum(fault.loses_state for fault in faults)} losses of serve's state.\n"
        f"Of {len(soak.failures):,} messages, {len(handled):,} were handled, {repeated} of them "
        f"more than once. {len(dead)} became dead letters, {len(crashed)} of them through a "
        "SIGKILL, and all were handled when they were retried."
    )


class Soak:
    def __init__(self, net: Network, rng: random.Random) -> None:
        self.net = net
        self.rng = rng
        self.journal = Journal(net.directory / "journal")
        # Each message that was sent, with how many of its attempts fail.
        self.failures: dict[Key, int] = {}
        self.sent: Counter[str] = Counter()
        self.crashes = 0
        for name in SENDERS:
            net.output("topology", "add-agent", name)
        self.relays = net.relays(RELAYS)
        self.senders = {
            name: net.start(name, "send", "--as", name, "--to", "bob", "--lines", stdin=PIPE)
            for name in SENDERS
        }
        self.server = self.serve()

    def send_with_fault(self, fault: Fault, burst: int) -> None:
        """Sends a burst, and brings the fault about while some of it is still to be handled."""
        for _ in range(burst):
            self.send(self.rng.choice(SENDERS))
        target = len(self.failures) - self.rng.randrange(burst // 4, burst)

        def has_got_there() -> bool:
            self.check()
            return len(self.journal.began) >= target

        wait_until(f"{target} messages to begin", has_got_there)
        if fault.victim == "relay":
            self.stop_a_relay(fault.signal)
        else:
            self.restart_server(fault)

    def settle(self) -> set[Key]:
        """Waits until every message is handled or a dead letter, and returns the dead ones."""
        self.start_relays(self.stopped_relays())
        for name, sender in self.senders.items():
            sender.communicate(timeout=TIMEOUT)
            require(sender.returncode == 0, f"{name} exited with {sender.returncode}")
        self.senders = {}
        dead: set[Key] = set()

        def all_settled() -> bool:
            self.check()
            dead.update(self.dead_letters())
            return self.failures.keys() <= self.journal.handled.keys() | dead

        wait_until("every message to be handled or a dead letter", all_settled, pause=0.5)
        require(dead <= self.dead_letters(), "a dead letter has gone")
        require(dead | self.journal.began <= self.failures.keys(), "a message was made up")
        # Only a crash may use up a sound attempt, and it interrupts one message of each sender.
        crashed = [key for key in dead if self.failures[key] < ATTEMPTS]
        lost_attempts = sum(ATTEMPTS - self.failures[key] for key in crashed)
        require(lost_attempts <= self.crashes * len(SENDERS), f"{crashed} were given up early")
        return dead

    def retry_dead_letters(self) -> None:
        (self.net.directory / "mended").touch()

        def all_handled() -> bool:
            self.check()
            self.net.output("dead", "retry", "--as", "bob", "--all")
            return self.failures.keys() <= self.journal.handled.keys() and not self.dead_letters()

        wait_until("the dead letters to be handled", all_handled, pause=0.5)

    def send(self, name: str) -> None:
        [failures] = self.rng.choices(list(FAILURES), list(FAILURES.values()))
        number = self.sent[name]
        self.sent[name] += 1
        self.failures[name, number] = failures
        lines = self.senders[name].stdin
        assert lines
        lines.write(f"{number} {failures}\n".encode())
        lines.flush()

    def check(self) -> None:
        self.journal.read()
        for name, process in {**self.relays, **self.senders, "serve": self.server}.items():
            require(process.poll() is None, f"{name} exited by itself")

    def dead_letters(self) -> set[Key]:
        listed = self.net.output("dead", "list", "--as", "bob", "--json")
        letters = [json.loads(line) for line in listed.splitlines()]
        for letter in letters:
            is_right = letter["attempts"] == ATTEMPTS and letter["from"] == key_of(letter["id"])[0]
            require(is_right, f"a dead letter is wrong: {letter}")
        return {key_of(letter["id"]) for letter in letters}

    def serve(self) -> Process:
        command = ["sh", "-c", COMMAND, str(self.net.directory)]
        words = ["serve", "--as", "bob", "--attempts", str(ATTEMPTS), "--", *command]
        server = self.net.start("bob", *words)
        wait_until("serve", lambda: "serving at" in self.net.log("bob") or bool(server.poll()))
        return server

    def restart_server(self, fault: Fault) -> None:
        commands = descendants(self.server.pid) if fault.with_commands else []
        end(self.server, fault.signal, commands)
        self.crashes += fault.signal == SIGKILL
        if fault.loses_state:
            shutil.rmtree(self.net.directory / "state/bob")
        self.server = self.serve()

    def stop_a_relay(self, signal: Signals) -> None:
        """It stays down until its place among the t that may fail is needed."""
        stopped = self.stopped_relays()
        if len(stopped) == T:
            self.start_relays([self.rng.choice(stopped)])
        end(self.relays.pop(self.rng.choice(sorted(self.relays))), signal, [])

    def stopped_relays(self) -> list[str]:
        return [name for name in RELAYS if name not in self.relays]

    def start_relays(self, names: list[str]) -> None:
        self.relays |= self.net.relays(names)


class Journal:
    """What the served commands have written down."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        self.began: set[Key] = set()
        self.handled: Counter[Key] = Counter()
        path.touch()

    def read(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self.position)
            lines = file.read().rpartition(b"\n")
        self.position += len(lines[0] + lines[1])
        for line in lines[0].decode().splitlines():
            event, message_id, *payload = line.split()
            key = key_of(message_id)
            require(payload == [str(key[1])], f"a command got the wrong payload: {line}")
            self.began.add(key)
            self.handled.update([key] if event == "handled" else [])


def key_of(message_id: str) -> Key:
    sender, _, number = message_id.split(":")
    return sender, int(number)


def end(process: Process, signal: Signals, others: list[int]) -> None:
    """Signals a process and the others at once, as a service manager does, and waits for it."""
    process.send_signal(signal)
    for pid in others:
        with suppress(ProcessLookupError):
            os.kill(pid, signal)
    status = process.wait(TIMEOUT)
    expected = -SIGKILL if signal == SIGKILL else 0
    require(status == expected, f"{process.args!r} exited with {status} on {signal.name}")


def descendants(ancestor: int) -> list[int]:
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    parents = {int(pid): int(parent) for pid, parent in map(str.split, table.splitlines())}
    found = [ancestor]
    for known in found:
        found += [pid for pid, parent in parents.items() if parent == known]
    return found[1:]
