"""What goes beside a payload: headers, an idempotency key and trace context."""

import sys
from collections.abc import Mapping
from typing import TypeAlias

Headers: TypeAlias = Mapping[str, str]
Attachments: TypeAlias = tuple[Headers | None, str | None, list[tuple[str, str]] | None]

_TRACING_MODULE = "opentelemetry.trace"


def attachments(headers: Headers | None, idempotency_key: str | None) -> Attachments:
    """The program's own, which the native half checks, and the current trace context."""
    # Every send comes here, so it does without the call of `is_tracing`.
    if _TRACING_MODULE not in sys.modules:
        return headers, idempotency_key, None
    from ._tracing import trace_headers

    return headers, idempotency_key, trace_headers(headers if isinstance(headers, Mapping) else {})


def is_tracing() -> bool:
    """Whether the program has imported OpenTelemetry. Until then, nothing here does."""
    return _TRACING_MODULE in sys.modules
