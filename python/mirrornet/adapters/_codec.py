"""Python values as JSON and back, building only classes that the program itself has listed."""

import base64
import dataclasses
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from ._caller import from_base64

# How a class is taken apart into simpler values, and how it is put together again.
Converter = tuple[Callable[[Any], Any], Callable[[Any], Any]]

STANDARD: dict[type, Converter] = {
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    dict: (lambda value: [list(item) for item in value.items()], dict),
    bytes: (lambda value: base64.b64encode(value).decode(), from_base64),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
}


class Codec:
    """What JSON lacks is written `{"$": CLASS, "value": PARTS}`."""

    def __init__(self, types: Iterable[type], converters: dict[type, Converter]) -> None:
        self.converters = STANDARD | converters
        self.converters |= {kind: converter(kind) for kind in types if kind not in self.converters}
        self.builders = {kind.__name__: build for kind, (_, build) in self.converters.items()}
        if len(self.builders) < len(self.converters):
            raise ValueError("a class in types has the name of another, or of a built-in one")

    def dump(self, value: Any, instead: Callable[[str], Any] | None = None) -> Any:
        """A part that cannot be sent is an error, or else what `instead` makes of the reason."""
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return [self.dump(item, instead) for item in value]
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.dump(item, instead) for key, item in value.items()}
        if kind in self.converters:
            parts = self.converters[kind][0](value)
            return {"$": kind.__name__, "value": self.dump(parts, instead)}
        if isinstance(value, BaseException) and Exception in self.converters:
            return {"$": "Exception", "value": self.converters[Exception][0](value)}
        # Libraries mark text by subclassing it, as LangChain does for a message's `text`.
        if isinstance(value, str) and not isinstance(value, Enum):
            return str(value)
        reason = (
            f"a {kind.__name__} cannot be sent. If it is a dataclass, a pydantic model or an enum, "
            "add it to types on both sides"
        )
        if instead is None:
            raise TypeError(reason)
        return self.dump(instead(reason))

    def load(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.load(item) for item in data]
        if not isinstance(data, dict):
            return data
        if "$" not in data:
            return {key: self.load(item) for key, item in data.items()}
        if data["$"] not in self.builders:
            raise TypeError(f"add {data['$']!r} to types, on both sides")
        return self.builders[data["$"]](self.load(data["value"]))


def converter(kind: type[Any]) -> Converter:
    """Fields are taken as they stand, so that those of a subclass's type keep it."""
    if issubclass(kind, Enum):
        return lambda member: member.value, kind
    if issubclass(kind, BaseModel):
        if kind.__pydantic_root_model__:
            return lambda model: model.root, kind.model_validate
        return dict, lambda fields: kind.model_validate(fields, by_name=True)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
        return lambda value: {n: getattr(value, n) for n in names}, lambda fields: kind(**fields)
    raise TypeError(f"{kind.__name__} is not a dataclass, a pydantic model or an enum")
