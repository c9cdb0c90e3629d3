"""Agents whose homes are different route sets."""

import mirrornet

SETS = """
[[set]]
name = "east"
relays = ["r1", "r2", "r3"]

[[set]]
name = "west"
relays = ["r4", "r5", "r6"]
"""


async def test_mail_travels_over_its_recipients_home():
    async with mirrornet.testing.network(relays=7, protection="sealed") as net:
        text = net.topology.read_text() + SETS
        more = {"r7": "standby = true", "alice": 'home = "east"', "bob": 'home = "west"'}
        for name, line in more.items():
            text = text.replace(f'name = "{name}"\n', f'name = "{name}"\n{line}\n')
        net.topology.write_text(text)
        net.restart(*net.relays)
        async with (
            mirrornet.connect(net.topology, name="alice") as alice,
            mirrornet.connect(net.topology, name="bob") as bob,
        ):
            there = await alice.send("bob", "there")
            back = await bob.send("alice", "back")
            assert [route.relay for route in there.routes] == ["r4", "r5", "r6"]
            assert [route.relay for route in back.routes] == ["r1", "r2", "r3"]
            assert (await bob.inbox().recv()).payload == "there"
