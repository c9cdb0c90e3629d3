"""A team's agents as CAMEL `ChatAgent`s."""

from collections.abc import Sequence
from typing import Any

from camel.agents import ChatAgent
from camel.models import StubModel
from camel.types import ChatCompletion, ModelType

from mirrornet.adapters.camel import RemoteAgent, serve

from .models import Model, instructions
from .shapes import Utterance

__all__ = ["RemoteAgent", "local", "serve", "speak", "texts"]


def local(name: str, model: Model) -> ChatAgent:
    return ChatAgent(instructions(name), Backend(name, model), summarize_threshold=None)


async def speak(agent: ChatAgent | RemoteAgent, news: Sequence[Utterance]) -> str:
    response = await agent.astep(texts(news)[0])
    return str(response.msgs[0].content)


def texts(news: Sequence[Utterance]) -> list[str]:
    """The user messages that `speak` adds to an agent's prompt: CAMEL takes one a step."""
    return ["\n\n".join(f"From {source}: {words}" for source, words in news).strip()]


class Backend(StubModel):
    """Its token counter downloads nothing."""

    def __init__(self, name: str, model: Model) -> None:
        super().__init__(ModelType.STUB)
        self.name = name
        self.model = model

    async def _arun(self, messages: list[Any], *args: Any, **kwargs: Any) -> ChatCompletion:
        prompt = [(message["role"], message["content"]) for message in messages]
        reply = {"role": "assistant", "content": await self.model.complete(self.name, prompt)}
        choices = [{"index": 0, "finish_reason": "stop", "message": reply}]
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        head = {"id": "0", "model": "stub", "object": "chat.completion", "created": 0}
        return ChatCompletion.model_validate({**head, "choices": choices, "usage": usage})
