"""Reaches the messages that lie anywhere inside a value, to say whose words they are."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")


def rewritten(value: Any, change: Callable[[Any, Any], Any], key: Any = None) -> Any:
    """A copy of `value` in which each part is what `change` makes of it, the outermost first.

    `change` is also given the key or the field's name that the part is under, if any.
    """
    value = change(value, key)
    if type(value) in (list, tuple):
        return type(value)(rewritten(item, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(rewritten(item, change) for item in value)
    if type(value) is dict:
        return {name: rewritten(item, change, name) for name, item in value.items()}
    fields = {name: rewritten(item, change, name) for name, item in _fields(value).items()}
    if fields:
        value = copy.copy(value)
    for name, item in fields.items():
        # This way reaches a frozen class too.
        object.__setattr__(value, name, item)
    return value


def find_all(value: Any, kinds: type[T] | tuple[type[T], ...]) -> list[T]:
    if isinstance(value, kinds):
        return [value]
    if type(value) in (list, tuple):
        parts = value
    else:
        parts = (value if type(value) is dict else _fields(value)).values()
    return [found for part in parts for found in find_all(part, kinds)]


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(vars(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}
