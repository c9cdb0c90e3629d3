"""A rolling upgrade under traffic: the relays one at a time, and then one agent after the other.

Alice calls bob, and they send each other mail, some of it to an inbox that is read only at the end.
On a limited topology bob may only answer, so his replies depend on the permits in her requests.
While only one of them is upgraded, the newer one's mail waits and calls may fail.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from subprocess import PIPE
from threading import Event, Lock

from lib.network import RELAYS, Network, Process, network, stop
from lib.script import TIMEOUT, require, wait_until

from . import mixed
from .reader import payload

# The calls, and the messages in each flow of mail, that every stage of the upgrade waits for.
CALLS_PER_STAGE = 6
MESSAGES_PER_STAGE = 25
TIMED_OUT = 3
# It writes twice, so that a stream from it can have two chunks.
SERVED = "cat; sleep 0.05; printf ."


@dataclass(frozen=True)
class Release:
    binary: Path
    is_new: bool

    def __str__(self) -> str:
        return "new" if self.is_new else "old"


def run(mirror: Path, older: Path) -> None:
    old = Release(older, is_new=False)
    new = Release(mirror, is_new=True)
    mixed.run(mirror, older)
    for is_limited, order in product([False, True], [["alice", "bob"], ["bob", "alice"]]):
        topology = "a limited" if is_limited else "an open"
        print(f"Upgrading the relays, {order[0]} and then {order[1]}, on {topology} topology.")
        with network(older, protection="sealed") as net:
            if is_limited:
                net.add_to_entry("alice", 'may_send_to = ["bob"]\nmay_receive_from = []')
                net.add_to_entry("bob", 'may_send_to = []\nmay_receive_from = ["alice"]')
            relays = net.relays(RELAYS)
            traffic = Traffic(net, old, is_limited)
            with repeating(traffic.send_mail, traffic.calls.make_one) as check:
                traffic.await_progress(check)
                for name, process in relays.items():
                    stop(process)
                    net.relays([name], mirror)
                    traffic.await_progress(check)
                for agent in order:
                    traffic.upgrade(agent, new)
                    traffic.await_progress(check)
            for mail in traffic.mail:
                mail.finish(new)
            traffic.calls.finish()
    print("Passed: no mail was lost, altered, repeated or out of order.")
    print("No call failed whose two ends had the same release.")


@contextmanager
def repeating(*steps: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Repeats each step on a thread of its own. What it yields raises any step's failure."""
    done = Event()

    def repeat(step: Callable[[], None]) -> None:
        while not done.wait(0.04):
            step()

    def check() -> None:
        for thread in threads:
            if thread.done():
                thread.result()

    with ThreadPoolExecutor(len(steps)) as pool:
        threads = [pool.submit(repeat, step) for step in steps]
        try:
            yield check
        finally:
            done.set()
    check()


class Traffic:
    def __init__(self, net: Network, release: Release, is_limited: bool) -> None:
        self.calls = Calls(net, release)
        self.mail = [
            Mail(net, release, sender, recipient, inbox)
            for sender, recipient in [("alice", "bob"), ("bob", "alice")]
            for inbox in ["now", "later"]
            if sender == "alice" or not is_limited
        ]

    def send_mail(self) -> None:
        for mail in self.mail:
            mail.send_one()

    def upgrade(self, agent: str, release: Release) -> None:
        self.calls.upgrade(agent, release)
        for mail in self.mail:
            mail.upgrade(agent, release)

    def await_progress(self, check: Callable[[], None]) -> None:
        calls = self.calls.made + CALLS_PER_STAGE
        goals = [(mail, mail.submitted + MESSAGES_PER_STAGE) for mail in self.mail]

        def has_progressed() -> bool:
            check()
            return self.calls.made >= calls and all(mail.progress() >= n for mail, n in goals)

        wait_until("mail and calls to go on", has_progressed, pause=0.1)


