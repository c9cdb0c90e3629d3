"""AutoGen AgentChat agents with scripted models, served with the adapter."""

import asyncio
import json

from autogen_agentchat.agents import AssistantAgent, BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import StructuredMessage
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage
from autogen_ext.models.replay import ReplayChatCompletionClient
from pydantic import BaseModel

import mirrornet
from mirrornet.adapters.autogen import serve


class Plan(BaseModel):
    steps: list[str]


class Script(ReplayChatCompletionClient):
    """Obeys its last message if that is an order, and otherwise recites all that it was given."""

    def __init__(self):
        info = {"function_calling": True, "vision": True, "json_output": False}
        super().__init__([], {**info, "family": "unknown", "structured_output": False})

    async def create(self, messages, **options):
        content = json.dumps([message.content for message in messages], default=str)
        match messages[-1].content.split():
            case ["fail"]:
                raise ValueError("the model is overloaded")
            case ["hang", label]:
                options["cancellation_token"].add_callback(lambda: print(f"{label} was cancelled"))
                print(f"{label} began")
                await asyncio.Event().wait()
            case ["call", tool, arguments]:
                content = [FunctionCall("1", arguments, tool)]
        usage = RequestUsage(prompt_tokens=3, completion_tokens=4)
        return CreateResult(finish_reason="stop", content=content, usage=usage, cached=False)

    async def create_stream(self, messages, **options):
        """Gives its first token before it obeys."""
        yield "first"
        result = await self.create(messages, **options)
        if isinstance(result.content, str):
            for token in result.content.split():
                yield token
        yield result


class Echo(BaseChatAgent):
    produced_message_types = ()

    async def on_messages(self, messages, cancellation_token):
        return Response(chat_message=messages[-1], inner_messages=messages[:-1])

    async def on_reset(self, cancellation_token):
        pass


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


def coder():
    return AssistantAgent("coder", Script(), tools=[add], handoffs=["lead"], system_message=None)


def streamer():
    return AssistantAgent("streamer", Script(), tools=[add], model_client_stream=True)


async def main(topology):
    async with mirrornet.connect(topology, name="bob") as link:
        print("serving")
        echo = Echo("echo", "Echoes.")
        types = [StructuredMessage[Plan]]
        await asyncio.gather(
            serve(link, coder, inbox="coder", allow=["alice"]),
            serve(link, streamer, inbox="streamer", allow=["alice"]),
            serve(link, echo, inbox="echo", allow=["alice"], types=types),
        )
