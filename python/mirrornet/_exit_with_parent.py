"""Runs the `mirror` command until the parent process dies, which closes standard input.

A test that is killed cannot stop its relays, but the system closes its end of their pipes.
"""

import os
import sys
import threading

from .__main__ import main


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sys.exit(main())
