"""The interface for programs without asyncio.

Each name means what it does in `mirrornet`, which has the details, and blocks its thread instead
of being awaited. Messages, outcomes and exceptions are the same classes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from . import _inspection, _process
from ._base import AgentBase, InboxBase, LoopBase, StreamBase, distinct_addresses, inbox_address
from ._checks import Check
from ._connect import ConnectOptions, start_connecting
from ._errors import Closed, MirrorError
from ._headers import Headers, attachments
from ._inspection import Listing, Presence, Purged, PurgePreview, Queue, Trace
from ._labels import Outgoing, context_bytes
from ._message import Message, readable
from ._native import Sent
from ._published import Published
from ._records import Names, StrPath, Tier, Wait
from ._serving import Handler, check_serving, serve_in_threads
from ._verify import Compare, Verification, Verified
from ._waiting import Pending, block, run_blocking

__all__ = ["Agent", "Inbox", "Stream", "connect"]


def connect(
    topology: StrPath | None = None,
    *,
    name: str | None = None,
    credentials: str | None = None,
    key: StrPath | None = None,
    state: StrPath | None = None,
    timeout: float | None = 10,
    allow_unsafe_topology: bool = False,
    pins: Names | None = None,
    version: str | None = None,
    artifact: str | None = None,
    capabilities: Names | None = None,
    checks: Mapping[str, Check] | None = None,
    check_timeout: float | None = 10,
    metrics: str | int | None = None,
) -> Agent:
    """Joins a network as the agent `name`, once a majority of the relays is connected."""
    options = ConnectOptions(
        credentials,
        key,
        state,
        timeout,
        allow_unsafe_topology,
        pins,
        version,
        artifact,
        capabilities,
        checks,
        check_timeout,
        metrics,
    )
    return Agent(run_blocking(start_connecting(topology, name, options)))


class Agent(AgentBase):
    """One identity on a network, from `connect`. Threads can share it, and `with` closes it."""

    def send(
        self,
        to: str,
        payload: Outgoing,
        *,
        wait: Wait = "stored",
        timeout: float | None = 30,
        ttl: float | None = None,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Sent:
        """Sends a message, and waits until it has got as far as `wait`."""
        attached = attachments(headers, idempotency_key)
        return run_blocking(self._native.send(to, payload, attached, (wait, timeout, ttl)))

    def submit(
        self,
        to: str,
        payload: Outgoing,
        *,
        wait: Wait = "stored",
        timeout: float | None = 30,
        ttl: float | None = None,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Pending[Sent]:
        """Like `send`, but returns once the message is queued. `result()` gives the outcome."""
        attached = attachments(headers, idempotency_key)
        return Pending(
            run_blocking(self._native.submit(to, payload, attached, (wait, timeout, ttl)))
        )

    def send_each(
        self,
        to: Iterable[str],
        payload: Outgoing,
        *,
        wait: Wait = "stored",
        timeout: float | None = 30,
        ttl: float | None = None,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> dict[str, Sent | MirrorError]:
        """Sends to several addresses at once. Each one's failure is logged and returned."""
        to = distinct_addresses(to)
        attached = attachments(headers, idempotency_key)
        outcomes = run_blocking(self._native.send_each(to, payload, attached, (wait, timeout, ttl)))
        return dict(zip(to, outcomes, strict=True))

    def publish(
        self,
        topic: str,
        payload: Outgoing,
        *,
        wait: Wait = "stored",
        timeout: float | None = 30,
        ttl: float | None = None,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Published:
        """Sends a copy to each subscriber of a topic. It raises only if no copy is sent."""
        attached = attachments(headers, idempotency_key)
        return run_blocking(self._native.publish(topic, payload, attached, (wait, timeout, ttl)))

    def request(
        self,
        to: str,
        payload: Outgoing,
        *,
        timeout: float | None = 30,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Message:
        """Sends a message, and returns the reply, which only the agent asked can give."""
        attached = attachments(headers, idempotency_key)
        return Message(run_blocking(self._native.request(to, payload, attached, timeout)))

    def stream(
        self,
        to: str,
        payload: Outgoing,
        *,
        timeout: float | None = 30,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Stream:
        """Like `request`, for a reply that comes in chunks. `timeout` is for each of them."""
        attached = attachments(headers, idempotency_key)
        return Stream(self._native.stream(to, payload, attached, timeout))

    def reply(self, request: Message, payload: Outgoing, *, headers: Headers | None = None) -> Sent:
        """Answers a request, and acknowledges it once the answer is stored."""
        return run_blocking(
            self._native.reply(request._native, payload, attachments(headers, None))
        )

    def reply_error(self, request: Message, reason: str) -> Sent:
        """Answers a request with an error, which its sender gets as `RequestFailed`."""
        return run_blocking(self._native.reply_error(request._native, reason))

    def verify(
        self,
        to: Iterable[str],
        payload: Outgoing,
        *,
        agree: int,
        compare: Compare | None = None,
        timeout: float | None = 30,
    ) -> Verified:
        """Asks several agents, and returns once `agree` of them, a majority, answer alike."""
        with Verification(compare) as verification:
            call = verification.start(self._native, to, payload, agree, timeout)
            return verification.result(run_blocking(call))

    def authorize(self, message: Message, scope: str) -> None:
        """Raises `Denied` unless the sender of `message` may use `scope`."""
        run_blocking(self._native.authorize(message._native, scope))

    def revoke(self, id: str) -> None:
        """Makes this agent refuse the grant with that id for good, and those made under it."""
        run_blocking(self._native.revoke(id))

    def accept_revocation(self, message: Message) -> None:
        """Revokes the grant that came with `message`, if its sender issued it or one above it."""
        run_blocking(self._native.accept_revocation(message._native))

    def inbox(
        self,
        name: str | None = None,
        *,
        max_age: float | None = None,
        auto_ack: bool = True,
        shared: bool = False,
        drain: float | None = None,
        attempts: int | None = None,
        min_tier: Tier | None = None,
        context: str | bytes | None = None,
    ) -> Inbox:
        """Starts receiving at the agent's own address, or at `agent/name`."""
        conversation = context_bytes(context)
        native = self._native.inbox(
            name, max_age, attempts, (shared, drain), min_tier, conversation
        )
        return Inbox(native, inbox_address(self.name, name), auto_ack)

    def serve(
        self,
        name: str | None,
        handler: Handler,
        *,
        concurrency: int | None = None,
        shared: bool = False,
        drain: float | None = None,
        attempts: int | None = None,
        allow: Names | None = None,
        max_age: float | None = None,
        min_tier: Tier | None = None,
        context: str | bytes | None = None,
    ) -> None:
        """Runs `handler` on a thread for each message to `agent/name`, until it is closed."""
        allowed = check_serving(handler, concurrency, allow, can_await=False)
        inbox = self.inbox(
            name,
            max_age=max_age,
            shared=shared,
            drain=drain,
            attempts=attempts,
            min_tier=min_tier,
            context=context,
        )
        with inbox:
            serve_in_threads(inbox._native, handler, concurrency, allowed)

    def queues(self, agent: str | None = None) -> Listing[Queue]:
        """What waits at the relays: all that it may see, or the mail from and to `agent`."""
        return _inspection.read_queues(run_blocking(self._native.queues(agent)))

    def who(self) -> Listing[Presence]:
        """Which agents are running, and which inboxes they read."""
        return _inspection.read_presence(run_blocking(self._native.who()))

    def trace(self, id: str) -> Trace:
        """What has become of the message with this id."""
        return _inspection.read_trace(run_blocking(self._native.trace(id)))

    def preview_purge(self, to: str, *, sender: str | None = None) -> PurgePreview:
        """Finds what waits for an address. It takes `may_purge`, and changes nothing."""
        return _inspection.read_preview(run_blocking(self._native.preview_purge(to, sender)))

    def purge(self, preview: PurgePreview) -> Purged:
        """Rejects exactly the messages of a preview, for good."""
        purging = self._native.purge(_inspection.native_preview(preview))
        return _inspection.read_purged(run_blocking(purging))

    def reload(self) -> None:
        """Puts the topology and key files in force again. After an error it runs on as it was."""
        run_blocking(self._native.reload())

    def close(self) -> None:
        """Finishes sending, and disconnects. It raises if a submitted message failed unread."""
        run_blocking(self._close())

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, *_: object) -> None:
        run_blocking(self._close_after(raised))


class Stream(StreamBase):
    """The chunks of a reply, from `Agent.stream`, for `for`. Each is a `Message`.

    Leaving the loop gives the call up, which cancels its handler. So does `close`, the end of
    `with`, or dropping the stream.
    """

    __slots__ = ()

    def close(self) -> None:
        """Gives the call up, unless it has ended. A loop that is waiting for a chunk ends."""
        self._native.close()

    def __iter__(self) -> Iterator[Message]:
        return _StreamLoop(self._for_a_loop())

    def __next__(self) -> Message:
        try:
            while (chunk := self._native.take()) is None and self._native.is_open():
                block(self._native)
        except BaseException:
            self._native.close()
            raise
        if chunk is None:
            raise StopIteration
        return Message(chunk)

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self._native.close()


class _StreamLoop(Stream):
    """Only its loop refers to it, so it is dropped as that is left, whoever has the stream."""

    __slots__ = ()

    def __iter__(self) -> _StreamLoop:
        return self

    def __del__(self) -> None:
        self._native.close()


class Inbox(InboxBase):
    """The messages for one address, from `Agent.inbox`.

    `for` acknowledges each message when it asks for the next. If the loop is left before that, the
    message comes again. The loop ends when the inbox is closed.
    """

    def recv(self, timeout: float | None = None) -> Message:
        """The next message, for the caller to `ack` or `reject`, or `Timeout`."""
        return Message(run_blocking(self._native.recv(timeout)))

    def close(self) -> None:
        """Stops receiving, and leaves the unacknowledged messages with the relays."""
        run_blocking(self._close())

    def __iter__(self) -> Iterator[Message]:
        return _Loop(self)

    def __enter__(self) -> Inbox:
        run_blocking(self._native.opened())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Loop(LoopBase[Inbox]):
    __slots__ = ()

    def __iter__(self) -> _Loop:
        self._enter_again()
        return self

    def __next__(self) -> Message:
        try:
            while (message := readable(run_blocking(self._next()))) is None:
                pass
        except Closed:
            self._inbox._native.raise_if_forked()
            _process.block_if_terminating()
            raise StopIteration from None
        return message
