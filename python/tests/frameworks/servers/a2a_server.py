"""An A2A agent whose card has its own address. It echoes, or counts when given a directory."""

from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from harness import Lockstep
from servers.http_app import serve
from starlette.applications import Starlette

STEPS = 20


class Counter(AgentExecutor):
    async def execute(self, context, event_queue):
        verb, _, rest = context.get_user_input().partition(" ")
        if verb == "echo":
            return await event_queue.enqueue_event(new_text_message(rest))
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        for step in range(STEPS):
            await task.add_artifact([new_text_part(f"step {step}")])
            await Lockstep(rest).until_seen(step)
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def app(port):
    url = f"http://127.0.0.1:{port}/"
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = AgentCard(
        name="counter",
        description="Counts.",
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=True),
    )
    handler = DefaultRequestHandler(Counter(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


async def main():
    await serve(app)
