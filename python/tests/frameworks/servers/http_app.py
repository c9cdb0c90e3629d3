"""Serves an ASGI app on a free port, and says which."""

import socket

import uvicorn


async def serve(make_app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = uvicorn.Server(uvicorn.Config(make_app(port), log_level="info"))
        print(f"serving on port {port}.")
        await server.serve([listener])