class Mail:
    """Numbered messages to one inbox. A new sender gives each a header and an idempotency key."""

    def __init__(
        self, net: Network, release: Release, sender: str, recipient: str, inbox: str
    ) -> None:
        self.net = net
        self.sender = sender
        self.recipient = recipient
        self.inbox = inbox
        self.reports = net.directory / f"{recipient}-{inbox}.sent"
        self.arrivals = net.directory / f"{recipient}-{inbox}.received"
        self.lock = Lock()
        self.releases = {sender: release, recipient: release}
        self.submitted = 0
        # How many messages the old sender sent, and how many the old receiver took.
        self.sent_by_old = 0
        self.taken_by_old = 0
        self.waited = 0
        self.sending = self.start_sender(release)
        self.receiving = self.start_receiver(release) if inbox == "now" else None

    def send_one(self) -> None:
        with self.lock:
            assert self.sending.stdin
            self.sending.stdin.write(f"{payload(self.submitted)}\n".encode())
            self.sending.stdin.flush()
            self.submitted += 1

    def progress(self) -> int:
        must_wait = self.releases[self.sender].is_new and not self.releases[self.recipient].is_new
        return count_lines(self.arrivals if self.receiving and not must_wait else self.reports)

    def upgrade(self, agent: str, release: Release) -> None:
        self.releases[agent] = release
        if agent == self.sender:
            with self.lock:
                self.end_sender()
                self.sent_by_old = self.submitted
                self.sending = self.start_sender(release)
            return
        if self.releases[self.sender].is_new:
            self.waited = count_lines(self.reports) - self.sent_by_old
        if self.receiving:
            stop(self.receiving)
            self.taken_by_old = count_lines(self.arrivals)
            self.receiving = self.start_receiver(release)

    def finish(self, release: Release) -> None:
        """What came must be exactly what was reported as sent."""
        self.end_sender()
        self.receiving = self.receiving or self.start_receiver(release)
        wait_until("the last message", lambda: self.progress() >= self.submitted, pause=0.1)
        stop(self.receiving)
        sent = [json.loads(line)["id"] for line in self.reports.read_bytes().splitlines()]
        came = [json.loads(line) for line in self.arrivals.read_bytes().splitlines()]
        require(len(sent) == len(came) == self.submitted, f"{len(came)} of {len(sent)} came")
        require(self.taken_by_old <= self.sent_by_old, "an old receiver opened new mail")
        for number, message in enumerate(came):
            expected = {"id": sent[number], "payload": payload(number), "late": False}
            if number >= self.sent_by_old:
                key = f"mail:{number - self.sent_by_old + 1}"
                expected |= {"headers": {"release": "new"}, "idempotency_key": key}
            require(expected.items() <= message.items(), f"expected {expected}, and got {message}")
        print(
            f"  mail to {self.recipient}/{self.inbox}: all {len(came):,} came, "
            f"{self.sent_by_old - self.taken_by_old:,} from old to new and "
            f"{self.waited:,} after waiting for the receiver's upgrade",
            flush=True,
        )

    def start_sender(self, release: Release) -> Process:
        args = ["send", "--as", self.sender, "--to", f"{self.recipient}/{self.inbox}"]
        args += ["--lines", "--json", "--timeout", f"{TIMEOUT}s"]
        if release.is_new:
            args += ["--header", "release=new", "--idempotency-key", "mail"]
        return self.start(release, args, self.reports)

    def start_receiver(self, release: Release) -> Process:
        args = ["recv", "--as", self.recipient, "--inbox", self.inbox, "--output", "json"]
        return self.start(release, args, self.arrivals)

    def start(self, release: Release, args: list[str], output: Path) -> Process:
        name = f"{output.name}-{release}"
        with output.open("ab") as file:
            return self.net.start(
                name, *args, stdin=PIPE, stdout=file.fileno(), mirror=release.binary
            )

    def end_sender(self) -> None:
        self.sending.communicate(timeout=TIMEOUT)
        require(self.sending.returncode == 0, f"a sender exited with {self.sending.returncode}")


class Calls:
    """Alice's calls to bob, one after another. Once upgraded, she takes turns at each kind."""

    def __init__(self, net: Network, release: Release) -> None:
        self.net = net
        self.releases = {"alice": release, "bob": release}
        self.server = self.start_server(release)
        self.made = 0
        self.lock = Lock()
        # How the calls went, by the releases at their two ends.
        self.outcomes: Counter[tuple[str, str]] = Counter()

    def upgrade(self, agent: str, release: Release) -> None:
        with self.lock:
            if agent == "bob":
                stop(self.server)
                self.server = self.start_server(release)
            self.releases[agent] = release

    def make_one(self) -> None:
        with self.lock:
            caller = self.releases["alice"]
            server = self.releases["bob"]
            self.outcomes[f"{caller} caller, {server} server", self.call(caller, server)] += 1
            self.made += 1

    def call(self, caller: Release, server: Release) -> str:
        kinds = {
            "plain": [],
            "keyed": ["--idempotency-key", f"call-{self.made}", "--header", "release=new"],
            "streamed": ["--stream"],
        }
        kind = list(kinds)[self.made % len(kinds)] if caller.is_new else "plain"
        text = payload(self.made)
        timeout = "1m" if caller == server else "1s"
        args = ["request", "--as", "alice", "--to", "bob/job", "--json", "--timeout", timeout, text]
        process = self.net.start("request", *args, *kinds[kind], stdout=PIPE, mirror=caller.binary)
        written, _ = process.communicate(timeout=TIMEOUT)
        if caller != server and process.returncode == TIMED_OUT:
            return "timed out"
        what = f"a {kind} call from {caller} to {server}"
        require(process.returncode == 0, f"{what} exited with {process.returncode}")
        chunks = [json.loads(line)["payload"] for line in written.splitlines()]
        require("".join(chunks) == f"{text}.", f"{what} got {chunks}")
        return f"{kind} answered"

    def finish(self) -> None:
        stop(self.server)
        for state in dict.fromkeys(state for state, _ in self.outcomes):
            counts = [f"{n} {kind}" for (it, kind), n in self.outcomes.items() if it == state]
            print(f"  calls, {state}: {', '.join(counts)}", flush=True)

    def start_server(self, release: Release) -> Process:
        args = ["serve", "--as", "bob", "--inbox", "job", "--", "sh", "-c", SERVED]
        return self.net.start(f"serve-{release}", *args, mirror=release.binary)


def count_lines(file: Path) -> int:
    return file.read_bytes().count(b"\n")
