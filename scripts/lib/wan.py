"""A wide-area network of namespaces, each with one TUN device and no other way out.

This process routes between them, which gives delay, jitter and loss without the kernel's netem.
"""

import fcntl
import heapq
import itertools
import os
import random
import select
import shutil
import socket
import struct
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000
# Packets on their way. Past this many, further ones are lost.
MOST_IN_TRANSIT = 100_000


class Unprivileged(Exception):
    """This machine or user cannot make namespaces."""


@dataclass(frozen=True)
class Link:
    """What happens to each packet to or from one host."""

    # Seconds, and the most that a packet's delay differs from it either way.
    delay: float = 0.0
    jitter: float = 0.0
    loss: float = 0.0


class Wan:
    def __init__(self, links: Mapping[str, Link], seed: int) -> None:
        self.links = links
        self.addresses = {host: f"10.77.0.{n}" for n, host in enumerate(links, 1)}
        # The hosts that can neither send nor receive.
        self.cut: frozenset[str] = frozenset()
        # The hosts whose UDP is dropped, in both directions.
        self.without_udp: frozenset[str] = frozenset()
        # Bytes of IP packets that each host has sent, lost ones included.
        self.sent: Counter[str] = Counter()
        self.devices: dict[str, int] = {}
        self.random = random.Random(seed)
        self.stopping = threading.Event()

    def namespace(self, host: str) -> str:
        return f"mirror-{os.getpid()}-{host}"

    def prefix(self, host: str) -> Sequence[str]:
        """The words that run a command on `host`."""
        return ["ip", "netns", "exec", self.namespace(host)]

    def add(self, host: str, undo: ExitStack) -> None:
        namespace = self.namespace(host)
        device = f"mir{os.getpid()}-{len(self.devices)}"
        ip("netns", "add", namespace)
        undo.callback(ip, "netns", "delete", namespace)
        self.devices[host] = tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        undo.callback(os.close, tun)
        fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
        ip("link", "set", device, "netns", namespace)
        ip("-n", namespace, "address", "add", f"{self.addresses[host]}/24", "dev", device)
        ip("-n", namespace, "link", "set", device, "txqueuelen", "10000", "up")
        ip("-n", namespace, "link", "set", "lo", "up")

    def route(self) -> None:
        hosts = {tun: host for host, tun in self.devices.items()}
        owners = {socket.inet_aton(address): host for host, address in self.addresses.items()}
        transit: list[tuple[float, int, str, bytes]] = []
        latest: dict[tuple[str, str], float] = {}
        order = itertools.count()
        while not self.stopping.is_set():
            wait = max(0.0, transit[0][0] - time.monotonic()) if transit else 0.05
            for tun in select.select(list(hosts), [], [], wait)[0]:
                packet = os.read(tun, 2048)
                source = hosts[tun]
                target = owners.get(packet[16:20]) if packet[0] >> 4 == 4 else None
                if target is None:
                    continue
                if packet[9] == socket.IPPROTO_UDP and {source, target} & self.without_udp:
                    continue
                self.sent[source] += len(packet)
                delay = self.fate(source, target)
                if delay is not None and len(transit) < MOST_IN_TRANSIT:
                    # Jitter comes from queues, so it does not reorder one path's packets.
                    due = max(time.monotonic() + delay, latest.get((source, target), 0.0))
                    latest[source, target] = due
                    heapq.heappush(transit, (due, next(order), target, packet))
            while transit and transit[0][0] <= time.monotonic():
                _, _, target, packet = heapq.heappop(transit)
                os.write(self.devices[target], packet)

    def fate(self, source: str, target: str) -> float | None:
        """How long a packet takes, or None if it is lost."""
        links = [self.links[source], self.links[target]]
        if {source, target} & self.cut or any(self.random.random() < link.loss for link in links):
            return None
        return sum(link.delay + self.random.uniform(-link.jitter, link.jitter) for link in links)


@contextmanager
def wan(links: Mapping[str, Link], seed: int) -> Iterator[Wan]:
    """A namespace for each host, all removed afterwards."""
    if shutil.which("ip") is None:
        raise Unprivileged("it needs `ip`, from iproute2")
    network = Wan(links, seed)
    with ExitStack() as undo:
        try:
            for host in links:
                network.add(host, undo)
        except OSError as error:
            raise Unprivileged(
                f"it needs root, to make namespaces and TUN devices ({error})"
            ) from error
        router = threading.Thread(target=network.route, daemon=True)
        router.start()
        undo.callback(router.join)
        undo.callback(network.stopping.set)
        yield network


def ip(*words: str) -> None:
    done = subprocess.run(["ip", *words], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise OSError(f"ip {' '.join(words)}: {done.stderr.strip()}")
