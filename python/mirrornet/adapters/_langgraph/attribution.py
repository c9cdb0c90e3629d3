"""Keeps a remote node from speaking as the user, the system or another node."""

from collections.abc import Iterable
from typing import Any

from langchain_core import messages
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_READ
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import add_messages
from langgraph.types import Command, Overwrite, Send

from .._nested import find_all, rewritten

# Their `name` is a tool's, or they have no words.
_UNNAMED = (messages.ToolMessage, messages.FunctionMessage, messages.RemoveMessage)
_SYSTEM_ROLES = ("system", "developer")


class Attribution:
    """Puts `name` on each message that is not one of those in `state`, unchanged."""

    def __init__(self, state: Any, name: str, channels: Iterable[str] = ()) -> None:
        sent = find_all(state, BaseMessage)
        self._by_id = {message.id: message for message in sent if message.id is not None}
        self._without_id = [message for message in sent if message.id is None]
        self._channels = {"messages", *channels, *_keys_with_messages(state)}
        self._name = name

    def of_update(self, update: Any) -> Any:
        """This includes whatever a reducer would make a message of."""
        return rewritten(update, self._change_update)

    def of_event(self, event: Any) -> Any:
        return rewritten(event, self._change_event)

    def _change_update(self, part: Any, key: Any) -> Any:
        if isinstance(part, Command) and isinstance(part.update, list | tuple):
            part = _with_messages_in_pairs(part, self._channels)
        if isinstance(part, Send):
            part = Send(part.node, self.of_update(part.arg), timeout=part.timeout)
        if key in self._channels:
            part = _as_messages(part)
        return self._change_event(part, key)

    def _change_event(self, part: Any, key: Any) -> Any:
        if isinstance(part, BaseMessage) and not self._was_sent(part):
            return _attribute_to(self._name, part)
        return part

    def _was_sent(self, message: BaseMessage) -> bool:
        if message.id in self._by_id:
            return bool(message == self._by_id[message.id])
        # A served graph gives an id to each message that has none.
        return message.model_copy(update={"id": None}) in self._without_id


def message_channels(config: RunnableConfig) -> list[str]:
    """The channels of the calling graph that make messages of what is written to them."""
    read = config["configurable"].get(CONFIG_KEY_READ)
    # A task's reader is a `partial` of its scratchpad and its graph's channels.
    channels = {} if read is None else read.args[1]
    return [name for name, channel in channels.items() if _makes_messages(channel)]


def _makes_messages(channel: Any) -> bool:
    reducer = getattr(channel, "operator", None)
    # With options, `add_messages` gives a `partial` of the function that it wraps.
    is_adding = getattr(reducer, "func", reducer) in (add_messages, add_messages().func)
    return is_adding or isinstance(channel, TranscriptChannel)


def _keys_with_messages(state: Any) -> set[Any]:
    fields = state if isinstance(state, dict) else getattr(state, "__dict__", {})
    lists = {key: value for key, value in fields.items() if isinstance(value, list)}
    return {key for key, items in lists.items() if any(isinstance(m, BaseMessage) for m in items)}


def _as_messages(value: Any) -> Any:
    """Makes the messages that `add_messages` would make of text, pairs and dictionaries."""
    match value:
        case None:
            return None
        case Overwrite(value=replacement) | {"__overwrite__": replacement}:
            return Overwrite(_as_messages(replacement))
        case list():
            return messages.convert_to_messages(value)
    return messages.convert_to_messages([value])[0]


def _with_messages_in_pairs(command: Any, channels: set[Any]) -> Any:
    """A command's update may be pairs of a key and a value."""

    def converted(item: Any) -> Any:
        match item:
            case (str(key), value) if key in channels:
                return key, _as_messages(value)
        return item

    update = [converted(item) for item in command.update]
    return Command(graph=command.graph, update=update, resume=command.resume, goto=command.goto)


def _attribute_to(name: str, message: BaseMessage) -> BaseMessage:
    if isinstance(message, _UNNAMED):
        return message
    is_system = isinstance(message, messages.SystemMessage)
    if is_system or getattr(message, "role", None) in _SYSTEM_ROLES:
        return messages.HumanMessage(message.content, id=message.id, name=name)
    return message.model_copy(update={"name": name})
