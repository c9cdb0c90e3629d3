"""The system that every machine starts from: a bare Debian that one user can log in to."""

import platform
import shutil
import subprocess
from pathlib import Path

PACKAGES = "systemd,sudo,openssh-server,jq,curl"
USER = "admin"
# The machines trust each other, and nothing else can reach them.
SSH_CONFIG = """\
StrictHostKeyChecking no
LogLevel ERROR
BatchMode yes
ControlMaster auto
ControlPath ~/.ssh/%h
ControlPersist yes
"""
PREPARE = f"""
useradd --create-home --shell /bin/bash {USER}
echo '{USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{USER}
cd /home/{USER}
mkdir .ssh
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
cp .ssh/id_ed25519.pub .ssh/authorized_keys
echo '{SSH_CONFIG}' > .ssh/config
chown -R {USER}: .ssh
: > /etc/resolv.conf
: > /etc/apt/sources.list
systemctl mask console-getty.service apt-daily.timer apt-daily-upgrade.timer
"""


def ensure(image: Path) -> None:
    """Installs this machine's release of Debian at `image`, unless that has been done."""
    if image.exists():
        return
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    unfinished = image.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    options = ["--quiet", "--variant=apt", f"--include={PACKAGES}"]
    subprocess.run(["mmdebstrap", *options, release, unfinished], check=True)
    subprocess.run(["chroot", unfinished, "sh", "-ec", PREPARE], check=True, capture_output=True)
    unfinished.rename(image)
