"""A2A's JSON-RPC, as the payloads of calls. docs/internals/protocol.md specifies the binding.

They travel as JSON and not as protobuf or text, so that the guard reads their strings, and joins
those of a stream's events.
"""

import base64
from typing import Any, TypeVar

from a2a.client import A2AClientError
from a2a.utils.error_handlers import ERROR_INFO_TYPE, build_error_details
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError, InternalError
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message as Proto

# The one method that A2A lacks. Over HTTP, a card is at a well-known path.
GET_CARD = "GetAgentCard"

_ERRORS = {code: error for error, code in JSON_RPC_ERROR_CODE_MAP.items()}

P = TypeVar("P", bound=Proto)


def load(fields: Any, kind: type[P]) -> P:
    """Reads one of A2A's messages from its JSON. Like the SDK, it skips unknown fields."""
    if not isinstance(fields, dict):
        raise ValueError(f"a {kind.__name__} must be a JSON object")
    message: P = kind()
    ParseDict(fields, message, ignore_unknown_fields=True)
    _check_base64(fields, kind.DESCRIPTOR)
    return message


def dump_error(error: A2AError) -> dict[str, Any]:
    """The JSON-RPC error for the nearest of the SDK's classes that `error` is of."""
    kinds = (kind for kind in type(error).__mro__ if kind in JSON_RPC_ERROR_CODE_MAP)
    code = JSON_RPC_ERROR_CODE_MAP[next(kinds, InternalError)]
    return {"code": code, "message": str(error), "data": build_error_details(error)}


def load_error(fields: dict[str, Any]) -> Exception:
    """The SDK's exception for a JSON-RPC error."""
    code = fields["code"]
    message = str(fields["message"])
    error: Exception = A2AClientError(f"JSON-RPC error {code}: {message}")
    if code in _ERRORS:
        error = _ERRORS[code](message, data=_error_data(fields.get("data")))
    return error


def _error_data(details: Any) -> Any:
    for detail in details if isinstance(details, list) else []:
        if isinstance(detail, dict) and detail.get("@type") == ERROR_INFO_TYPE:
            return detail.get("metadata") or None
    return None


def _check_base64(value: Any, descriptor: Descriptor) -> None:
    """Protobuf also decodes base64 that is broken up or URL-safe, which the guard cannot read."""
    if isinstance(value, list):
        for each in value:
            _check_base64(each, descriptor)
    elif isinstance(value, dict):
        for field in descriptor.fields:
            for name in {field.name, field.json_name}:
                if (inner := value.get(name)) is not None:
                    _check_field(inner, field)


def _check_field(value: Any, field: FieldDescriptor) -> None:
    if field.type == FieldDescriptor.TYPE_BYTES:
        if base64.b64encode(base64.urlsafe_b64decode(value + "==")).decode() != value:
            raise ValueError(f"{field.name} must be plain base64, with padding")
    elif field.message_type is not None and field.message_type.file is field.file:
        _check_base64(value, field.message_type)
