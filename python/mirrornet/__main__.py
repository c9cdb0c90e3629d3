"""The `mirror` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Undo what Python did to signals at start. Like any program, the command then dies of one
    # that it does not handle.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _native.run_command_line(["mirror", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
