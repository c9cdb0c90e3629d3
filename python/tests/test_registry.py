"""Signed topologies: pins, cards and reloading."""

import pytest
from support import outcome, running

import mirrornet


@pytest.fixture
def net():
    with mirrornet.testing.network(relays=1, protection="sealed") as net:
        yield net


def mirror(net, words):
    with running(*mirrornet.testing.command(), *words.split(), cwd=net.directory) as command:
        code, output, errors = outcome(command)
    assert code == 0, errors
    return output.strip()


def test_a_pinned_agent_runs_only_on_what_its_operator_signed(net, monkeypatch):
    def connect(**options):
        return mirrornet.blocking.connect(net.topology, name="alice", **options)

    pin = mirror(net, "keygen operator")
    with pytest.raises(mirrornet.ConfigError, match="sign"):
        connect(pins=[pin])
    with pytest.raises(mirrornet.ConfigError, match="a pin"):
        connect(pins="")
    with monkeypatch.context() as patch, pytest.raises(mirrornet.ConfigError, match="sign"):
        patch.setenv("MIRROR_PIN", pin)
        connect()

    mirror(net, "topology sign")
    with connect(pins=pin) as alice:
        assert (alice.revision(), alice.card("bob")) == (1, None)
        mirror(net, "topology card bob --version 2 --capability read --sign")
        alice.reload()
        assert alice.card("bob") == mirrornet.Card("2", None, frozenset({"read"}), None)
        net.topology.write_text(net.topology.read_text().replace('"read"', '"erase"'))
        with pytest.raises(mirrornet.ConfigError, match="sign"):
            alice.reload()
        assert (alice.revision(), alice.card("bob").capabilities) == (2, {"read"})


async def test_an_agent_is_admitted_only_as_its_card_describes_it(net):
    mirror(net, "topology card alice --version 2 --artifact sha256:ab12 --capability read")
    net.restart("r1")
    card = {"version": "2", "artifact": "sha256:ab12", "capabilities": ["read"]}
    for wrong in ({"version": "1"}, {"artifact": "sha256:ab13"}, {"capabilities": ["erase"]}):
        with pytest.raises(mirrornet.Refused, match="card"):
            await mirrornet.connect(net.topology, name="alice", **card | wrong)
    async with mirrornet.connect(net.topology, name="alice", **card) as alice:
        await alice.reload()
        await alice.send("bob", "hello")


async def test_an_invited_agent_needs_only_its_line(net, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    async with mirrornet.connect(net.topology, name="bob") as bob:
        line = mirror(net, "invite carol --timeout 100s")
        async with mirrornet.connect(credentials=line, state=tmp_path / "given") as carol:
            await carol.send("bob", "hello")
        async for message in bob.inbox():
            assert (message.sender, message.payload) == ("carol", "hello")
            break

    monkeypatch.setenv("MIRROR_CREDENTIALS", line)
    monkeypatch.setenv("MIRROR_STATE", str(tmp_path / "named"))
    with mirrornet.blocking.connect() as carol:
        assert carol.name == "carol"
    assert {path.name for path in tmp_path.iterdir()} == {"given", "named"}

    for wrong, problem in [
        ({"credentials": line[:-9]}, "damaged"),
        ({"credentials": line, "name": "bob"}, "for carol"),
        ({"credentials": line, "topology": net.topology}, "not both"),
        ({"topology": line, "name": "carol"}, "secret key"),
    ]:
        with pytest.raises(mirrornet.ConfigError, match=problem) as refused:
            await mirrornet.connect(**wrong)
        assert line[30:50] not in str(refused.value)
