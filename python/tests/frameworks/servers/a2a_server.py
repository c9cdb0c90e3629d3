"""An A2A agent that does what the first word of a message says."""

import asyncio

from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Message, Role
from harness import Lockstep

import mirrornet
from mirrornet.adapters.a2a import serve

STEPS = 20


class Worker(AgentExecutor):
    def __init__(self):
        self.runs = []
        self.cancels = []
        self.go = asyncio.Event()
        self.errors = []

    async def execute(self, context, event_queue):
        verb, _, rest = context.get_user_input().partition(" ")
        self.runs.append(context)
        print(f"running {verb} for {context.call_context.user.user_name}.")
        if self.errors:
            raise self.errors.pop()
        if verb == "say":
            return await event_queue.enqueue_event(new_text_message(rest))
        if verb == "echo":
            echo = Message(message_id="echo", role=Role.ROLE_AGENT, parts=context.message.parts)
            return await event_queue.enqueue_event(echo)
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if verb == "ask":
            return await task.requires_input()
        async for text in self.texts(verb, rest):
            await task.add_artifact([new_text_part(text)], "text", last_chunk=True)
        await task.complete()

    async def texts(self, verb, rest):
        match verb:
            case "count":
                for step in range(STEPS):
                    yield f"step {step}"
                    await Lockstep(rest).until_seen(step)
            case "wait":
                await self.go.wait()
                yield "done"
            case "raise":
                yield "begun"
                raise ValueError(rest)
            case "flood":
                for number in range(int(rest)):
                    yield str(number)
            case "spell":
                for text in rest.split("|"):
                    yield text

    async def cancel(self, context, event_queue):
        self.cancels.append(context.call_context.user.user_name)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def new_card(**fields):
    """The card of an agent that was written for HTTP."""
    url = "http://127.0.0.1:1/"
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    usual = {
        "supported_interfaces": [interface],
        "capabilities": AgentCapabilities(streaming=True),
    }
    return AgentCard(name="worker", description="Works.", version="1", **(usual | fields))


async def main(topology):
    handler = DefaultRequestHandler(Worker(), InMemoryTaskStore(), new_card())
    async with mirrornet.connect(topology, name="bob") as bob:
        print("serving")
        await serve(bob, handler, inbox="worker", allow=["alice"])
