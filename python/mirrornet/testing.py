"""Real relays on this machine, for tests that want to see what an attack or a crash does."""

from __future__ import annotations

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal

from ._errors import ConfigError, MirrorError

__all__ = ["Network", "command", "network"]

# Seconds to wait for something that takes a fraction of one on an idle machine.
_TIMEOUT = 60


def network(
    agents: Iterable[str] = ("alice", "bob"),
    *,
    relays: int = 5,
    protection: Literal["quorum", "signed", "sealed"] = "sealed",
    limits: Mapping[str, str | int] | None = None,
    rules: Mapping[str, str] | None = None,
    topics: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
) -> Network:
    """A network that runs inside `with` or `async with`, and leaves no process or file behind.

    `limits` is the topology's table of that name, such as `{"grace": "200ms"}`. `rules` has
    lines of TOML for agents' entries, such as `{"bob": 'tier = "supervisor"'}`. `topics` has the
    keys of each topic, such as `{"events": {"subscribers": ["bob"]}, "news": {}}`.
    """
    if isinstance(agents, str):
        raise TypeError("agents is a list of names")
    if topics is not None and not isinstance(topics, Mapping):
        raise TypeError('topics is a dict such as {"events": {"subscribers": ["bob"]}}')
    return Network(
        tuple(agents), relays, protection, dict(limits or {}), dict(rules or {}), dict(topics or {})
    )


def command() -> list[str]:
    """The start of a command line that runs this package's `mirror`, whatever is on the PATH."""
    return [sys.executable, "-m", "mirrornet"]


@dataclass(eq=False)
class _RelayProcess:
    """One honest relay, or some that collude."""

    relays: tuple[str, ...]
    popen: subprocess.Popen[bytes]
    log: Path
    # The adversary's options, or none for an honest relay.
    attack: Sequence[str]


