"""Serves a file of weights on loopback, with an Ollama that keeps nothing afterwards."""

import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lib.network import stop
from lib.script import require, wait_until
from lib.teams.models import Endpoint

# Tokens, which is room for the longest task, a message and a reply.
CONTEXT = 2048


@contextmanager
def serve(weights: Path, threads: int) -> Iterator[Endpoint]:
    """The model is named for the file's digest, so that no other's kept replies pass for its."""
    require(bool(shutil.which("ollama")), "--weights needs the program ollama on PATH")
    with weights.open("rb") as file:
        name = f"gguf-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mirror-")))
        address = free_address()
        env = os.environ | {
            "HOME": str(home),
            "OLLAMA_HOST": address,
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_MODELS": str(home / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": "1",
        }
        log = home / "log"
        with log.open("wb") as output:
            server = subprocess.Popen(["ollama", "serve"], env=env, stdout=output, stderr=output)
        cleanup.callback(stop, server)

        def is_listening() -> bool:
            said = log.read_text("utf-8", "replace")
            require(server.poll() is None, f"ollama did not start: {said[-500:]}")
            return f"Listening on {address}" in said

        wait_until("ollama to listen", is_listening, pause=0.1)
        (home / "weights.gguf").symlink_to(weights.resolve())
        parameters = {"num_thread": threads, "num_ctx": CONTEXT, "repeat_penalty": 1}
        lines = "".join(f"PARAMETER {key} {value}\n" for key, value in parameters.items())
        (home / "Modelfile").write_text(f"FROM ./weights.gguf\n{lines}")
        made = subprocess.run(["ollama", "create", name], cwd=home, env=env, capture_output=True)
        require(made.returncode == 0, f"ollama refused {weights}: {made.stderr[-200:]!r}")
        yield Endpoint(f"http://{address}/v1", name)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
