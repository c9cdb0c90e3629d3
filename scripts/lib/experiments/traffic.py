"""Feeds a sender at a steady pace, and collects what a receiver delivers."""

import base64
import json
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lib.network import Process
from lib.script import wait_until


@dataclass(frozen=True)
class Delivery:
    payload: bytes
    # Of the round that it came in.
    digest: str
    dissented: list[str]
    # By `time.monotonic`.
    at: float


class Feeder(threading.Thread):
    """Writes lines to a sender in even bursts over some seconds, then closes its input.

    Halfway through, it waits for `gate` if there is one.
    """

    def __init__(
        self,
        sender: Process,
        lines: Sequence[bytes],
        bursts: int,
        seconds: float,
        gate: threading.Event | None = None,
    ):
        super().__init__(daemon=True)
        self.sender = sender
        self.lines = lines
        self.bursts = bursts
        self.seconds = seconds
        self.gate = gate
        # When each line so far was written, by `time.monotonic`.
        self.written: list[float] = []
        self.start()

    def run(self) -> None:
        assert self.sender.stdin
        # A sender that has given up stops reading, and says so with its exit status.
        with suppress(BrokenPipeError), self.sender.stdin as pipe:
            for burst in range(1, self.bursts + 1):
                if self.gate and burst > self.bursts // 2:
                    self.gate.wait()
                lines = self.lines[len(self.written) : len(self.lines) * burst // self.bursts]
                self.written += [time.monotonic()] * len(lines)
                pipe.write(b"".join(line + b"\n" for line in lines))
                pipe.flush()
                time.sleep(self.seconds / self.bursts)


class Collector(threading.Thread):
    """Reads a receiver's output until it ends."""

    def __init__(self, receiver: Process):
        super().__init__(daemon=True)
        self.receiver = receiver
        self.deliveries: list[Delivery] = []
        self.start()

    def await_count(self, count: int) -> None:
        wait_until(f"{count} deliveries", lambda: len(self.deliveries) >= count)

    def run(self) -> None:
        assert self.receiver.stdout
        with self.receiver.stdout as pipe:
            for message in map(json.loads, pipe):
                if "payload" in message:
                    payload = message["payload"].encode()
                else:
                    payload = base64.b64decode(message["payload_base64"])
                self.deliveries.append(
                    Delivery(payload, message["digest"], message["dissented"], time.monotonic())
                )
