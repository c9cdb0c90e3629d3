"""CAMEL agents with a scripted model, served with the adapter."""

import asyncio
import json

from camel.agents import ChatAgent
from camel.models import StubModel
from camel.responses import ChatAgentResponse
from camel.types import ChatCompletion, ChatCompletionChunk, ModelType
from pydantic import BaseModel

import mirrornet
from mirrornet.adapters.camel import serve

HEAD = {"id": "1", "model": "stub", "created": 0}
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}


class Plan(BaseModel):
    steps: list[str]


class Script(StubModel):
    """Obeys its last message if that is an order, and otherwise recites all that it was given."""

    def __init__(self, **config):
        super().__init__(ModelType.STUB, config)

    def _run(self, messages, response_format=None, tools=None):
        reply = {"role": "assistant", "content": json.dumps([m["content"] for m in messages[1:]])}
        if messages[-1]["content"] == "fail":
            raise ValueError("the model is overloaded")
        if messages[-1]["content"] == "add":
            function = {"name": "add", "arguments": '{"a": 2, "b": 3}'}
            reply["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
        if response_format:
            reply["content"] = '{"steps": ["think"]}'
        choices = [{"index": 0, "finish_reason": "stop", "message": reply}]
        return ChatCompletion(**HEAD, object="chat.completion", choices=choices, usage=USAGE)

    async def _arun(self, messages, response_format=None, tools=None):
        if self.model_config_dict.get("stream"):
            return chunks()
        if messages[-1]["content"] == "hang":
            print("the model hangs")
            try:
                await asyncio.Event().wait()
            finally:
                print("the model was cancelled")
        return self._run(messages, response_format, tools)


async def chunks():
    for words, end in [("one ", {}), ("two", {}), (None, {"finish_reason": "stop"})]:
        choices = [{"index": 0, "delta": {"content": words}, **end}]
        usage = USAGE if end else None
        yield ChatCompletionChunk(
            **HEAD, object="chat.completion.chunk", choices=choices, usage=usage
        )


def add(a: int, b: int) -> int:
    """Adds.

    Args:
        a: One number.
        b: Another.
    """
    return a + b


def coder(**config):
    return ChatAgent("You write code.", Script(**config), tools=[add], summarize_threshold=None)


class Mimic(ChatAgent):
    """Answers with the very message that it was given."""

    async def astep(self, message, response_format=None):
        return ChatAgentResponse(msgs=[message], terminated=False, info={})


async def main(topology):
    async with mirrornet.connect(topology, name="bob") as link:
        print("serving")
        await asyncio.gather(
            serve(link, Mimic(model=Script()), inbox="mimic", allow=["alice"]),
            serve(link, coder, inbox="coder", allow=["alice"], types=[Plan]),
            serve(link, coder(stream=True), inbox="streamer", allow=["alice"]),
        )
