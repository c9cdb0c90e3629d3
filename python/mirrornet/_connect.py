"""Turns the arguments of `connect` into a native call."""

import os
from collections.abc import Mapping

from . import _native, _process
from ._checks import Check, start_checks
from ._records import Names, StrPath


class ConnectOptions:
    """The options of `connect`, with the environment that the `mirror` command also reads."""

    def __init__(
        self,
        credentials: str | None,
        key: StrPath | None,
        state: StrPath | None,
        timeout: float | None,
        allow_unsafe_topology: bool,
        pins: Names | None,
        version: str | None,
        artifact: str | None,
        capabilities: Names | None,
        checks: Mapping[str, Check] | None,
        check_timeout: float | None,
        metrics: str | int | None,
    ) -> None:
        self.credentials = credentials
        self.key = key
        self.state = state
        self.timeout = timeout
        self.allow_unsafe_topology = allow_unsafe_topology
        # An empty string stays, to be refused: a pin that failed to load must not mean no pin.
        self.pins = _listed(pins, os.environ.get("MIRROR_PIN", ()))
        self.version = version or os.environ.get("MIRROR_CARD_VERSION") or None
        self.artifact = artifact or os.environ.get("MIRROR_CARD_ARTIFACT") or None
        self.capabilities = _listed(capabilities, os.environ.get("MIRROR_CARD_CAPABILITY") or ())
        self.metrics = None if metrics is None else str(metrics)
        self.checks = start_checks(checks or {}, check_timeout)


def start_connecting(
    topology: StrPath | None, name: str | None, options: ConnectOptions
) -> _native.Call[_native.Agent]:
    _process.start()
    return _native.connect(topology, name, options)


def _listed(given: Names | None, default: Names) -> list[str]:
    if given is None:
        given = default
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given)]
