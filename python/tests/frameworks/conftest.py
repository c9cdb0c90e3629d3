import time

import offline
import pytest

import mirrornet
import mirrornet.blocking
import mirrornet.testing


@pytest.fixture(autouse=True)
def nothing_dials_out():
    yield
    assert offline.dialled == []


@pytest.fixture
def net():
    with mirrornet.testing.network(agents=("alice", "bob", "eve")) as net:
        yield net


@pytest.fixture
async def alice(bob):
    """A link to the network of the module's `bob`."""
    async with mirrornet.connect(bob.topology, name="alice") as link:
        yield link


@pytest.fixture
async def eve(bob):
    async with mirrornet.connect(bob.topology, name="eve") as link:
        yield link


@pytest.fixture(scope="session")
def cut_off():
    """A link that has lost three of its five relays, and knows it."""
    with (
        mirrornet.testing.network() as net,
        mirrornet.blocking.connect(net.topology, name="alice") as link,
    ):
        net.kill("r1", "r2", "r3")
        while not all(relay.problem for relay in link.relays()[:3]):
            time.sleep(0.05)
        yield link
