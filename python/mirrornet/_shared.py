"""What the asyncio and blocking interfaces have in common: all that never waits."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from . import _native, _process
from ._records import Dissent, Notice, RelayStatus

StrPath: TypeAlias = str | os.PathLike[str]


def connecting(
    topology: StrPath | None,
    name: str,
    key: StrPath | None,
    state: StrPath | None,
    timeout: float,
    allow_unsafe_topology: bool,
) -> _native.Call[_native.Agent]:
    _process.start()
    if topology is None:
        topology = os.environ.get("MIRROR_TOPOLOGY") or "topology.toml"
    return _native.connect(topology, name, key, state, timeout, allow_unsafe_topology)


def distinct(addresses: Iterable[str]) -> list[str]:
    if isinstance(addresses, str):
        raise TypeError("send_each takes a list of addresses, and send takes one")
    return list(dict.fromkeys(addresses))


class AgentBase:
    def __init__(self, native: _native.Agent) -> None:
        self._native = native
        self._name = native.name

    @property
    def name(self) -> str:
        return self._name

    def relays(self) -> list[RelayStatus]:
        """How the link to each relay stands, in the topology's order."""
        return [RelayStatus(*status) for status in self._native.relays()]

    def __repr__(self) -> str:
        return f"<Agent {self._name}>"


class InboxBase:
    def __init__(self, native: _native.Inbox, address: str, auto_ack: bool) -> None:
        self._native = native
        self._address = address
        self._auto_ack = auto_ack

    @property
    def address(self) -> str:
        return self._address

    def notices(self) -> list[Notice]:
        """What has gone wrong since the last call. Notices are also logged, as warnings."""
        return [Notice(*notice) for notice in self._native.notices()]

    def dissent(self) -> list[Dissent]:
        """Every relay that has contradicted a majority since the inbox was opened."""
        return [Dissent(relay, n, tuple(senders)) for relay, n, senders in self._native.dissent()]

    def __repr__(self) -> str:
        return f"<Inbox {self._address}>"


def address(agent: str, inbox: str | None) -> str:
    return agent if inbox is None else f"{agent}/{inbox}"
