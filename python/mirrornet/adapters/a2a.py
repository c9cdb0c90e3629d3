"""A2A: the SDK's own clients and request handlers, at URLs such as `mirror://bob/greeter`."""

import dataclasses
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any

from ._admission import Admission
from ._caller import TIMEOUT, AnyAgent, as_async_agent
from ._imports import requires

with requires("the A2A SDK 1.4", "pip install 'mirrornet[a2a]'"):
    from a2a import types
    from a2a.client import (
        AgentCardResolutionError,
        Client,
        ClientCallContext,
        ClientCallInterceptor,
        ClientConfig,
        ClientFactory,
    )
    from a2a.client.transports import ClientTransport
    from a2a.server.cluster import VersionedTaskStore
    from a2a.server.request_handlers import RequestHandler
    from a2a.utils.constants import PROTOCOL_VERSION_1_0
    from a2a.utils.errors import A2AError
    from google.protobuf.empty_pb2 import Empty

    from ._a2a_caller import Caller, address_of
    from ._a2a_rpc import GET_CARD
    from ._a2a_server import Server

__all__ = ["BINDING", "MirrorClientFactory", "MirrorTransport", "serve"]

BINDING = "MIRROR"
"""The `protocol_binding` of a card's interface whose URL is `mirror://AGENT/INBOX`."""


async def serve(
    link: AnyAgent,
    handler: RequestHandler,
    *,
    inbox: str,
    allow: Iterable[str],
    card: types.AgentCard | None = None,
    shared: bool = False,
) -> None:
    """Serves a request handler and its card to `allow`, until cancelled or `link` closes.

    In each call's `ServerCallContext`, `user.user_name` is the agent that called, and
    `state["mirror"]` is its `Message`. `card` defaults to the handler's own. With `shared` it is
    one of a pool of workers, which need one `VersionedTaskStore` and one `event_stream`.
    """
    admission = Admission(link, allow)
    if not isinstance(handler, RequestHandler):
        kind = type(handler).__name__
        raise TypeError(f"serve takes a RequestHandler, such as DefaultRequestHandler, not {kind}")
    if card is None and (card := getattr(handler, "agent_card", None)) is None:
        raise TypeError(f"a {type(handler).__name__} has no agent_card, so pass card=")
    store = getattr(handler, "task_store", None)
    if shared and store is not None and not isinstance(store, VersionedTaskStore):
        raise ValueError("a pool's workers must share a store such as VersionedDatabaseTaskStore")
    await admission.serve(inbox, Server(admission, handler, card).handle, shared)


class MirrorClientFactory(ClientFactory):
    """The SDK's `ClientFactory`, whose clients call as the agent `link`.

    They use no other binding unless `config` lists it, and then only for a card that lacks
    `BINDING`. To choose the order yourself, list that too. `timeout` is the seconds to wait for an
    answer or an event, where a call's `ClientCallContext` has none.
    """

    def __init__(
        self, link: AnyAgent, config: ClientConfig | None = None, *, timeout: float | None = TIMEOUT
    ) -> None:
        config = config or ClientConfig()
        if BINDING not in config.supported_protocol_bindings:
            bindings = [BINDING, *config.supported_protocol_bindings]
            config = dataclasses.replace(
                config, supported_protocol_bindings=bindings, use_client_preference=True
            )
        super().__init__(config)
        self._link = as_async_agent(link)
        self._timeout = timeout
        self.register(BINDING, lambda card, url, _: MirrorTransport(link, card, url, timeout))

    async def get_card(
        self, url: str, signature_verifier: Callable[[types.AgentCard], None] | None = None
    ) -> types.AgentCard:
        """Fetches the card of the agent at `url`, over the quorum.

        Once it is verified, `url` becomes its only interface, so that it cannot lead a client to
        another agent or around the relays. If that changes it, it loses its signatures.
        """
        caller = Caller(self._link, url, self._timeout)
        try:
            card = await caller.call(GET_CARD, Empty(), types.AgentCard, None)
        except A2AError as error:
            problem = f"could not fetch the card at {url}: {error}"
            raise AgentCardResolutionError(problem) from error.__cause__ or error
        if signature_verifier is not None:
            signature_verifier(card)
        _keep_only_interface(card, url)
        return card

    async def create_from_url(
        self,
        url: str,
        interceptors: list[ClientCallInterceptor] | None = None,
        relative_card_path: str | None = None,
        resolver_http_kwargs: dict[str, Any] | None = None,
        signature_verifier: Callable[[types.AgentCard], None] | None = None,
    ) -> Client:
        """A client of the agent at `url`. The card's path and the HTTP options are for HTTP."""
        if url.lower().startswith(("http://", "https://")):
            return await super().create_from_url(
                url, interceptors, relative_card_path, resolver_http_kwargs, signature_verifier
            )
        return self.create(await self.get_card(url, signature_verifier), interceptors)


