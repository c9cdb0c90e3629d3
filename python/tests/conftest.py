import itertools
import signal

import pytest

import mirrornet

LIMITS = {"max_message": "4MiB"}

# A shell starts a background job with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_inboxes = itertools.count()


@pytest.fixture(scope="session")
def net():
    """A network that tests share, and so leave healthy."""
    with mirrornet.testing.network(["alice", "bob", "carol"], relays=3, limits=LIMITS) as net:
        yield net


@pytest.fixture
def box():
    """The name of an inbox that no other test has used."""
    return f"box{next(_inboxes)}"


@pytest.fixture
async def alice(net):
    async with mirrornet.connect(net.topology, name="alice") as agent:
        yield agent


@pytest.fixture
async def bob(net):
    async with mirrornet.connect(net.topology, name="bob") as agent:
        yield agent
