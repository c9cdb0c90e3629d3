"""Gives each call to the method of the SDK's request handler that it names."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from a2a import types
from a2a.auth.user import User
from a2a.extensions.common import HTTP_EXTENSION_HEADER, get_requested_extensions
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors
from a2a.utils.constants import PROTOCOL_VERSION_1_0, VERSION_HEADER
from google.protobuf.json_format import MessageToDict

import mirrornet

from ._a2a_events import read_ahead
from ._a2a_rpc import GET_CARD, dump_error, load
from ._admission import Admission

# The class of each method's parameters, and the handler's method for it.
_UNARY = {
    "SendMessage": (types.SendMessageRequest, "on_message_send"),
    "GetTask": (types.GetTaskRequest, "on_get_task"),
    "ListTasks": (types.ListTasksRequest, "on_list_tasks"),
    "CancelTask": (types.CancelTaskRequest, "on_cancel_task"),
    "CreateTaskPushNotificationConfig": (
        types.TaskPushNotificationConfig,
        "on_create_task_push_notification_config",
    ),
    "GetTaskPushNotificationConfig": (
        types.GetTaskPushNotificationConfigRequest,
        "on_get_task_push_notification_config",
    ),
    "ListTaskPushNotificationConfigs": (
        types.ListTaskPushNotificationConfigsRequest,
        "on_list_task_push_notification_configs",
    ),
    "DeleteTaskPushNotificationConfig": (
        types.DeleteTaskPushNotificationConfigRequest,
        "on_delete_task_push_notification_config",
    ),
    "GetExtendedAgentCard": (types.GetExtendedAgentCardRequest, "on_get_extended_agent_card"),
}
_STREAMED = {
    "SendStreamingMessage": (types.SendMessageRequest, "on_message_send_stream"),
    "SubscribeToTask": (types.SubscribeToTaskRequest, "on_subscribe_to_task"),
}
_METHODS = _UNARY | _STREAMED


@dataclass(frozen=True)
class _Call:
    message: mirrornet.Message
    id: str | int | None
    method: str
    params: Any

    def response(self, result: Any) -> dict[str, Any]:
        fields = None if result is None else MessageToDict(result)
        return {"jsonrpc": "2.0", "id": self.id, "result": fields}

    def error(self, error: errors.A2AError) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": self.id, "error": dump_error(error)}


class Server:
    """It answers an `A2AError` in A2A's terms, and leaves any other exception to `Agent.serve`."""

    def __init__(
        self, admission: Admission, handler: RequestHandler, card: types.AgentCard
    ) -> None:
        self._admission = admission
        self._handler = handler
        self._card = card

    async def handle(self, message: mirrornet.Message) -> Any:
        if (call := _parse(message)) is None:
            message.reject("this inbox takes only A2A's JSON-RPC requests, sent as JSON")
        elif call.method in _STREAMED:
            return self._stream(call)
        else:
            return await self._answer(call)
        return None

    async def _answer(self, call: _Call) -> Any:
        async with self._admission.answering(call.message):
            try:
                return call.response(await self._result(call))
            except errors.A2AError as error:
                return call.error(error)

    async def _stream(self, call: _Call) -> AsyncGenerator[Any, None]:
        async with self._admission.answering(call.message):
            try:
                async with aclosing(read_ahead(self._dispatch(call))) as events:
                    async for event in events:
                        yield call.response(event)
            except errors.A2AError as error:
                yield call.error(error)

    async def _result(self, call: _Call) -> Any:
        if call.method == GET_CARD:
            return self._card
        match call.method, await self._dispatch(call):
            case "SendMessage", types.Task() as task:
                return types.SendMessageResponse(task=task)
            case "SendMessage", message:
                return types.SendMessageResponse(message=message)
            case "GetTask" | "CancelTask", None:
                raise errors.TaskNotFoundError
            case _, result:
                return result

    def _dispatch(self, call: _Call) -> Any:
        """Calls the handler, and returns its coroutine or its generator."""
        if call.method not in _METHODS:
            raise errors.MethodNotFoundError
        kind, name = _METHODS[call.method]
        headers = {name.lower(): value for name, value in call.message.headers.items()}
        version = headers.get(VERSION_HEADER.lower(), PROTOCOL_VERSION_1_0)
        if version.partition(".")[0] != "1":
            raise errors.VersionNotSupportedError(f"this agent speaks A2A 1, and not {version!r}")
        try:
            params: Any = load(call.params, kind)
        except Exception as error:
            raise errors.InvalidParamsError(data={"parseError": str(error)}) from error
        extensions = headers.get(HTTP_EXTENSION_HEADER.lower(), "")
        # The SDK's own routes put the first three there.
        state = {"headers": headers, "method": call.method, "request_id": call.id}
        context = ServerCallContext(
            user=_Sender(call.message.sender),
            tenant=params.tenant,
            requested_extensions=get_requested_extensions([extensions]),
            state={**state, "mirror": call.message},
        )
        return getattr(self._handler, name)(params, context)


class _Sender(User):
    """The agent that the network has proved a call to be from. The SDK's stores go by its name."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def is_authenticated(self) -> bool:
        return True

    @property
    def user_name(self) -> str:
        return self._name


def _parse(message: mirrornet.Message) -> _Call | None:
    match message.payload:
        case {"jsonrpc": "2.0", "id": str() | int() | None as id, "method": str(method)} as fields:
            if message.reply_to is not None:
                return _Call(message, id, method, fields.get("params", {}))
    return None
