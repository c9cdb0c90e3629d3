"""Grants, with which one agent lets another use some of its permissions."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timezone

from . import _native
from ._labels import Labelled, Outgoing


@dataclass(frozen=True)
class Grant:
    """A grant whose signatures have been verified, with what it allowed at that moment.

    `str(grant)` is its token. That is no secret, since only its grantee can use it.
    """

    id: str
    issuer: str
    grantee: str
    scopes: frozenset[str]
    """What it allows, which may be less than was asked for."""
    expires_at: datetime
    steps: int
    """How many it allows in all, used or not."""
    depth: int
    """How many more times it can be passed on."""
    _native: _native.Grant = field(repr=False, compare=False)

    def attach(self, payload: Outgoing) -> Labelled:
        """Puts the grant on a payload: to hand it to its grantee, or for the grantee to use it."""
        labelled = Labelled(payload)
        labelled._native = self._native.attach(labelled._native)
        return labelled

    def __str__(self) -> str:
        return self._native.token()


def wrap_grant(native: _native.Grant) -> Grant:
    id, issuer, grantee, scopes, expires, steps, depth = native.fields()
    expires_at = datetime.fromtimestamp(expires, timezone.utc)
    return Grant(id, issuer, grantee, frozenset(scopes), expires_at, steps, depth, native)
