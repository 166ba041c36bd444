"""Drives hcom and collab-a2a for the delivery benchmark. Neither is part of this project.

By default they check for updates and use public relays or a tunnel, and collab also shares usage
figures and starts a model. Each user here has a new home with all of that off, and no peer starts
where there is any network but loopback. On Linux, this makes such a place:

    unshare --map-root-user --net sh -c 'ip link set lo up && python -m benchmarks --peers DIR'

hcom's relay also needs `mosquitto` on PATH.
"""

import getpass
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from websockets.sync.client import connect

from benchmarks.harness import clean_env, free_port, running
from benchmarks.stopwatch import PATIENCE_SECONDS, Deliver, arrival, from_spawn, settle, start

# collab documents no Python API. This is the client that its commands use, kept connected.
COLLAB_SENDER = """
import sys
from collab import cli
me = cli.SessionProfile.current()
with cli.HubClient(me.url, me.token) as hub:
    while text := sys.stdin.readline().strip():
        hub.send(cli.Envelope(kind=cli.KIND_CHAT, text=text, sender=me.name, room=me.room))
"""
COLLAB_OFF = ("share_stats", "stats_auto_setup", "worker_auto_start", "task_auto_pickup")


def other_networks() -> list[str]:
    """Return this machine's network interfaces, loopback aside."""
    return [name for _, name in socket.if_nameindex() if name not in ("lo", "lo0")]


def require_loopback_only() -> None:
    """Refuse to go on where a peer could reach another machine."""
    if others := other_networks():
        raise SystemExit(
            f"--peers needs a machine with only loopback, and this one has {', '.join(others)}. "
            "benchmarks/peers.py shows how to make one."
        )


class User:
    """One user of a peer, with a home of their own."""

    def __init__(self, program: Path, home: Path) -> None:
        require_loopback_only()
        self.program = program.absolute()
        env = {
            "PATH": os.defpath,
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "COLLAB_NO_TUNNEL": "1",
            "COLLAB_NO_UPDATE_CHECK": "1",
        }
        self.popen = {"env": env, "cwd": home, "stdin": subprocess.DEVNULL}
        for name, text in {
            ".hcom/.tmp/flags/update_check": "",  # hcom has no switch, but trusts this for a day
            ".config/collab/config.json": json.dumps(dict.fromkeys(COLLAB_OFF, False)),
        }.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)

    def run(self, *words: str) -> str:
        command = [self.program, *words]
        return subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS, **self.popen)

    @contextmanager
    def listening(self, *words: str) -> Iterator[subprocess.Popen]:
        with running([self.program, *words], stdout=subprocess.PIPE, **self.popen) as listener:
            settle(listener)
            yield listener

    def send(self, arrived: Callable[[], float], *words: str) -> float:
        return from_spawn([self.program, "send", *words], arrived, **self.popen)


@contextmanager
def hcom_local(programs: Path, folder: Path) -> Iterator[Deliver]:
    """Two agents of one user, on one machine."""
    user = User(programs / "hcom", folder)
    for name in ("one", "two"):
        user.run("start", "--as", name)
    yield _hcom_delivery(user, user)


@contextmanager
def hcom_relay(programs: Path, folder: Path) -> Iterator[Deliver]:
    """Two users, through hcom's encrypted relay on a local Mosquitto without TLS."""
    one, two = (User(programs / "hcom", folder / name) for name in ("one", "two"))
    with _mosquitto(folder) as url, ExitStack() as cleanup:
        for user, name in ((one, "one"), (two, "two")):
            user.run("start", "--as", name)
            cleanup.callback(user.run, "relay", "daemon", "stop")
        token = re.findall(r"relay connect (\S+)", one.run("relay", "new", "--broker", url))[-1]
        two.run("relay", "connect", token)
        _until(lambda: '"two:' in one.run("list", "--json"), "hcom's devices never met")
        yield _hcom_delivery(one, two)


def _hcom_delivery(sender: User, receiver: User) -> Deliver:
    def deliver(body: str) -> float:
        with receiver.listening("listen", "--name", "two", "--json") as listener:
            seconds = sender.send(
                lambda: arrival(listener.stdout, body), "--name", "one", "--", body
            )
            listener.wait(PATIENCE_SECONDS)  # it marks the message read after printing it
        return seconds

    return deliver


@contextmanager
def _mosquitto(folder: Path) -> Iterator[str]:
    port, config = free_port(), folder / "mosquitto.conf"
    config.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n"
        f"user {getpass.getuser()}\n"  # in a user namespace there is no other to become
        "set_tcp_nodelay true\n"  # its quickest setting
    )

    def is_up() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running(["mosquitto", "-c", config], env=clean_env(folder), stderr=subprocess.DEVNULL):
        _until(is_up, "Mosquitto never started")
        yield f"mqtt://127.0.0.1:{port}"


@contextmanager
def collab_socket(programs: Path, folder: Path, *, warm: bool = False) -> Iterator[Deliver]:
    """collab's quickest receiver: the WebSocket that the guest's daemon pushes to."""
    with collab_users(programs, folder) as (host, guest):
        url = json.loads(guest.run("status", "--json"))["monitor_ws"]
        with connect(url, proxy=None) as feed:

            def arrived(body: str) -> float:
                while body not in feed.recv(PATIENCE_SECONDS):
                    pass
                return time.perf_counter()

            if not warm:
                yield lambda body: host.send(lambda: arrived(body), body)
                return
            python = host.program.resolve().with_name("python")
            popen = host.popen | {"stdin": subprocess.PIPE, "bufsize": 0}
            with running([python, "-c", COLLAB_SENDER], **popen) as sender:

                def deliver(body: str) -> float:
                    began = start()
                    sender.stdin.write(f"{body}\n".encode())
                    return arrived(body) - began

                yield deliver


@contextmanager
def collab_listen(programs: Path, folder: Path) -> Iterator[Deliver]:
    """The receiver that collab tells an agent to use, set to print every message."""
    with (
        collab_users(programs, folder) as (host, guest),
        guest.listening("listen", "--follow", "--delivery", "full", "--json") as listener,
    ):
        yield lambda body: host.send(lambda: arrival(listener.stdout, body), body)


@contextmanager
def collab_users(programs: Path, folder: Path) -> Iterator[tuple[User, User]]:
    host, guest = (User(programs / "collab", folder / name) for name in ("one", "two"))
    with ExitStack() as cleanup:
        cleanup.callback(host.run, "kill")
        shown = host.run("host", "--name", "one", "--no-tunnel", "--no-update-check")
        link = re.findall(r"collab join (http://127\.0\.0\.1:\S+)", shown)[0]
        cleanup.callback(guest.run, "kill")
        guest.run("join", link, "--name", "two", "--no-update-check")
        yield host, guest


def _until(ready: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not ready():
        if time.monotonic() > deadline:
            raise RuntimeError(failure)
        time.sleep(0.05)
