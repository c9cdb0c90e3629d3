"""An A2A client that prints a counting task's events, and hangs at one of them if it is told to."""

import asyncio

from a2a.helpers import get_stream_response_text, new_text_part
from a2a.types import Message, Role, SendMessageRequest, TaskState
from harness import Lockstep

import mirrornet
from mirrornet.adapters.a2a import MirrorClientFactory


async def main(topology, directory, hangs_at=None):
    parts = [new_text_part(f"count {directory}")]
    message = Message(message_id="job-42", role=Role.ROLE_USER, parts=parts)
    async with mirrornet.connect(topology, name="alice") as alice:
        client = await MirrorClientFactory(alice).create_from_url("mirror://bob/worker")
        async for event in client.send_message(SendMessageRequest(message=message)):
            if event.HasField("artifact_update"):
                text = get_stream_response_text(event)
                print(f"got {text}.")
                if text == hangs_at:
                    await asyncio.Event().wait()
                Lockstep(directory).saw(int(text.removeprefix("step ")))
        print(f"ended as {TaskState.Name(event.status_update.status.state)}.")
