"""One long lane of messages, while relays and the receiver are killed with SIGKILL.

At most two relays are away at once. The seed repeats the order of the kills, but not their timing.
"""

import random
import time
from collections import Counter
from pathlib import Path

from lib.network import RECV, RELAYS, SEND, Network, T, kill, network
from lib.script import TIMEOUT, require, wait_until

from .reader import Reader, payload


def run(mirror: Path, messages: int, kills: int, seed: int) -> None:
    print(f"Sending {messages:,} messages through {kills} kills, with seed {seed}.", flush=True)
    began = time.monotonic()
    rng = random.Random(seed)
    victims = ["receiver" if turn % 3 == 0 else "relay" for turn in range(kills)]
    rng.shuffle(victims)
    with network(mirror) as net:
        soak = Soak(net, rng)
        for done, victim in enumerate(victims):
            burst = max(2, (messages - soak.sent) // (kills - done))
            soak.send_with_fault(victim, burst)
            if (done + 1) % 10 == 0:
                print(f"  {done + 1} kills, {soak.reader.seen:,} messages", flush=True)
        soak.finish()
    reader = soak.reader
    tally = Counter(victims)
    print(
        f"Passed in {time.monotonic() - began:.0f} s: {reader.seen:,} messages, none lost, altered "
        f"or out of order, through {tally['relay']} kills of relays and {tally['receiver']} of the "
        f"receiver.\n{reader.repeats:,} came again, exactly those written out but not yet "
        f"acknowledged. {reader.cut_lines} lines were cut short."
    )


class Soak:
    def __init__(self, net: Network, rng: random.Random) -> None:
        self.net = net
        self.rng = rng
        self.running = net.relays(RELAYS)
        # When each dead relay is to be started.
        self.dead: dict[str, float] = {}
        # A relay that has been started still counts as failed until both agents have reconnected.
        # The proof is its vote for a message with this number or more, which is newer than it.
        self.unproved = dict.fromkeys(RELAYS, 0)
        self.reader = Reader(net)
        self.sender = net.sender()
        self.sent = 0

    def send_with_fault(self, victim: str, burst: int) -> None:
        """Sends a burst of messages, and kills the victim somewhere in the middle of it."""

        def ready() -> bool:
            self.restart_due_relays()
            return victim == "receiver" or len(self.dead) + len(self.unproved) < T

        wait_until("relays to return", ready)
        before = self.rng.randrange(1, burst)
        self.send(before)
        time.sleep(self.rng.expovariate(1 / 0.005))
        if victim == "receiver":
            self.reader.restart()
        else:
            name = self.rng.choice([name for name in self.running if name not in self.unproved])
            kill(self.running.pop(name))
            self.dead[name] = time.monotonic() + self.rng.uniform(0, 0.5)
        self.send(burst - before)

    def restart_due_relays(self) -> None:
        """Restarts the relays that are due, and keeps a trickle going for them to vote on."""
        self.reader.check()
        require(self.sender.poll() is None, "the sender exited by itself")
        for name, process in self.running.items():
            require(process.poll() is None, f"{name} exited by itself")
        for name in [name for name, due in self.dead.items() if due <= time.monotonic()]:
            del self.dead[name]
            self.running |= self.net.relays([name])
            self.unproved[name] = self.sent
        voted = self.reader.voted
        self.unproved = {name: n for name, n in self.unproved.items() if voted[name] < n}
        self.send(1)

    def send(self, count: int) -> None:
        assert self.sender.stdin
        lines = (f"{payload(number)}\n" for number in range(self.sent, self.sent + count))
        self.sender.stdin.write("".join(lines).encode())
        self.sender.stdin.flush()
        self.sent += count

    def finish(self) -> None:
        self.sender.communicate(timeout=TIMEOUT)
        require(self.sender.returncode == 0, f"the sender exited with {self.sender.returncode}")

        def all_came() -> bool:
            self.reader.check()
            return self.reader.next >= self.sent

        wait_until("the last message", all_came)
        self.reader.stop()
        require(self.reader.seen == self.sent, "more messages came than were sent")
        # Whatever the relays still offer comes before a new message.
        self.net.output(*SEND, "last")
        first = self.net.output(*RECV, "--count", "1")
        require(first == b"last\n", "an acknowledged message came again")
