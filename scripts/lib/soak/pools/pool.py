"""Alice's numbered tasks, the workers that run them as bob, and the journal that those write."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

from lib.network import Network, Process
from lib.script import TIMEOUT, require, wait_until

# Its arguments are the journal and the worker. A payload is a number, and the seconds to work for.
COMMAND = """
read -r task seconds
echo "began $1 $task" >> "$0"
[ "$seconds" = 0 ] || sleep "$seconds"
echo "ended $1 $task" >> "$0"
"""
# A worker's name is that of its host, a hyphen and a number.
DEFAULT_HOST = "host1"
# Seconds of a task that is only there to keep a worker from taking all the others.
SHORT_TASK = 0.05
# How many of a worker's latest tasks it may still hold, because their receipts are on their way.
MOST_HELD = 10


@dataclass(frozen=True)
class Job:
    mirror: Path
    quick: bool
    seed: int


@dataclass(frozen=True)
class Run:
    worker: str
    # How many tasks that worker had begun before.
    turn: int
    # When the journal was seen to have it, by `time.monotonic`.
    at: float


class Pool:
    def __init__(self, net: Network) -> None:
        self.net = net
        self.sent = 0
        # The running workers, oldest first.
        self.workers: dict[str, Process] = {}
        self.runs: defaultdict[int, list[Run]] = defaultdict(list)
        self.ended: set[int] = set()
        # How many tasks each worker has begun.
        self.turns: Counter[str] = Counter()
        self._started = 0
        self._unshared: set[str] = set()
        # The turns of each worker that a fault may have made it lose.
        self._excused: defaultdict[str, set[int]] = defaultdict(set)
        self._journal = net.directory / "journal"
        self._journal.touch()
        self._position = 0
        self._sender = net.sender()

    def start(self, host: str = DEFAULT_HOST, state: str | None = None, shared: bool = True) -> str:
        """Starts a worker, with an empty state directory by default, and returns its name."""
        self._started += 1
        name = f"{host}-{self._started}"
        flags = ["--state", str(self.net.directory / "state" / (state or name))]
        if shared:
            flags += ["--shared", "--concurrency", "1"]
        else:
            self._unshared.add(name)
        command = ["sh", "-c", COMMAND, str(self._journal), name]
        self.workers[name] = self.net.start(name, "serve", "--as", "bob", *flags, "--", *command)
        return name

    def stop(self, names: Iterable[str], signal: Signals = SIGTERM) -> None:
        """Signals the workers at once, and waits for them."""
        names = list(names)
        if signal == SIGTERM:
            # A process that has only just started has no handler for it.
            self.wait("serving", lambda: all("serving at" in self.net.log(it) for it in names))
        stopping = {name: self.workers.pop(name) for name in names}
        for process in stopping.values():
            process.send_signal(signal)
        self.wait("workers to exit", lambda: all(it.poll() is not None for it in stopping.values()))
        self._read_journal()
        for name, process in stopping.items():
            expected = -SIGKILL if signal == SIGKILL else 0
            require(process.returncode == expected, f"{name} exited with {process.returncode}")
            if signal == SIGKILL:
                self.excuse(name, self.turns[name])
            elif name in self._unshared:
                # Only a pool's worker finishes its command by default.
                self._excused[name].add(self.turns[name] - 1)

    def send(self, count: int, seconds: float = 0) -> range:
        assert self._sender.stdin
        tasks = range(self.sent, self.sent + count)
        self.sent += count
        self._sender.stdin.write("".join(f"{task} {seconds:g}\n" for task in tasks).encode())
        self._sender.stdin.flush()
        return tasks

    def keep_busy(self) -> None:
        """Sends enough tasks that some are waiting for a worker."""
        self.send(max(0, 5 * len(self.workers) - (self.sent - len(self.ended))), SHORT_TASK)

    def await_working(self, names: Collection[str]) -> None:
        """Sends tasks until each of these workers has begun one."""

        def all_work() -> bool:
            self.keep_busy()
            return all(self.turns[name] for name in names)

        self.wait("every worker to begin a task", all_work)

    def await_all_ended(self) -> None:
        """It fails only after `TIMEOUT` in which no task has ended."""
        while len(self.ended) < self.sent:
            self._await_more_ended(len(self.ended))

    def wait(self, what: str, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            self._read_journal()
            for name, process in {**self.workers, "alice": self._sender}.items():
                require(process.poll() is None, f"{name} exited by itself")
            return condition()

        wait_until(what, holds)

    def excuse(self, worker: str, since_turn: int) -> None:
        """A fault that began at that turn is over. What the worker held meanwhile may run twice."""
        self._read_journal()
        self._excused[worker].update(range(since_turn - MOST_HELD, self.turns[worker] + MOST_HELD))

    def finish(self) -> int:
        """Checks that every task has ended, and returns how many ran more than once.

        A last worker with no state gets whatever the others have left unacknowledged.
        """
        self.await_all_ended()
        self.stop(self.workers)
        last = self.start()
        self.send(1)
        self.await_all_ended()
        self.stop([last])
        self._sender.communicate(timeout=TIMEOUT)
        require(self._sender.returncode == 0, f"alice exited with {self._sender.returncode}")
        repeated = {task: runs for task, runs in self.runs.items() if len(runs) > 1}
        for task, runs in repeated.items():
            sound = [run for run in runs if run.turn not in self._excused[run.worker]]
            require(len(sound) <= 1, f"no fault explains why task {task} ran as {runs}")
        return len(repeated)

    def _await_more_ended(self, ended: int) -> None:
        self.wait(f"{self.sent - ended} of {self.sent} tasks", lambda: len(self.ended) > ended)

    def _read_journal(self) -> None:
        with self._journal.open("rb") as file:
            file.seek(self._position)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._position += len(lines + newline)
        for line in lines.decode().splitlines():
            event, worker, *task = line.split()
            is_known = len(task) == 1 and task[0].isdigit() and int(task[0]) < self.sent
            require(is_known, f"a worker got a task that was never sent: {line}")
            if event == "ended":
                self.ended.add(int(task[0]))
            else:
                self.runs[int(task[0])].append(Run(worker, self.turns[worker], time.monotonic()))
                self.turns[worker] += 1
