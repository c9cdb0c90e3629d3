"""Graphs that stop for an answer, with their checkpoints in a file or in memory."""

import asyncio
import sqlite3

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from servers.langgraph_cases import ask_twice, chain

import mirrornet
from mirrornet.adapters.langgraph import serve


def once(state):
    print("once ran")
    return {"log": ["once"]}


async def serve_all(link, directory):
    blocking = SqliteSaver(sqlite3.connect(f"{directory}/own.db", check_same_thread=False))
    async with AsyncSqliteSaver.from_conn_string(f"{directory}/given.db") as saver:
        graph = chain(once, ask_twice)
        await asyncio.gather(
            serve(link, ask_twice, inbox="function", allow=["alice"]),
            serve(link, graph, inbox="memory", allow=["alice"]),
            serve(link, graph, inbox="given", allow=["alice"], checkpointer=saver),
            serve(
                link, chain(once, ask_twice, checkpointer=blocking), inbox="own", allow=["alice"]
            ),
        )


async def main(topology, directory):
    async with mirrornet.connect(topology, name="bob") as link:
        await serve_all(link, directory)
