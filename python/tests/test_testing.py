"""`mirrornet.testing`, and through it what an agent sees of attacks and crashes."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path

import pytest
from support import python, send_until_stored, until

import mirrornet
from mirrornet.testing import network

ORDER = "Review the parser, then merge."


@contextlib.asynccontextmanager
async def both(net):
    async with (
        mirrornet.connect(net.topology, name="alice") as alice,
        mirrornet.connect(net.topology, name="bob") as bob,
    ):
        yield alice, bob


def processes_in(directory):
    def command(file):
        with contextlib.suppress(OSError):
            return file.read_bytes()

    commands = map(command, Path("/proc").glob("[0-9]*/cmdline"))
    return sum(f"{directory}/".encode() in line for line in commands if line)


async def test_two_liars_of_five_are_outvoted_named_and_logged(caplog):
    async with network() as net:
        net.compromise("r1", "r2", attack="tamper")
        async with both(net) as (alice, bob):
            inbox = bob.inbox()
            await alice.send("bob", ORDER, wait="all")
            message = await inbox.recv()
            assert (message.payload, message.agreed) == (ORDER, ("r3", "r4", "r5"))
            await until(lambda: len(inbox.dissent()) == 2)
            assert inbox.dissent() == [mirrornet.Dissent(r, 1, ("alice",)) for r in ("r1", "r2")]
            assert [notice.kind for notice in inbox.notices()].count("dissent") == 2
            await until(lambda: "r1 dissented" in caplog.text)
        assert ("mirrornet", logging.WARNING) in [record[:2] for record in caplog.record_tuples]
        fired = net.fired()
        assert fired.keys() == {"r1", "r2"} and all(fired.values())
        assert processes_in(net.directory) == 5
    assert processes_in(net.directory) == 0 and not net.directory.exists()


async def test_a_lone_relay_forges_until_it_is_restarted():
    async with network(relays=1, protection="quorum") as net:
        net.compromise("r1", forgery="code")
        async with both(net) as (alice, bob):
            await alice.send("bob", ORDER)
            assert "safety_check" in (await bob.inbox().recv()).payload
            net.restart("r1")
            await alice.send("bob", "honest again")
            assert (await bob.inbox().recv()).payload == "honest again"


async def test_a_network_is_sealed_unless_it_says_otherwise():
    for options, is_readable in [({}, False), ({"protection": "signed"}, True)]:
        async with network(relays=1, **options) as net, both(net) as (alice, _):
            await alice.send("bob", ORDER)
            stored = [file.read_bytes() for file in net.directory.glob("state/r1/mailboxes/*")]
            assert (ORDER.encode() in b"".join(stored)) == is_readable


async def test_a_forgery_by_every_relay_is_a_notice_when_messages_are_signed():
    async with network(relays=1, protection="signed") as net:
        net.compromise("r1")
        async with both(net) as (alice, bob):
            inbox = bob.inbox()
            await alice.send("bob", ORDER)
            receiving = asyncio.ensure_future(inbox.recv())
            await until(lambda: "forged" in [notice.kind for notice in inbox.notices()])
            assert receiving.cancel()


async def test_an_attack_on_one_victim_spares_the_others():
    async with network(relays=1, protection="quorum") as net:
        net.compromise("r1", victim="bob")
        async with both(net) as (alice, bob):
            await asyncio.gather(alice.send("bob", ORDER), bob.send("alice", ORDER))
            assert (await alice.inbox().recv()).payload == ORDER
            assert (await bob.inbox().recv()).payload != ORDER


async def test_a_lost_quorum_raises_and_a_restart_mends_it():
    async with network(relays=3, limits={"grace": "100ms"}) as net:
        net.compromise("r2", "r3", attack="replay")
        net.kill("r3")
        async with both(net) as (alice, bob):
            assert [bool(status.problem) for status in alice.relays()] == [False, False, True]
            assert (await alice.send("bob", "two of three")).stored == 2
            with pytest.raises(mirrornet.NotAll):
                await send_until_stored(alice, "bob/other", "all three", wait="all")
            net.kill("r2")
            with pytest.raises(mirrornet.NoQuorum, match="r2"):
                await alice.send("bob/other", "one of three", timeout=0.3)
            with pytest.raises(mirrornet.NoQuorum, match="r3"):
                await mirrornet.connect(net.topology, name="alice", timeout=0.3)
            net.restart("r2", "r3")
            assert (await bob.inbox().recv()).payload == "two of three"


async def test_a_dead_relay_does_not_hold_up_an_exception_or_its_acknowledgements():
    async with network(relays=3, limits={"grace": "1h"}) as net:
        with pytest.raises(ZeroDivisionError):
            async with mirrornet.connect(net.topology, name="bob") as bob:
                for divisor in (1, 0):
                    await bob.submit("bob", divisor)
                async for message in bob.inbox():
                    # With a relay down at its start, it would listen for another consumer first.
                    if message.payload == 1:
                        net.kill("r3")
                    _ = 1 / message.payload
        net.restart("r3")
        async with mirrornet.connect(net.topology, name="bob") as bob:
            assert (await bob.inbox().recv()).payload == 0


def test_a_mistake_is_named_and_stops_no_relay(net):
    with pytest.raises(mirrornet.ConfigError, match="tamper"):
        net.compromise("r1", attack="tampre")
    with pytest.raises(mirrornet.ConfigError, match="r1, r2, r3"):
        net.kill("r1", "r9")
    assert processes_in(net.directory) == 3
    with pytest.raises(mirrornet.ConfigError, match="odd number"), network(relays=4):
        pass
    misspelt = network(relays=3, limits={"garce": "1s"})
    with pytest.raises(mirrornet.ConfigError, match="grace"), misspelt:
        pass
    assert processes_in(misspelt.directory) == 0


def test_a_test_that_is_killed_leaves_no_relay(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    source = """
        with mirrornet.testing.network(relays=1):
            print("up")
            time.sleep(3600)
    """
    with python(source) as script:
        assert script.stdout.readline() == "up\n"
        assert processes_in(tmp_path) == 1
    while processes_in(tmp_path):
        time.sleep(0.01)
