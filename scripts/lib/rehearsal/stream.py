"""Numbered messages from alice to bob, which must each arrive once and in order."""

import itertools
import json
import threading
from contextlib import suppress
from subprocess import PIPE

from lib.script import TIMEOUT, require, wait_until

from .machines import Machine

RATE = 50
# The sender stops by itself after an hour.
MOST = RATE * 3600


def message(number: int) -> str:
    return f"message {number} " + "x" * (20_000 if number % 50 == 0 else number % 500)


class Stream:
    def __init__(self, alice: Machine, bob: Machine) -> None:
        self.bob = bob
        self.receiver = bob.start("exec mirror recv --as bob --output json")
        self.sender = alice.start("exec mirror send --as alice --to bob --lines --timeout 2m", PIPE)
        self.sent = 0
        self.arrived: list[str] = []
        self.stopping = threading.Event()
        self.threads = [threading.Thread(target=f, daemon=True) for f in (self.feed, self.collect)]
        for thread in self.threads:
            thread.start()

    def feed(self) -> None:
        assert self.sender.stdin
        with suppress(BrokenPipeError), self.sender.stdin as pipe:
            while self.sent < MOST and not self.stopping.wait(1 / RATE):
                pipe.write(message(self.sent).encode() + b"\n")
                pipe.flush()
                self.sent += 1

    def collect(self) -> None:
        assert self.receiver.stdout
        for line in self.receiver.stdout:
            self.arrived.append(json.loads(line)["payload"])

    def flows(self) -> None:
        """Waits until messages that have yet to be sent have arrived."""
        wanted = self.sent + RATE // 2

        def caught_up() -> bool:
            require(self.sender.poll() is None, "the sender has stopped")
            return len(self.arrived) >= wanted

        wait_until("messages to arrive", caught_up)

    def finish(self) -> int:
        """Ends the stream, checks all of it, and returns its length."""
        self.stopping.set()
        require(self.sender.wait(TIMEOUT) == 0, "the sender reported a failure")
        wait_until("the last messages", lambda: len(self.arrived) >= self.sent)
        self.bob.run("kill $(pidof mirror)")
        self.threads[1].join(TIMEOUT)
        left = self.bob.run("mirror recv --as bob --timeout 2s").splitlines()
        pairs = itertools.zip_longest(self.arrived + left, map(message, range(self.sent)))
        for place, (got, sent) in enumerate(pairs):
            require(got == sent, f"message {place} is {got!r:.40}, and not {sent!r:.40}")
        return self.sent
