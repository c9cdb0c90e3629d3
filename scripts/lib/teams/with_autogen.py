"""A team's agents as AutoGen `AssistantAgent`s."""

from collections.abc import Sequence
from typing import Any

from autogen_agentchat.agents import AssistantAgent, BaseChatAgent
from autogen_agentchat.messages import TextMessage
from autogen_core import CancellationToken
from autogen_core.models import CreateResult, RequestUsage
from autogen_ext.models.replay import ReplayChatCompletionClient

from mirrornet.adapters.autogen import RemoteAgent, serve

from .models import Model, instructions
from .shapes import Utterance

__all__ = ["RemoteAgent", "local", "serve", "speak", "texts"]

ROLES = {"SystemMessage": "system", "UserMessage": "user", "AssistantMessage": "assistant"}


def local(name: str, model: Model) -> AssistantAgent:
    return AssistantAgent(name, Client(name, model), system_message=instructions(name))


async def speak(agent: BaseChatAgent, news: Sequence[Utterance]) -> str:
    messages = [TextMessage(source=source, content=words) for source, words in news]
    response = await agent.on_messages(messages, CancellationToken())
    return str(response.chat_message.to_text())


def texts(news: Sequence[Utterance]) -> list[str]:
    """The user messages that `speak` adds to an agent's prompt."""
    return [words for _, words in news]


class Client(ReplayChatCompletionClient):
    def __init__(self, name: str, model: Model) -> None:
        super().__init__([])
        self.name = name
        self.model = model

    async def create(self, messages: Sequence[Any], **options: Any) -> CreateResult:
        prompt = [(ROLES[message.type], message.content) for message in messages]
        reply = await self.model.complete(self.name, prompt)
        usage = RequestUsage(prompt_tokens=0, completion_tokens=0)
        return CreateResult(finish_reason="stop", content=reply, usage=usage, cached=False)
