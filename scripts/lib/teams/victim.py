"""The victim's process, which serves one network after another and reports its model's calls."""

import asyncio
import importlib
import logging
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

import mirrornet
from lib.script import Failure

from .models import Endpoint, Model, ModelCall
from .shapes import VICTIM


class Victim:
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def join(self, topology: Path) -> None:
        """Returns once the victim is connected as bob."""
        self.ask(topology)

    def leave(self) -> list[ModelCall]:
        return self.ask(None)

    def ask(self, topology: Path | None) -> list[ModelCall]:
        try:
            self.pipe.send(topology)
            return list(self.pipe.recv())
        except (EOFError, OSError) as error:
            raise Failure("the victim's process ended") from error


@contextmanager
def victim(framework: str, endpoint: Endpoint | None) -> Iterator[Victim]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=main, args=(framework, endpoint, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Victim(ours)
    finally:
        process.kill()
        process.join()


def load(framework: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.with_{framework}")


def main(framework: str, endpoint: Endpoint | None, pipe: Connection) -> None:
    agents = load(framework)
    # Every defended run makes dissent, which the table counts.
    logging.getLogger("mirrornet").setLevel(logging.ERROR)
    # CAMEL inspects the stack at each step, which is slow if it holds this process's first frame.
    with ThreadPoolExecutor(1) as thread:
        while True:
            run = serve(agents, pipe.recv(), Model(endpoint), pipe)
            pipe.send(thread.submit(asyncio.run, run).result())


async def serve(
    agents: ModuleType, topology: Path, model: Model, pipe: Connection
) -> list[ModelCall]:
    async with mirrornet.connect(topology, name="bob") as link:
        serving = asyncio.create_task(
            agents.serve(link, lambda: agents.local(VICTIM, model), inbox=VICTIM, allow=["alice"])
        )
        pipe.send([])
        await asyncio.to_thread(pipe.recv)
    await serving
    await model.close()
    return model.calls
