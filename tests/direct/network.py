"""Machines to run iroh on: network namespaces, joined to each other and to nothing else."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import find_spec

_HOLD = ["sh", "-c", "echo; exec cat"]  # says when the namespace is there, and ends with us
_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
_OWN_ROOT = ["unshare", "--user", "--map-root-user", "--net"]


@cache
def what_is_missing():
    if not find_spec("iroh"):
        return "iroh is not installed"
    if not all(shutil.which(name, path=_PATH) for name in ("unshare", "nsenter", "ip", "nft")):
        return "needs Linux, with iproute2 and nftables"
    if subprocess.run([*_OWN_ROOT, "true"], capture_output=True).returncode:
        return "user namespaces are not allowed here"
    return None


class Machine:
    """A namespace with a home and a workdir of its own."""

    def __init__(self, folder, cleanup, parent=None):
        self.work, self.home, self._cleanup = folder / "work", folder / "home", cleanup
        self.work.mkdir(parents=True)
        self.env = os.environ | {"PATH": _PATH, "HOME": str(self.home), "AMP_HOME": str(self.home)}
        self.env["AMP_DIRECT_RELAY"] = "off"
        self._enter = []
        holder = self.spawn(
            *([*parent._enter, "unshare", "--net"] if parent else _OWN_ROOT), *_HOLD
        )
        assert holder.stdout.readline(), holder.stderr.read()
        self.pid = holder.pid
        self._enter = ["nsenter", f"--target={self.pid}", "-U", "-n", "--preserve-credentials"]
        self.sh("ip link set lo up")
        cleanup.callback(self.kill_host)

    def spawn(self, *command, stdin=subprocess.PIPE):
        process = subprocess.Popen(
            [*self._enter, *map(str, command)],
            cwd=self.work,
            env=self.env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def start(self, *arguments):
        return self.spawn(sys.executable, "-m", "amp_cli", *arguments, stdin=subprocess.DEVNULL)

    def amp(self, *arguments, status=0):
        return finished(self.start(*arguments), status)

    def sh(self, script):
        return finished(self.spawn("sh", "-ec", script))

    def host_pid(self):
        """Return the direct host's process, if it runs."""
        with suppress(FileNotFoundError, ProcessLookupError):
            pid = json.loads((self.home / "direct/host.json").read_bytes())["pid"]
            with open(f"/proc/{pid}/environ", "rb") as environment:  # noqa: PTH123
                return pid if f"AMP_HOME={self.home}".encode() in environment.read() else None
        return None

    def kill_host(self):
        if pid := self.host_pid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class Network(ExitStack):
    """`host` and `guest`, each on its own side of `router`."""

    def __init__(self, folder):
        super().__init__()
        self.router = Machine(folder / "router", self)
        self.host = Machine(folder / "host", self, self.router)
        self.guest = Machine(folder / "guest", self, self.router)

    def lan(self):
        self.host.sh(
            f"ip link add eth0 type veth peer name eth0 netns {self.guest.pid}\n{_up(0, 1)}"
        )
        self.guest.sh(_up(0, 2))

    def nat(self):
        """The host has no route to the guest, and sees only the router."""
        for number, machine in enumerate((self.host, self.guest)):
            side = f"side{number}"
            self.router.sh(
                f"ip link add {side} type veth peer name eth0 netns {machine.pid}\n"
                + _up(number, 254, side)
            )
            machine.sh(_up(number, 1))
        self.guest.sh("ip route add 10.77.0.0/24 via 10.77.1.254")
        self.router.sh(
            "echo 1 > /proc/sys/net/ipv4/ip_forward\n"
            "nft 'add table ip t; add chain ip t c { type nat hook postrouting priority 100; };"
            " add rule ip t c oifname side0 masquerade random'"
        )

    def lose(self, percent):
        for machine in (self.host, self.guest):
            machine.sh(
                "nft 'add table inet loss; add chain inet loss c "
                "{ type filter hook input priority 0; };"
                f" add rule inet loss c iifname eth0 numgen random mod 100 < {percent} drop'"
            )


def finished(process, status=0):
    """Return what a process printed, once it has ended as expected."""
    out, err = process.communicate(timeout=120)
    assert process.returncode == status, err
    return out if status == 0 else err


def _up(subnet, number, device="eth0"):
    return f"ip address add 10.77.{subnet}.{number}/24 dev {device}\nip link set {device} up"
