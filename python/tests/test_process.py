"""Signals, forks and exits, which is where native threads usually go wrong."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import outcome, python

import mirrornet

# Whatever these wait for never comes, so only the signal can end them.
INTERRUPTED = {
    "asyncio": """
        async def main():
            asyncio.get_running_loop().call_later(0.3, print, "waiting")
            async with mirrornet.connect(args[0], name="bob", timeout=3600) as bob:
                async for message in bob.inbox(args[1]):
                    pass
        asyncio.run(main())
    """,
    "blocking": """
        threading.Timer(0.3, print, ["waiting"]).start()
        with mirrornet.blocking.connect(args[0], name="bob", timeout=3600) as bob:
            for message in bob.inbox(args[1]):
                pass
    """,
}

# Each leaves a receive pending, in its own way.
EXITS = [
    """
    bob = mirrornet.blocking.connect(topology, name="bob")
    threading.Thread(target=bob.inbox(box).recv, daemon=True).start()
    """,
    """
    async def main():
        bob = await mirrornet.connect(topology, name="bob")
        asyncio.ensure_future(bob.inbox(box).recv())
        await asyncio.sleep(0)
    asyncio.run(main())
    """,
    """
    async def main():
        bob = await mirrornet.connect(topology, name="bob")
        connected.set()
        await bob.inbox(box).recv()
    connected = threading.Event()
    threading.Thread(target=asyncio.run, args=[main()], daemon=True).start()
    connected.wait()
    """,
    """
    bob = mirrornet.blocking.connect(topology, name="bob")
    inbox = bob.inbox(box)
    threading.Thread(target=lambda: [message for message in inbox], daemon=True).start()
    bob.submit(f"bob/{box}", "arriving as the interpreter ends")
    sys.exit()
    """,
]


@pytest.fixture(scope="module")
def dead_net():
    with mirrornet.testing.network(relays=1) as net:
        net.kill("r1")
        yield net


@pytest.mark.parametrize("interface", INTERRUPTED)
@pytest.mark.parametrize("doing", ["connecting", "receiving"])
def test_ctrl_c_raises_keyboard_interrupt(net, dead_net, box, interface, doing):
    topology = (dead_net if doing == "connecting" else net).topology
    with python(INTERRUPTED[interface], topology, box) as script:
        assert script.stdout.readline() == "waiting\n"
        script.send_signal(signal.SIGINT)
        code, _, errors = outcome(script)
    assert code == -signal.SIGINT and "\nKeyboardInterrupt\n" in errors


def test_100_scripts_that_exit_with_a_receive_pending_exit_cleanly(box):
    # Each is a child of one parent that has only done the imports, which would take most of the
    # time. A child still ends as any script does, through the whole of the interpreter's exit.
    launcher = """
        topology, box, source = args
        for _ in range(25):
            if (child := os.fork()) == 0:
                exec(source)
                break
            print(os.waitpid(child, 0)[1])
    """

    def launch(n):
        source = "if True:" + EXITS[n]
        with python(launcher, net.topology, f"{box}-{n}", source) as script:
            return outcome(script)

    with mirrornet.testing.network(relays=1) as net, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(launch, range(4))) == [(0, "0\n" * 25, "")] * 4


async def test_exit_without_closing_keeps_acknowledgements_and_submissions(net, alice, box):
    for n in (1, 2):
        await alice.send(f"bob/{box}", n)
    source = """
        bob = mirrornet.blocking.connect(args[0], name="bob")
        for message in bob.inbox(args[1]):
            for _ in range(3):
                bob.submit(f"alice/{args[1]}", bytes(message.payload << 20))
            message.ack()
            break
    """
    for n in (1, 2):
        with python(source, net.topology, box) as script:
            assert (await asyncio.to_thread(outcome, script))[0] == 0
        for _ in range(3):
            assert len((await alice.inbox(box).recv(timeout=60)).payload) == n << 20


def test_a_forked_child_is_refused_its_parents_agent_and_leaves_it_unharmed(net, box):
    source = """
        to = f"bob/{args[1]}"
        with mirrornet.blocking.connect(args[0], name="bob") as bob:
            inbox = bob.inbox(args[1])
            pending = bob.submit(to, "first")
            for message in inbox:
                if os.fork() == 0:
                    send, loop = lambda: bob.send(to, "child"), lambda: list(inbox)
                    for use in (send, loop, inbox.recv, message.ack, pending.result, bob.relays):
                        try:
                            use()
                        except mirrornet.Closed as error:
                            print("connect again" in str(error))
                    sys.exit()
                print(os.wait()[1])
                message.ack()
                break
            bob.send(to, "second")
            print(inbox.recv().payload)
    """
    with python(source, net.topology, box) as script:
        assert outcome(script)[:2] == (0, "True\n" * 6 + "0\nsecond\n")


def test_forked_children_connect_for_themselves_and_repeat_no_id(net, box):
    source = """
        def send():
            with mirrornet.blocking.connect(args[0], name="alice") as alice:
                print(alice.send(f"bob/{args[1]}", "hello").id)
        send()
        for _ in range(2):
            if os.fork() == 0:
                sys.exit(send())
            os.wait()
        send()
    """
    with python(source, net.topology, box) as script:
        code, ids, _ = outcome(script)
    assert (code, len(set(ids.split()))) == (0, 4)


def test_a_forked_child_does_not_keep_its_parents_inbox_locked(net, box):
    source = """
        bob = mirrornet.blocking.connect(args[0], name="bob")
        held, holder = os.pipe()
        with bob.inbox(args[1]):
            if os.fork() == 0:
                os.close(holder)
                sys.exit(len(os.read(held, 1)))
        with bob.inbox(args[1]):
            print("reopened")
    """
    with python(source, net.topology, box) as script:
        assert outcome(script)[:2] == (0, "reopened\n")
