"""Paths mean what their user meant, and a secret key in place of one is not repeated."""

import os
import traceback

import pytest

import mirrornet


async def test_a_tilde_is_the_home_directory(net, box, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    async with mirrornet.connect(net.topology, name="bob", state="~/bob") as bob:
        await bob.send(f"bob/{box}", "hello")
    assert os.listdir(tmp_path) == ["bob"]


async def test_relative_paths_outlast_a_change_of_directory(net, box, tmp_path, monkeypatch):
    monkeypatch.chdir(net.directory)
    monkeypatch.setenv("MIRROR_TOPOLOGY", "")
    monkeypatch.setenv("MIRROR_CARD_CAPABILITY", "")
    async with mirrornet.connect(name="bob") as bob:
        monkeypatch.chdir(tmp_path)
        await bob.reload()
        await bob.send(f"bob/{box}", "hello")
        assert (await bob.inbox(box).recv()).payload == "hello"
    assert os.listdir(tmp_path) == []


async def test_no_exception_repeats_a_secret_key(net, alice):
    key = (net.directory / "keys/alice.key").read_text()
    usual = {"topology": net.topology, "name": "alice"}
    options = ("topology", "name", "key", "state", "pins", "version", "artifact", "metrics")
    calls = [lambda name=name: mirrornet.connect(**usual | {name: key}) for name in options]
    calls += [
        lambda: alice.send(key, "hello"),
        lambda: alice.send("bob", "hello", wait=key),
        lambda: alice.inbox(key),
        lambda: alice.grant(key, "search"),
        lambda: alice.grant("bob", key),
        lambda: alice.read_grant(key),
        lambda: alice.revoke(key),
        lambda: alice.quarantine.show(key),
        lambda: mirrornet.Quarantine(key),
    ]
    for call in calls:
        with pytest.raises((mirrornet.MirrorError, ValueError)) as raised:
            await call()
        assert key[-50:-34] not in "".join(traceback.format_exception(raised.value))