class Network:
    """Relays `r1`, `r2`, ..., each a process, and keys for some agents. `network` makes one.

    Its methods block until the change has been made. Agents then reconnect by themselves.
    """

    directory: Path
    """The temporary directory, which has the keys, the state and the relays' logs."""
    topology: Path
    """The file to connect with, from any process."""
    relays: tuple[str, ...]
    agents: tuple[str, ...]

    def __init__(
        self,
        agents: tuple[str, ...],
        k: int,
        protection: str,
        limits: Mapping[str, str | int],
        rules: Mapping[str, str],
        topics: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    ) -> None:
        self.agents = agents
        self.relays = tuple(f"r{n}" for n in range(1, k + 1))
        self._protection = protection
        self._limits = limits
        self._rules = rules
        self._topics = topics or {}
        self._running: list[_RelayProcess] = []
        self._cleanup = ExitStack()
        self._owner = os.getpid()

    def compromise(
        self,
        *relays: str,
        attack: str = "tamper",
        forgery: str | None = None,
        victim: str | None = None,
        options: Sequence[str] = (),
    ) -> None:
        """Replaces relays with ones that collude in an attack, on `victim` alone if there is one.

        `mirror adversary --help` lists the attacks, the forgeries, and what `options` can add.
        """
        flags = [f"--attack={attack}", *options]
        flags += [f"--forgery={forgery}"] if forgery else []
        flags += [f"--victim={victim}"] if victim else []
        # The command checks its flags before it prints its help, and so before any relay stops.
        self._mirror("adversary", "--as=r1", *flags, "--help")
        self.kill(*relays)
        self._start([(relays, flags)])

    def kill(self, *relays: str) -> None:
        """Ends relays without warning, as a crash does. What they had synced stays on disk."""
        if not relays or not set(relays) <= set(self.relays):
            raise ConfigError(f"name some of the relays {', '.join(self.relays)}, not {relays!r}")
        affected = [process for process in self._running if set(process.relays) & set(relays)]
        self._end(affected)
        # Colluders share a process, so those that were not named start again.
        survivors = [(tuple(r for r in p.relays if r not in relays), p.attack) for p in affected]
        self._start([(names, attack) for names, attack in survivors if names])

    def restart(self, *relays: str) -> None:
        """Starts relays again, honest, whether they were running, killed or compromised."""
        self.kill(*relays)
        self._start([((relay,), ()) for relay in dict.fromkeys(relays)])

    def fired(self) -> dict[str, int]:
        """Ends every compromise, and returns how many hostile acts each relay carried out.

        The relays come back honest. A test of a defence should check that its attack took place.
        """
        acts: dict[str, int] = {}
        for process in [process for process in self._running if process.attack]:
            process.popen.terminate()
            if process.popen.wait(_TIMEOUT) != 0 or process.popen.stdout is None:
                raise MirrorError(f"the adversary failed:\n{_text(process.log)}")
            acts |= json.load(process.popen.stdout)["fired"]
            self.restart(*process.relays)
        return acts

    def __enter__(self) -> Network:
        self._owner = os.getpid()
        try:
            self._create()
            self._start([((relay,), ()) for relay in self.relays])
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() == self._owner:
            self._cleanup.close()

    async def __aenter__(self) -> Network:
        starting = asyncio.ensure_future(asyncio.to_thread(self.__enter__))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            await asyncio.wait([starting])
            self.__exit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _create(self) -> None:
        made = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mirrornet-"))
        self._cleanup.callback(lambda: self._end(self._running.copy()))
        self.directory = Path(made)
        self.topology = self.directory / "topology.toml"
        self._mirror(
            "init",
            made,
            f"--relays={len(self.relays)}",
            f"--agents={','.join(self.agents)}",
            f"--protection={self._protection}",
        )
        text = self.topology.read_text(encoding="utf-8")
        text = re.sub("(?m)^address = .*", lambda _: f'address = "{self._reserve_address()}"', text)
        for agent, rules in self._rules.items():
            if agent not in self.agents:
                raise ConfigError(f"there are rules for {agent!r}, which is not among the agents")
            # After its key, so that the rules can end in tables such as [agent.quarantine].
            end = text.index("\n", text.index("\nkey = ", text.index(f'name = "{agent}"')) + 1)
            text = f"{text[:end]}\n{rules}{text[end:]}"
        text += _table("[limits]", self._limits) if self._limits else ""
        for name, keys in self._topics.items():
            text += _table("[[topic]]", {"name": name, **keys})
        self.topology.write_text(text, encoding="utf-8")

    def _reserve_address(self) -> str:
        """An address that no other program is given, even while its relay is stopped.

        The system picks a port, which then stays bound on 127.0.0.1. The relay listens on the same
        port of another loopback address, which is made from this process's id.
        """
        for _ in range(1000):
            with ExitStack() as bound, suppress(OSError):
                udp = bound.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                udp.bind(("127.0.0.1", 0))
                port = udp.getsockname()[1]
                bound.enter_context(socket.socket()).bind(("127.0.0.1", port))
                if sys.platform != "linux":
                    # There is no other loopback address, so the relay needs this one back.
                    return f"127.0.0.1:{port}"
                self._cleanup.push(bound.pop_all())
                return f"{IPv4Address('127.64.0.0') + os.getpid()}:{port}"
        raise MirrorError("found no free ports on 127.0.0.1")

    def _mirror(self, *args: str) -> None:
        line = [*command(), *args]
        done = subprocess.run(line, capture_output=True, env=_environment(), timeout=_TIMEOUT)
        if done.returncode != 0:
            raise ConfigError(done.stderr.decode(errors="replace").strip())

    def _start(self, groups: Iterable[tuple[tuple[str, ...], Sequence[str]]]) -> None:
        started = [self._spawn(relays, attack) for relays, attack in groups]
        deadline = time.monotonic() + _TIMEOUT
        for process in started:
            while not all(f"{r} is listening on" in _text(process.log) for r in process.relays):
                if process.popen.poll() is not None or time.monotonic() > deadline:
                    self._end([process])
                    names = ", ".join(process.relays)
                    raise ConfigError(f"{names} did not start:\n{_text(process.log)}")
                time.sleep(0.01)

    def _spawn(self, relays: tuple[str, ...], attack: Sequence[str]) -> _RelayProcess:
        role = "adversary" if attack else "relay"
        args = [role, f"--topology={self.topology}", f"--as={','.join(relays)}", *attack]
        log = self.directory / f"{relays[0]}.log"
        with log.open("wb") as stderr:
            popen = subprocess.Popen(
                [sys.executable, "-m", "mirrornet._exit_with_parent", *args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=_environment(),
                # A Ctrl-C is for the test, whose agents may still have things to tell the relays.
                start_new_session=True,
            )
        self._running.append(_RelayProcess(relays, popen, log, attack))
        return self._running[-1]

    def _end(self, processes: Sequence[_RelayProcess]) -> None:
        for process in processes:
            with process.popen:
                process.popen.kill()
            self._running.remove(process)


def _table(heading: str, keys: Mapping[str, object]) -> str:
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f"\n{heading}\n{lines}"


def _environment() -> dict[str, str]:
    """Settings such as MIRROR_PIN are meant for some real network."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MIRROR_")}


def _text(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace").strip()
