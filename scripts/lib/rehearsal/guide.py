"""The guide's commands, typed into one shell block by block."""

import os
import re
import select
from subprocess import PIPE

from lib.script import (
    ROOT,
    TIMEOUT,
    require,
)

from .machines import DOMAIN, Machine

PAGE = ROOT / "docs/guide/production.md"
HEADING_OR_BLOCK = re.compile(r"^#+ (.*?)$|^```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)
END = b"-- the block has ended --\n"


class Guide:
    def __init__(self, workstation: Machine) -> None:
        self.workstation = workstation
        self.shell = workstation.start("exec bash -eu -o pipefail", stdin=PIPE)
        self.blocks: list[tuple[str, str]] = []
        heading = ""
        for title, block in HEADING_OR_BLOCK.findall(PAGE.read_text(encoding="utf-8")):
            heading = title or heading
            if block:
                # This is the only change that is made to them.
                self.blocks.append((heading, block.replace("example.com", DOMAIN)))

    def follow(self, heading: str) -> str:
        """Runs the page's next block, which must be under `heading`, and returns its output."""
        under, block = self.blocks.pop(0)
        require(under == heading, f"the guide's next commands are under {under!r}")
        assert self.shell.stdin and self.shell.stdout
        (self.workstation.home / ".block").write_text(block, encoding="utf-8")
        self.shell.stdin.write(b"source .block < /dev/null; echo " + END)
        self.shell.stdin.flush()
        output = b""
        while not output.endswith(END):
            ready = select.select([self.shell.stdout], [], [], 2 * TIMEOUT)[0]
            piece = os.read(self.shell.stdout.fileno(), 1 << 16) if ready else b""
            require(bool(piece), f"these commands failed or hung:\n{block}\n{output.decode()}")
            output += piece
        return output.removesuffix(END).decode()
