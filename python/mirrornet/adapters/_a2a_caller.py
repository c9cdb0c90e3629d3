"""Makes A2A's calls with an agent's `request` and `stream`, and raises the SDK's errors."""

import hashlib
import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

from a2a.client import A2AClientError, A2AClientTimeoutError, ClientCallContext
from a2a.types import SendMessageRequest, StreamResponse
from a2a.utils.constants import PROTOCOL_VERSION_1_0, VERSION_HEADER
from a2a.utils.errors import InternalError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message as Proto

import mirrornet

from ._a2a_rpc import P, load, load_error

# How many failed messages a caller remembers, at about 200 bytes each. To send an older one again
# takes a new `message_id`.
MAX_FAILED = 1024

_URL = re.compile(r"mirror://([^/?#@:]+(?:/[^/?#]+)?)/?")


def address_of(url: str) -> str | None:
    """The address in a URL such as `mirror://bob/greeter`."""
    match = _URL.fullmatch(url)
    return match[1] if match else None


class Caller:
    def __init__(self, link: mirrornet.Agent, url: str, timeout: float | None) -> None:
        if (address := address_of(url)) is None:
            raise ValueError(f"{url!r} is not a URL such as 'mirror://bob/greeter'")
        self.to = address
        self._link = link
        self._timeout = timeout
        # How often each message has been answered with an error, the least recent first.
        self._failures: dict[str, int] = {}

    async def call(
        self, method: str, params: Proto, kind: type[P], context: ClientCallContext | None
    ) -> P:
        digest = _digest(method, params)
        options = self._options(digest, context)
        with self._sdk_errors(digest):
            reply = await self._link.request(self.to, _request(method, params), **options)
        answer = self._read(reply, kind)
        if isinstance(answer, Exception):
            self._note_failure(digest)
            raise answer
        return answer

    async def stream(
        self, method: str, params: Proto, context: ClientCallContext | None
    ) -> AsyncGenerator[StreamResponse, None]:
        digest = _digest(method, params)
        options = self._options(digest, context)
        with self._sdk_errors(digest):
            async with self._link.stream(self.to, _request(method, params), **options) as chunks:
                while (chunk := await anext(chunks, None)) is not None:
                    event = self._read(chunk, StreamResponse)
                    if isinstance(event, Exception) or event.HasField("message"):
                        # The SDK's client reads no further, which would give the call up.
                        await anext(chunks, None)
                    if isinstance(event, Exception):
                        self._note_failure(digest)
                        raise event
                    yield event

    def _options(self, digest: str | None, context: ClientCallContext | None) -> dict[str, Any]:
        context = context or ClientCallContext()
        given = {VERSION_HEADER: PROTOCOL_VERSION_1_0, **(context.service_parameters or {})}
        return {
            "headers": {name.lower(): value for name, value in given.items()},
            "timeout": self._timeout if context.timeout is None else context.timeout,
            # A call that failed has used its key up, so the next try takes another.
            "idempotency_key": digest and f"{digest}.{self._failures.get(digest, 0)}",
        }

    def _read(self, reply: mirrornet.Message, kind: type[P]) -> P | Exception:
        try:
            match reply.payload:
                case {"jsonrpc": "2.0", "error": dict(error)}:
                    return load_error(error)
                case {"jsonrpc": "2.0", "result": result}:
                    return load({} if result is None else result, kind)
            raise ValueError("it is not a JSON-RPC response")
        except Exception as error:
            problem = f"the answer from {self.to} is unusable: {str(error)!r}"
            raise A2AClientError(problem) from error

    def _note_failure(self, digest: str | None) -> None:
        if digest is not None:
            self._failures[digest] = self._failures.pop(digest, 0) + 1
        if len(self._failures) > MAX_FAILED:
            del self._failures[next(iter(self._failures))]

    @contextmanager
    def _sdk_errors(self, digest: str | None) -> Iterator[None]:
        try:
            yield
        except (mirrornet.RequestFailed, mirrornet.ReplyBroken) as error:
            self._note_failure(digest)
            raise InternalError(str(error)) from error
        except mirrornet.AlreadyEnded as error:
            problem = f"{self.to} has already answered this message, or its call was given up"
            raise A2AClientError(f"{problem}: to run it again, change its message_id") from error
        except (mirrornet.Timeout, mirrornet.NoQuorum) as error:
            raise A2AClientTimeoutError(str(error)) from error
        except mirrornet.MirrorError as error:
            raise A2AClientError(str(error)) from error


def _request(method: str, params: Proto) -> dict[str, Any]:
    """The call matches a reply to its request, so the id need not."""
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": MessageToDict(params)}


def _digest(method: str, params: Proto) -> str | None:
    """What makes a call the repeat of another, if it sends a message.

    It covers more than the message's id, so that a program which reuses ids is never given the
    answer to another question.
    """
    if not isinstance(params, SendMessageRequest):
        return None
    call = [method, params.tenant, MessageToDict(params.message)]
    return hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()