class MirrorTransport(ClientTransport):
    """Carries one client's calls to `url`. A factory of your own can `register` it as `BINDING`.

    A message runs once. Sending it again, even from a new process, joins its call.
    """

    def __init__(
        self, link: AnyAgent, card: types.AgentCard, url: str, timeout: float | None = TIMEOUT
    ) -> None:
        self._caller = Caller(as_async_agent(link), url, timeout)
        self._card = card

    async def send_message(
        self, request: types.SendMessageRequest, *, context: ClientCallContext | None = None
    ) -> types.SendMessageResponse:
        return await self._caller.call("SendMessage", request, types.SendMessageResponse, context)

    def send_message_streaming(
        self, request: types.SendMessageRequest, *, context: ClientCallContext | None = None
    ) -> AsyncGenerator[types.StreamResponse, None]:
        return self._caller.stream("SendStreamingMessage", request, context)

    def subscribe(
        self, request: types.SubscribeToTaskRequest, *, context: ClientCallContext | None = None
    ) -> AsyncGenerator[types.StreamResponse, None]:
        return self._caller.stream("SubscribeToTask", request, context)

    async def get_task(
        self, request: types.GetTaskRequest, *, context: ClientCallContext | None = None
    ) -> types.Task:
        return await self._caller.call("GetTask", request, types.Task, context)

    async def list_tasks(
        self, request: types.ListTasksRequest, *, context: ClientCallContext | None = None
    ) -> types.ListTasksResponse:
        return await self._caller.call("ListTasks", request, types.ListTasksResponse, context)

    async def cancel_task(
        self, request: types.CancelTaskRequest, *, context: ClientCallContext | None = None
    ) -> types.Task:
        return await self._caller.call("CancelTask", request, types.Task, context)

    async def create_task_push_notification_config(
        self, request: types.TaskPushNotificationConfig, *, context: ClientCallContext | None = None
    ) -> types.TaskPushNotificationConfig:
        method = "CreateTaskPushNotificationConfig"
        return await self._caller.call(method, request, types.TaskPushNotificationConfig, context)

    async def get_task_push_notification_config(
        self,
        request: types.GetTaskPushNotificationConfigRequest,
        *,
        context: ClientCallContext | None = None,
    ) -> types.TaskPushNotificationConfig:
        method = "GetTaskPushNotificationConfig"
        return await self._caller.call(method, request, types.TaskPushNotificationConfig, context)

    async def list_task_push_notification_configs(
        self,
        request: types.ListTaskPushNotificationConfigsRequest,
        *,
        context: ClientCallContext | None = None,
    ) -> types.ListTaskPushNotificationConfigsResponse:
        kind = types.ListTaskPushNotificationConfigsResponse
        return await self._caller.call("ListTaskPushNotificationConfigs", request, kind, context)

    async def delete_task_push_notification_config(
        self,
        request: types.DeleteTaskPushNotificationConfigRequest,
        *,
        context: ClientCallContext | None = None,
    ) -> None:
        await self._caller.call("DeleteTaskPushNotificationConfig", request, Empty, context)

    async def get_extended_agent_card(
        self,
        request: types.GetExtendedAgentCardRequest,
        *,
        context: ClientCallContext | None = None,
    ) -> types.AgentCard:
        if not self._card.capabilities.extended_agent_card:
            return self._card
        return await self._caller.call("GetExtendedAgentCard", request, types.AgentCard, context)

    async def close(self) -> None:
        """Leaves the agent open, since it is not this transport's own."""


def _keep_only_interface(card: types.AgentCard, url: str) -> None:
    kept = types.AgentInterface(
        url=url, protocol_binding=BINDING, protocol_version=PROTOCOL_VERSION_1_0
    )
    for interface in card.supported_interfaces:
        if interface.protocol_binding == BINDING and address_of(interface.url) == address_of(url):
            # It may name a tenant.
            kept.CopyFrom(interface)
            break
    if list(card.supported_interfaces) != [kept]:
        card.ClearField("signatures")
        card.ClearField("supported_interfaces")
        card.supported_interfaces.append(kept)
