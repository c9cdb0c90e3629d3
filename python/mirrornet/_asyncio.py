"""The asyncio interface."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Generator, Iterable, Mapping
from typing import Any

from . import _inspection, _native, _process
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
from ._serving import Handler, check_serving, serve_in_tasks
from ._verify import Compare, Verification, Verified
from ._waiting import YIELD_EVERY, Pending, Waiter, run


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
) -> Connecting:
    """Joins a network as the agent `name`. Use it with `async with`, or await it.

    It waits up to `timeout` seconds for a majority of the relays. `topology` defaults to
    `$MIRROR_TOPOLOGY` and then `topology.toml`. `key` and `state` default to the key in
    `$MIRROR_KEY` and to `$MIRROR_STATE`, and then to `keys/NAME.key` and `state/NAME` beside it.

    `credentials` is the line that `mirror invite` printed, and takes the place of the name and all
    files. It defaults to `$MIRROR_CREDENTIALS`.

    With `pins`, the public keys of operators, it runs only on topologies that one of them has
    signed. `version`, `artifact` and `capabilities` are what it presents against its card.

    Each of `checks` judges every message and reply. One that raises, or takes longer than
    `check_timeout` seconds, holds the message in quarantine.

    With `metrics`, which is `"HOST:PORT"` or a port on 127.0.0.1, it serves `/metrics`, `/healthz`
    and `/readyz` over HTTP until it is closed.
    """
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
    return Connecting(start_connecting(topology, name, options))


class Connecting:
    """What `connect` returns: an agent to await, or to enter with `async with`."""

    def __init__(self, call: _native.Call[_native.Agent]) -> None:
        self._call = call

    def __await__(self) -> Generator[Any, None, Agent]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Agent:
        self._agent = Agent(await run(self._call))
        return self._agent

    async def __aexit__(self, kind: object, raised: BaseException | None, *_: object) -> None:
        await self._agent.__aexit__(kind, raised)


class Agent(AgentBase):
    """One identity on a network, from `connect`. Tasks, event loops and threads can share it."""

    _submitted = 0

    async def send(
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
        """Sends a message to `agent` or `agent/inbox`, and waits until it has got as far as `wait`.

        It fails after `timeout` seconds without progress, or never if that is `None`. The message
        waits `ttl` seconds for its receiver, or else as long as the topology says. Cancelling does
        not call it back.

        `headers` are sealed with the payload. Of the messages that this agent sends to one address
        with one `idempotency_key`, only one is delivered, so a send that failed can be repeated.
        """
        attached = attachments(headers, idempotency_key)
        return await run(self._native.send(to, payload, attached, (wait, timeout, ttl)))

    async def submit(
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
        """Like `send`, but returns once the message is queued, with its outcome to await later.

        Messages that are queued together share rounds, which is the fast way to send many. It
        waits only while 32 MiB of messages to that address have no outcome yet.
        """
        attached = attachments(headers, idempotency_key)
        pending = Pending(
            await run(self._native.submit(to, payload, attached, (wait, timeout, ttl)))
        )
        self._submitted += 1
        if self._submitted % YIELD_EVERY == 0:
            await asyncio.sleep(0)
        return pending

    async def send_each(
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
        outcomes = await run(self._native.send_each(to, payload, attached, (wait, timeout, ttl)))
        return dict(zip(to, outcomes, strict=True))

    async def publish(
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
        """Sends a copy to each subscriber of a topic, which reads it in the inbox of that name.

        It raises only if no copy is sent. Otherwise `failed` in the result has the subscribers
        whose copies were not, which are also logged. With an `idempotency_key`, publishing again
        reaches only those.
        """
        attached = attachments(headers, idempotency_key)
        return await run(self._native.publish(topic, payload, attached, (wait, timeout, ttl)))

    async def request(
        self,
        to: str,
        payload: Outgoing,
        *,
        timeout: float | None = 30,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Message:
        """Sends a message, and returns the reply, which only the agent asked can give.

        Cancelling it cancels the handler. So does the timeout, unless it has an `idempotency_key`.
        Such a call outlives its caller, and a request with the same key joins it.
        """
        attached = attachments(headers, idempotency_key)
        return Message(await run(self._native.request(to, payload, attached, timeout)))

    def stream(
        self,
        to: str,
        payload: Outgoing,
        *,
        timeout: float | None = 30,
        headers: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> Stream:
        """Like `request`, for a reply that comes in chunks. The loop over it sends the request.

        `timeout` is for each chunk, and the handler waits for a slow reader. With an
        `idempotency_key`, a program that starts again gets the stream from the first chunk that
        it had not finished with. Asking for a chunk finishes with the one before.
        """
        attached = attachments(headers, idempotency_key)
        return Stream(self._native.stream(to, payload, attached, timeout))

    async def reply(
        self, request: Message, payload: Outgoing, *, headers: Headers | None = None
    ) -> Sent:
        """Answers a request, and acknowledges it once the answer is stored."""
        return await run(self._native.reply(request._native, payload, attachments(headers, None)))

    async def reply_error(self, request: Message, reason: str) -> Sent:
        """Answers a request with an error, which its sender gets as `RequestFailed`."""
        return await run(self._native.reply_error(request._native, reason))

    async def verify(
        self,
        to: Iterable[str],
        payload: Outgoing,
        *,
        agree: int,
        compare: Compare | None = None,
        timeout: float | None = 30,
    ) -> Verified:
        """Asks several agents, and returns once `agree` of them, a majority, answer alike.

        `compare` says whether two answers agree, in place of their canonical bytes; one that raises
        says no. With too few, the answers are held in quarantine and it raises `NoAgreement`.
        """
        with Verification(compare) as verification:
            call = verification.start(self._native, to, payload, agree, timeout)
            return verification.result(await run(call))

    async def authorize(self, message: Message, scope: str) -> None:
        """Raises `Denied` unless the sender of `message` may use `scope`.

        A message with a grant is judged by the grant alone, and takes one of its steps. One with
        none is allowed only what its sender holds in the topology.
        """
        await run(self._native.authorize(message._native, scope))

    async def revoke(self, id: str) -> None:
        """Makes this agent refuse the grant with that id for good, and those made under it."""
        await run(self._native.revoke(id))

    async def accept_revocation(self, message: Message) -> None:
        """Revokes the grant that came with `message`, if its sender issued it or one above it."""
        await run(self._native.accept_revocation(message._native))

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
        """Starts receiving at the agent's own address, or at `agent/name`.

        Asking for an open inbox again gives the same queue of messages. Those older than `max_age`
        seconds expire undelivered. With `auto_ack=False`, a loop over it acknowledges nothing.
        A message gets `attempts` attempts, or else 5, and then becomes a dead letter.
        Messages below `min_tier`, or not bound to the conversation `context`, are rejected.

        One consumer of an address gets every message, and any others stand by. With `shared`, this
        one is a worker in a pool, which is given a message when it asks for one, in no order.
        When it is closed, running handlers get `drain` seconds to finish: by default 20 in a
        worker, and otherwise none.
        """
        conversation = context_bytes(context)
        native = self._native.inbox(
            name, max_age, attempts, (shared, drain), min_tier, conversation
        )
        return Inbox(native, inbox_address(self.name, name), auto_ack)

    async def serve(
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
        """Runs `handler` for each message to `agent/name`, until it is cancelled or closed.

        What the handler returns is the reply to a request, and what it yields is streamed. If it
        raises, a request's caller gets the error, and a plain message is tried again. One that is
        not async runs on a thread. When a caller gives up, an async handler is cancelled, a
        generator is closed, and any other handler can see `message.cancelled`.

        Requests run side by side, and one sender's plain messages one at a time, in order. With
        `concurrency`, that many of any kind run at once. With `allow`, the messages of all other
        agents are rejected. The remaining options are those of `inbox`.
        """
        allowed = check_serving(handler, concurrency, allow, can_await=True)
        inbox = self.inbox(
            name,
            max_age=max_age,
            shared=shared,
            drain=drain,
            attempts=attempts,
            min_tier=min_tier,
            context=context,
        )
        async with inbox:
            await serve_in_tasks(inbox._native, handler, concurrency, allowed)

    async def queues(self, agent: str | None = None) -> Listing[Queue]:
        """What waits at the relays: all that this agent may see, or the mail from and to `agent`.

        Without `may_inspect` an agent sees its own mail, sent and waiting.
        """
        return _inspection.read_queues(await run(self._native.queues(agent)))

    async def who(self) -> Listing[Presence]:
        """Which agents are running, and which inboxes they read.

        Without `may_inspect` an agent sees itself and those that it may write to.
        """
        return _inspection.read_presence(await run(self._native.who()))

    async def trace(self, id: str) -> Trace:
        """What has become of the message with this id.

        Without `may_inspect`, one that this agent neither sent nor was sent is `unknown`.
        """
        return _inspection.read_trace(await run(self._native.trace(id)))

    async def preview_purge(self, to: str, *, sender: str | None = None) -> PurgePreview:
        """Finds what waits for an address. It takes `may_purge`, and changes nothing."""
        return _inspection.read_preview(await run(self._native.preview_purge(to, sender)))

    async def purge(self, preview: PurgePreview) -> Purged:
        """Rejects exactly the messages of a preview, for good.

        Mail that has come since is kept. After an error it is safe to call it again.
        """
        purging = self._native.purge(_inspection.native_preview(preview))
        return _inspection.read_purged(await run(purging))

    async def reload(self) -> None:
        """Puts the topology and key files in force again. After an error it runs on as it was."""
        await run(self._native.reload())

    async def close(self) -> None:
        """Finishes sending, writes out acknowledgements, and disconnects.

        It waits for the outcome of every submitted message, and raises if any failed whose outcome
        was not awaited. Other sends that are still waiting are stored, and then raise `Closed`.
        """
        await run(self._close())

    async def __aenter__(self) -> Agent:
        return self

    async def __aexit__(self, kind: object, raised: BaseException | None, *_: object) -> None:
        await run(self._close_after(raised))


class Stream(StreamBase):
    """The chunks of a reply, from `Agent.stream`, for `async for`. Each is a `Message`.

    Leaving the loop gives the call up, which cancels its handler. So does a wait for a chunk that
    is cancelled, `close`, the end of `async with`, or dropping the stream.
    """

    __slots__ = ()

    async def close(self) -> None:
        """Gives the call up, unless it has ended. A loop that is waiting for a chunk ends."""
        self._native.close()

    aclose = close

    def __aiter__(self) -> AsyncIterator[Message]:
        return _StreamLoop(self._for_a_loop())

    async def __anext__(self) -> Message:
        self._taken += 1
        try:
            if self._taken % YIELD_EVERY == 0:
                await asyncio.sleep(0)
            while (chunk := self._native.take()) is None and self._native.is_open():
                await Waiter(self._native)
        except BaseException:
            self._native.close()
            raise
        if chunk is None:
            raise StopAsyncIteration
        return Message(chunk)

    async def __aenter__(self) -> Stream:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._native.close()


class _StreamLoop(Stream):
    """Only its loop refers to it, so it is dropped as that is left, whoever has the stream."""

    __slots__ = ()

    def __aiter__(self) -> _StreamLoop:
        return self

    def __del__(self) -> None:
        self._native.close()


class Inbox(InboxBase):
    """The messages for one address, from `Agent.inbox`.

    `async for` acknowledges each message when it asks for the next. If the loop is left before
    that, the message comes again. The loop ends when the inbox is closed.
    """

    _received = 0

    async def recv(self, timeout: float | None = None) -> Message:
        """The next message, for the caller to `ack` or `reject`. Cancelling the wait loses none.

        It raises `Timeout` if none comes in `timeout` seconds.
        """
        return Message(await self._take(self._native.recv(timeout)))

    async def close(self) -> None:
        """Stops receiving, and leaves the unacknowledged messages with the relays."""
        await run(self._close())

    def __aiter__(self) -> AsyncIterator[Message]:
        return _Loop(self)

    async def __aenter__(self) -> Inbox:
        await run(self._native.opened())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _take(self, call: _native.Call[_native.Message]) -> _native.Message:
        # The pause comes first: cancelled in one after the call, the task would lose its message.
        self._received += 1
        if self._received % YIELD_EVERY == 0:
            await asyncio.sleep(0)
        return await run(call)


class _Loop(LoopBase[Inbox]):
    __slots__ = ()

    def __aiter__(self) -> _Loop:
        self._enter_again()
        return self

    async def __anext__(self) -> Message:
        try:
            while (message := readable(await self._inbox._take(self._next()))) is None:
                pass
        except Closed:
            self._inbox._native.raise_if_forked()
            await _process.stay_if_terminating()
            raise StopAsyncIteration from None
        return message
