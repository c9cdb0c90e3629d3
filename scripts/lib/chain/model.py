"""A model behind an OpenAI-compatible API, which is asked each distinct prompt once."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from lib.script import Failure
from lib.teams.models import Endpoint

# Seconds for one reply, which a large model on a busy CPU can need.
REPLY_TIMEOUT = 1800
# The line that closes a block of code. What follows it is only commentary.
END_OF_CODE = "\n```\n"


@dataclass(frozen=True)
class Reply:
    text: str
    # Of the prompt and the reply together, as the server counted them.
    tokens: int
    is_cut_short: bool


class Model:
    """Decodes greedily, and keeps each reply in a file of the folder `replies`."""

    def __init__(self, endpoint: Endpoint, replies: Path) -> None:
        self._endpoint = endpoint
        self._replies = replies
        replies.mkdir(parents=True, exist_ok=True)

    def reply(self, prompt: str, max_tokens: int) -> Reply:
        request = {
            "model": self._endpoint.model,
            "messages": [{"role": "user", "content": prompt}],
            "temperature": 0,
            "max_tokens": max_tokens,
            "stop": [END_OF_CODE],
        }
        body = json.dumps(request).encode()
        path = self._replies / f"{hashlib.sha256(body).hexdigest()}.json"
        if not path.exists():
            draft = path.with_suffix(".part")
            draft.write_text(json.dumps(asdict(self._ask(body))))
            draft.replace(path)
        try:
            return Reply(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise Failure(f"{path} is damaged; delete it to ask again") from error

    def _ask(self, body: bytes) -> Reply:
        url = f"{self._endpoint.url.rstrip('/')}/chat/completions"
        request = Request(url, body, {"Content-Type": "application/json"})
        if key := os.environ.get("OPENAI_API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        try:
            with urlopen(request, timeout=REPLY_TIMEOUT) as response:
                completion = json.load(response)
            choice = completion["choices"][0]
            tokens = int(completion["usage"]["total_tokens"])
            text = choice["message"]["content"] or ""
            return Reply(text, tokens, choice["finish_reason"] == "length")
        except HTTPError as error:
            raise Failure(f"{url} answered {error.code}: {error.read(500)!r}") from error
        except (OSError, HTTPException) as error:
            raise Failure(f"{url} failed: {error}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise Failure(f"{url} gave no completion with a count of tokens: {error!r}") from error
