"""Says what to install when a framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requires(framework: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        problem = f"this adapter needs {framework}, which could not be imported ({error})"
        raise ImportError(f"{problem}: {remedy}", name=error.name) from error
