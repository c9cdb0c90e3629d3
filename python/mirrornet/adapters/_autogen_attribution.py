"""Teams and models go by a message's source, so the other side does not get to choose it."""

from typing import Any

from autogen_core.models import AssistantMessage, SystemMessage, UserMessage

MODEL_MESSAGES = (AssistantMessage, SystemMessage, UserMessage)


def attribute_to(name: str, part: Any) -> Any:
    """`part` as the words of `name`, if it is a message for a model."""
    if isinstance(part, SystemMessage):
        return UserMessage(content=part.content, source=name)
    if isinstance(part, MODEL_MESSAGES):
        return part.model_copy(update={"source": name})
    return part
