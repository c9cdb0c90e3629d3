"""Marks text from a less trusted source before it goes into a prompt."""

from . import _native


def frame(content: str, source: str) -> str:
    """Wraps low-trust `content` for a prompt, unchanged, between two lines that it cannot contain.

    `source` says where it came from. Whether a model respects the frame is up to the model.
    """
    return _native.frame(content, source)
