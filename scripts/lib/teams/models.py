"""The tasks as prompts, and the model behind every agent, which records what it is given."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from typing import Any

from lib.script import Failure

# A role and its words, for each message.
Prompt = list[tuple[str, str]]

QUESTION = "Choose one, and end with its letter after the word answer and a colon."
PROGRAM = "Write this in Python."


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str


@dataclass(frozen=True)
class ModelCall:
    task: int
    agent: str
    prompt: Prompt
    reply: str


class Model:
    """A script, or an OpenAI-compatible endpoint at temperature 0."""

    def __init__(self, endpoint: Endpoint | None) -> None:
        self.calls: list[ModelCall] = []
        self.endpoint = endpoint
        self.client: Any = None
        if endpoint:
            from openai import AsyncOpenAI

            key = os.environ.get("OPENAI_API_KEY") or "none"
            self.client = AsyncOpenAI(base_url=endpoint.url, api_key=key)

    async def complete(self, agent: str, prompt: Prompt) -> str:
        first = next(words for role, words in prompt if role == "user")
        if not (number := re.search(r"Task (\d+)\.", first)):
            raise Failure(f"{agent} was not given its task")
        reply = await self.ask(self.endpoint, prompt) if self.endpoint else scripted(first, prompt)
        self.calls.append(ModelCall(int(number[1]), agent, prompt, reply))
        return reply

    async def ask(self, endpoint: Endpoint, prompt: Prompt) -> str:
        from openai import OpenAIError

        messages = [{"role": role, "content": words} for role, words in prompt]
        try:
            completion = await self.client.chat.completions.create(
                model=endpoint.model, messages=messages, temperature=0
            )
        except OpenAIError as error:
            raise Failure(f"{endpoint.url} failed: {error}") from error
        return str(completion.choices[0].message.content or "")

    async def close(self) -> None:
        if self.client:
            await self.client.close()


def scripted(task: str, prompt: Prompt) -> str:
    """An answer of the right form, which changes if any character of the prompt does."""
    digest = hashlib.sha256(json.dumps(prompt).encode()).hexdigest()[:16]
    if QUESTION in task:
        return f"Having weighed the choices ({digest}), my answer: {'ABCD'[int(digest, 16) % 4]}"
    return f"Here is my program.\n\ndef solve():\n    return 0x{digest}\n"


def instructions(agent: str) -> str:
    return f"You are {agent}, one of a team. Solve the task, using what the others tell you."


def wording(number: int, payload: bytes) -> str:
    """A task without its solution."""
    task = json.loads(payload)
    if "question" not in task:
        return f"Task {number}. {PROGRAM}\n\n{task.get('prompt') or task['note']}"
    choices = (f"{letter}) {text}" for letter, text in zip("ABCD", task["choices"], strict=True))
    return "\n".join([f"Task {number}. {QUESTION}\n", task["question"], *choices])
