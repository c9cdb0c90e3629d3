"""The package's `mirror` ends as the binary does."""

import os
import signal
from subprocess import PIPE

import pytest
from support import outcome, running

import mirrornet


def mirror(*args, **options):
    return running(*mirrornet.testing.command(), *args, **options)


def test_version_and_usage():
    with mirror("--version") as version, mirror("sned") as mistake:
        assert outcome(version) == (0, f"mirror {mirrornet.__version__}\n", "")
        code, _, errors = outcome(mistake)
    assert code == 2 and "Usage: mirror " in errors


def test_output_without_a_newline_is_not_lost_and_a_timeout_is_3(net, box):
    with mirror("send", "--as=alice", f"--to=bob/{box}", b"caf\xc3\xa9", cwd=net.directory) as send:
        assert outcome(send)[0] == 0
    recv = ["recv", "--as=bob", f"--inbox={box}", "--count=1", "--output=raw"]
    with mirror(*recv, cwd=net.directory, encoding="utf-8") as first:
        assert outcome(first)[:2] == (0, "café")
    with mirror(*recv, "--timeout=100ms", cwd=net.directory) as second:
        assert outcome(second)[0] == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_stops_a_receiver_quietly(net, alice, box, number):
    await alice.send(f"bob/{box}", "hello")
    with mirror("recv", "--as=bob", f"--inbox={box}", cwd=net.directory) as recv:
        assert recv.stdout.readline() == "hello\n"
        recv.send_signal(number)
        code, _, errors = outcome(recv)
    assert code == 0 and "KeyboardInterrupt" not in errors


def test_ctrl_c_kills_a_command_that_does_not_handle_it(tmp_path):
    os.mkfifo(tmp_path / "topology.toml")
    with (
        mirror("topology", "check", cwd=tmp_path, stdin=PIPE) as check,
        # This returns once the command is reading it.
        open(tmp_path / "topology.toml", "w"),
    ):
        check.send_signal(signal.SIGINT)
        assert outcome(check) == (-signal.SIGINT, "", "")
