"""What a streamed call is made of: any number of events, and then one result.

An event travels as JSON rather than as text, because that is where the guard joins a model's
tokens. Canonical JSON would sort its keys and turn 1.0 into 1, so it is written to survive that.
"""

import json
from dataclasses import dataclass
from typing import Any

# The largest integer that canonical JSON holds exactly.
_MAX_EXACT = 2**53 - 1


@dataclass(frozen=True)
class Result:
    value: Any


def pack(value: Any) -> Any:
    """An object has a dot before each key, and under `order` each one's place when sorted."""
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    if isinstance(value, dict):
        places = {key: place for place, key in enumerate(sorted(value))}
        fields = {f".{key}": pack(item) for key, item in value.items()}
        return {**fields, "order": [places[key] for key in value]}
    if isinstance(value, float) or (isinstance(value, int) and abs(value) > _MAX_EXACT):
        return {"number": json.dumps(value)}
    return value


def unpack(data: Any) -> Any:
    match data:
        case list():
            return [unpack(item) for item in data]
        case {"number": str(text)}:
            if not isinstance(number := json.loads(text), int | float):
                raise ValueError("a number is something else")
            return number
        case dict():
            keys = sorted(key for key in data if key.startswith("."))
            if sorted(data["order"]) != list(range(len(keys))):
                raise ValueError("an object's order does not list each of its keys once")
            return {keys[place][1:]: unpack(data[keys[place]]) for place in data["order"]}
    return data
