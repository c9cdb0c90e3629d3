"""Judges everything that a receiver writes, over its many lives."""

import hashlib
import json
import shutil
import sqlite3
import struct
import tempfile
from contextlib import closing
from pathlib import Path
from threading import Thread

from lib.network import RELAYS, Network, Process, kill, stop
from lib.script import Failure, require

# `mirror recv` writes at most two batches ahead of its synced acknowledgements.
MOST_UNACKNOWLEDGED = 2_000
# The status of an accepted range in the ledger.
ACCEPTED = 1


def payload(number: int) -> str:
    """The text of a message, which anyone can work out from its number."""
    return f"{number} {hashlib.shake_128(str(number).encode()).hexdigest(8 + number % 120)}"


class Reader:
    def __init__(self, net: Network) -> None:
        self.net = net
        self.lane = ""
        # How many different messages have been written out, and how many lines repeated one.
        self.seen = 0
        self.repeats = 0
        self.cut_lines = 0
        # The number that the next line must have.
        self.next = 0
        # The newest message that each relay has voted for in time to be counted.
        self.voted = dict.fromkeys(RELAYS, -1)
        self.error: Exception | None = None
        self.process, self.thread = self.start()

    def check(self) -> None:
        if self.error:
            raise Failure(str(self.error)) from self.error
        require(self.process.poll() is None, "the receiver exited by itself")

    def restart(self) -> None:
        """Kills the receiver. The next must start at exactly the first unacknowledged message."""
        self.check()
        kill(self.process)
        self.finish()
        ahead = self.next - self.acknowledged
        require(ahead <= MOST_UNACKNOWLEDGED, f"{ahead} messages were written, not acknowledged")
        self.next = self.acknowledged
        self.process, self.thread = self.start()

    def stop(self) -> None:
        self.check()
        stop(self.process)
        self.finish()
        require(self.acknowledged == self.seen, "a clean stop left messages unacknowledged")

    def start(self) -> tuple[Process, Thread]:
        self.acknowledged = self.next
        process = self.net.receiver()
        thread = Thread(target=self.read, args=[process], daemon=True)
        thread.start()
        return process, thread

    def finish(self) -> None:
        """Reads what a receiver that has ended left in the pipe and on the disk."""
        self.thread.join()
        if self.error:
            raise Failure(str(self.error)) from self.error
        require("gap:" not in self.net.log("bob"), "the receiver reported a gap")
        on_disk = acknowledged(self.net.directory / "state/bob/inboxes")
        require(on_disk >= self.acknowledged, "the receiver forgot an acknowledgement")
        require(on_disk <= self.next, f"message {self.next} was acknowledged but never written")
        self.acknowledged = on_disk

    def read(self, process: Process) -> None:
        assert process.stdout
        try:
            with process.stdout as lines:
                for line in lines:
                    self.judge(line)
        except Exception as error:
            self.error = error

    def judge(self, line: bytes) -> None:
        # A line that the kill cut short was not written, and has to come again.
        if not line.endswith(b"\n"):
            self.cut_lines += 1
            return
        message = json.loads(line)
        self.lane = self.lane or message["id"].rpartition(":")[0]
        expected = {
            "id": f"{self.lane}:{self.next}",
            "from": "alice",
            "payload": payload(self.next),
            "dissented": [],
            "late": False,
        }
        if not expected.items() <= message.items():
            raise Failure(f"expected {expected}, and got {message}")
        self.voted.update(dict.fromkeys(message["agreed"], self.next))
        self.repeats += self.next < self.seen
        self.next += 1
        self.seen = max(self.seen, self.next)


def acknowledged(inboxes: Path) -> int:
    """How many messages the ledger of the one inbox records as accepted, all from the start of one
    lane. It reads a copy, so that recovering from the crash is left to the receiver. The format is
    in docs/internals/storage.md."""
    database = next(inboxes.glob("*/store.db"), None)
    if database is None:
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(database.parent, scratch, dirs_exist_ok=True)
        with closing(sqlite3.connect(Path(scratch, database.name))) as db:
            lanes = db.execute("SELECT value FROM records WHERE substr(key, 1, 1) = x'02'")
            # Two times come before the ranges, and one follows them.
            spans = b"".join(value[16:-8] for (value,) in lanes)
    count = 0
    for start, end, status in struct.iter_unpack(">QQBx", spans):
        require((start, status) == (count, ACCEPTED), f"the ledger holds {spans.hex()}")
        count = end
    return count
