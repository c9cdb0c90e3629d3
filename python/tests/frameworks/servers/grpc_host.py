"""AutoGen's gRPC host, and a worker beside it that has the agents."""

import asyncio
import socket

from autogen_core import TypeSubscription, try_get_known_serializers_for_type
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost
from servers.core_agents import Answer, Clerk, Note, Question


async def worker(address):
    runtime = GrpcWorkerAgentRuntime(address)
    for kind in (Question, Answer, Note):
        runtime.add_message_serializer(try_get_known_serializers_for_type(kind))
    await runtime.start()
    return runtime


async def main():
    # gRPC can listen beside a socket that is only bound, which keeps the port from others.
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    host = GrpcWorkerAgentRuntimeHost(f"127.0.0.1:{port}")
    host.start()
    runtime = await worker(f"127.0.0.1:{port}")
    await Clerk.register(runtime, "clerk", Clerk)
    await runtime.add_subscription(TypeSubscription("notes", "clerk"))
    print(f"serving on port {port}.")
    await asyncio.Event().wait()
