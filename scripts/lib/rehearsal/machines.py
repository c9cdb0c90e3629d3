"""Machines that boot systemd, each on its own copy of the image and its own host of a `Wan`."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from lib.network import Process
from lib.script import TIMEOUT, require, wait_until
from lib.wan import Wan

from .image import USER

# Reserved for tests, and known only to the machines' /etc/hosts.
DOMAIN = "test"
# Where systemd keeps track of processes, under either version of control groups.
HIERARCHIES = [Path("/sys/fs/cgroup", name) for name in ("", "systemd", "unified")]


class Machine:
    def __init__(self, name: str, directory: Path) -> None:
        self.name = name
        self.directory = directory
        self.root = directory / "root"
        self.home = self.root / "home" / USER
        self.log = directory / "log"
        self.container: Process | None = None
        # What the user's shell runs before each line.
        self.preamble = ""

    def boot(self, image: Path, wan: Wan, undo: ExitStack) -> None:
        upper = self.directory / "upper"
        work = self.directory / "work"
        for directory in (self.root, upper, work):
            directory.mkdir(parents=True)
        layers = f"lowerdir={image},upperdir={upper},workdir={work},volatile"
        subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", self.root], check=True)
        undo.callback(subprocess.call, ["umount", str(self.root)])
        hosts = "".join(f"{at} {host}.{DOMAIN} {host}\n" for host, at in wan.addresses.items())
        (self.root / "etc/hosts").write_text(f"127.0.0.1 localhost\n{hosts}", encoding="utf-8")
        (self.root / "etc/hostname").write_text(self.name, encoding="utf-8")

        # Without a control group of its own, each systemd would take the others' units for its own.
        namespace = wan.namespace(self.name)
        join = ""
        for hierarchy in HIERARCHIES:
            if (hierarchy / "cgroup.procs").exists():
                (hierarchy / namespace).mkdir()
                undo.callback(remove_group, hierarchy / namespace)
                join += f"echo $$ > {hierarchy / namespace}/cgroup.procs; "
        command = ["sh", "-ec", f'{join}exec "$@"', "sh", "systemd-nspawn", "--quiet", "--boot"]
        command += [f"--directory={self.root}", f"--machine={namespace}", "--register=no"]
        command += [f"--network-namespace-path=/run/netns/{namespace}", "--keep-unit"]
        command += ["--console=passive", "--link-journal=no", "--resolv-conf=off"]
        command += [f"--bind-ro={shutil.which(tool)}" for tool in ("prometheus", "promtool")]
        with self.log.open("ab") as log:
            self.container = Popen(
                command, stdin=DEVNULL, stdout=log, stderr=STDOUT, start_new_session=True
            )
        undo.callback(self.halt)

    def await_boot(self) -> None:
        def accepts_logins() -> bool:
            require(self.container is not None and self.container.poll() is None, "a boot failed")
            return bool(self.init()) and self.succeeds("systemctl is-active ssh 2>&1")

        wait_until(f"{self.name} to boot", accepts_logins, pause=0.1)
        self.run("sudo true")

    def halt(self) -> None:
        if self.container and self.container.poll() is None:
            # An orderly shutdown would stop each nsenter, and then wait for it to reap its child.
            os.kill(int(self.init() or self.container.pid), signal.SIGKILL)
            self.container.wait(TIMEOUT)

    def init(self) -> str:
        """The id of the machine's first process, or nothing before that is systemd."""
        assert self.container
        pid = self.container.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            try:
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return child
            except OSError:
                continue
        return ""

    def start(self, line: str, stdin: int = DEVNULL, user: str = USER) -> Process:
        """Runs a shell's line in the user's home, with its standard error in the machine's log."""
        path = "PATH=/usr/sbin:/usr/bin"
        command = ["nsenter", "--all", f"--target={self.init()}", "env", "-i", path]
        preamble = self.preamble if user == USER else ""
        command += ["runuser", "-u", user, "--", "bash", "-c", f"cd; {preamble}{line}"]
        with self.log.open("ab") as log:
            return Popen(command, stdin=stdin, stdout=PIPE, stderr=log)

    def outcome(self, line: str, user: str = USER) -> tuple[int, str]:
        process = self.start(line, user=user)
        output, _ = process.communicate(timeout=TIMEOUT)
        return process.returncode, output.decode()

    def run(self, line: str) -> str:
        status, output = self.outcome(line)
        require(status == 0, f"`{line}` exited with {status} on {self.name}")
        return output

    def succeeds(self, line: str) -> bool:
        return self.outcome(line, "root")[0] == 0

    def end_of_log(self) -> list[str]:
        journal = "journalctl --quiet --output cat --lines 10 --unit 'mirror*'"
        logged = self.log.read_text(encoding="utf-8", errors="replace").splitlines()[-15:]
        return logged + self.outcome(journal, "root")[1].splitlines()


@contextmanager
def machines(image: Path, wan: Wan, directory: Path) -> Iterator[dict[str, Machine]]:
    """A machine for each host of `wan`, of which nothing is left running or mounted afterwards."""
    booted = {name: Machine(name, directory / name) for name in wan.addresses}
    with ExitStack() as undo:
        for machine in booted.values():
            machine.boot(image, wan, undo)
        for machine in booted.values():
            machine.await_boot()
        yield booted


def remove_group(group: Path) -> None:
    for directory, _, _ in os.walk(group, topdown=False):
        os.rmdir(directory)
