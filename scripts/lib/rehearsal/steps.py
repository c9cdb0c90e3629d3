"""What is done to the network, in order, and what must hold after each step."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from lib.script import (
    ROOT,
    require,
    wait_until,
)
from lib.wan import Link, Wan, wan

from .guide import Guide
from .machines import Machine, machines
from .status import Expected, confirm
from .stream import Stream

EUROPE, AMERICA, ASIA, OCEANIA = (Link(delay, delay / 10) for delay in (0.002, 0.02, 0.04, 0.05))
LINKS = {"r1": EUROPE, "r2": AMERICA, "r3": ASIA, "r4": EUROPE, "r5": AMERICA, "r6": OCEANIA}
LINKS |= {"workstation": Link(), "alice": Link(), "bob": Link()}


def run(mirror: Path, system: Path) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="mirror-rehearsal-") as directory,
        wan(LINKS, seed=0) as paths,
        machines(system, paths, Path(directory)) as hosts,
    ):
        packager = ROOT / "scripts/package-deb"
        home = hosts["workstation"].home
        subprocess.check_output([packager, "--mirror", mirror, "--out", home])
        try:
            Rehearsal(paths, hosts).run()
        except Exception:
            for name, machine in hosts.items():
                for line in machine.end_of_log():
                    print(f"{name}| {line}", file=sys.stderr)
            raise


class Rehearsal:
    def __init__(self, paths: Wan, hosts: dict[str, Machine]) -> None:
        self.paths = paths
        self.hosts = hosts
        self.workstation = hosts["workstation"]
        self.guide = Guide(self.workstation)
        self.expected = Expected(revision=3)
        self.began = time.monotonic()
        self.set_up()
        self.stream = Stream(hosts["alice"], hosts["bob"])

    def set_up(self) -> None:
        for heading in ("Going to production", "Install", "Keys and the topology", "Start"):
            self.guide.follow(heading)
        require(self.guide.follow("Start") == "hello\n", "the first message did not arrive")
        for agent in ("alice", "bob"):
            self.hosts[agent].preamble = "export MIRROR_CREDENTIALS=$(cat credentials); "
        self.guide.follow("Watch")
        self.hosts["r1"].run("systemd-analyze verify --man=no mirror-relay@r1.service")
        query = "curl -s localhost:9090/api/v1/query -d 'query=count(mirror_build_info)'"
        wait_until("Prometheus", lambda: '"5"]' in self.workstation.outcome(query)[1], pause=0.5)

    def run(self) -> None:
        self.check("The network is up and watched")
        self.reload()
        self.restart()
        self.lose_regions()
        self.block_udp()
        self.replace_a_liar()
        require(not self.guide.blocks, "the guide has commands that were not run")
        sent = self.stream.finish()
        self.uninstall()
        print(f"All {sent:,} messages arrived, once and in order.")

    def reload(self) -> None:
        self.guide.follow("Change the topology")
        self.expected = replace(self.expected, revision=4)
        self.check("A revision given to one relay has spread")
        self.hosts["r1"].run("sudo systemctl reload mirror-relay@r1")

    def restart(self) -> None:
        before = self.processes()
        self.guide.follow("Upgrade")
        require(not before & self.processes(), "a relay was not restarted")
        self.check("Every relay has been reinstalled and restarted")
        self.guide.follow("Back up")
        self.check("A relay has been restored from a copy")

    def lose_regions(self) -> None:
        self.paths.cut = frozenset({"r1", "r4"})
        self.check("Europe is lost", r1="down", r4="down")
        self.paths.cut |= {"r3"}
        faulty = dict.fromkeys(self.paths.cut, "down")
        confirm(self.workstation, "monitor", replace(self.expected, faulty=faulty))
        self.paths.cut = frozenset()
        self.check("Asia was lost too, and both are back")

    def block_udp(self) -> None:
        self.paths.without_udp = frozenset({"alice"})
        confirm(self.hosts["alice"], "alice", replace(self.expected, via="tcp"))
        self.check("UDP is blocked for alice")
        self.paths.without_udp = frozenset()
        confirm(self.hosts["alice"], "alice", self.expected)

    def replace_a_liar(self) -> None:
        r3 = self.hosts["r3"]
        r3.run("sudo systemctl stop mirror-relay@r3")
        r3.run("sudo install -d -o mirror /etc/mirror/state")
        liar = "mirror adversary --topology /etc/mirror/topology.toml --as r3 --attack tamper"
        r3.run(f"sudo systemd-run --uid mirror --unit mirror-liar {liar} --pin {self.pin()}")
        self.check("r3 is tampering", r3="lying")
        self.guide.follow("When a relay is compromised")
        self.paths.cut = frozenset({"r3"})
        self.expected = replace(self.expected, revision=6, route_set=("r1", "r2", "r4", "r5", "r6"))
        self.check("r6 has taken its place")
        self.guide.follow("When a relay is compromised")
        self.expected = replace(self.expected, revision=8)
        self.check("r3 has left the topology")

    def uninstall(self) -> None:
        r1 = self.hosts["r1"]
        logged = r1.run("sudo journalctl --output cat _SYSTEMD_UNIT=mirror-relay@r1.service")
        require({json.loads(line)["node"] for line in logged.splitlines()} == {"r1"}, logged)
        r1.run("sudo apt-get purge -qq mirrornet")
        require(not r1.succeeds("pidof mirror"), "removing the package left its relay running")
        kept = "ls /etc/mirror/keys/r1.key /var/lib/mirror/r1/mailboxes/store.db"
        require(r1.succeeds(kept), "removing the package deleted a key or mail")

    def check(self, step: str, **faulty: str) -> None:
        confirm(self.workstation, "monitor", replace(self.expected, faulty=faulty))
        self.stream.flows()
        seconds = time.monotonic() - self.began
        arrived = len(self.stream.arrived)
        print(f"{seconds:4.0f} s, {arrived:6,} messages: {step}", flush=True)

    def processes(self) -> set[tuple[str, str]]:
        started = "sudo systemctl show --property InvocationID mirror-relay@"
        return {(name, self.hosts[name].run(started + name)) for name in self.expected.route_set}

    def pin(self) -> str:
        return (self.workstation.home / "operator.pub").read_text(encoding="utf-8").strip()
