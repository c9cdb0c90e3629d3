"""Relays that lie and relays that fail count against the same t."""

from pathlib import Path

import pytest

import mirrornet

README = Path(__file__).resolve().parents[2] / "README.md"


async def test_two_liars_and_one_fault_are_past_the_budget_as_the_readme_says():
    assert "Faults and liars share one budget" in README.read_text(encoding="utf-8")
    async with mirrornet.testing.network(limits={"grace": "100ms"}) as net:
        net.compromise("r1", "r2", attack="drop")
        net.kill("r3")
        async with (
            mirrornet.connect(net.topology, name="alice") as alice,
            mirrornet.connect(net.topology, name="bob") as bob,
        ):
            assert (await alice.send("bob", "said to be stored")).stored >= 3
            with pytest.raises(mirrornet.Timeout):
                await bob.inbox().recv(timeout=1)
