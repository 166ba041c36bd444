"""How long a message takes to reach a receiver that is already waiting, and what waiting costs.

Sender and receiver are always separate processes. Every body is different and is sent after a
random gap, the two sizes are shuffled, and two untimed messages go first. A clock stops
when this process has read the whole body from the receiver; a body that never comes ends the run.

What each clock covers:

- loop: from an `--exec` program being handed its reply, which it prints before exiting, to the
  other side's `--json` loop printing it. Starting that program is not covered.
- MCP: from the official client calling `send` on a warm `amp mcp`, to the other client's pending
  call returning. That is four processes, and the broker.
- Python: from calling `Conversation.send` to the other side's `Conversation.wait` returning.
- HTTP: from a POST on an open connection, with none of amp's checks or saving, to
  `Conversation.wait` returning, or to the POST's own answer if that is later.
- one-step: from spawning `amp send` to a waiting `amp wait` printing.
- hcom: from spawning `hcom send` to a waiting `hcom listen` printing.
- collab-a2a: from spawning `collab send` to a frame on the receiver's WebSocket, which is its
  quickest receiver, or to `collab listen` printing.
- collab-a2a, warm: from a call on its connected Python client to that frame.

Commands are compared with commands, and warm processes with warm ones. hcom has only its command,
which is native and starts in about 2 ms, so it stands in both comparisons.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from subprocess import PIPE
from threading import Event, Thread
from typing import Any

import httpx
import psutil

from amp_cli.workdir.identity import read_workdir
from benchmarks import peers
from benchmarks.harness import AMP, Options, Report, account, clean_env, running, served_broker
from benchmarks.stopwatch import PATIENCE_SECONDS, Deliver, arrival, from_spawn, settle, start

SIZES = (200, 2000)
SERVED, BUILT_IN = "`amp broker serve`", "built-in broker"
WORDS = "the order API returns a page of items, and each has an `id`; we could use UTC for it."
REPLY = "Shall we use **UTC**?\n\n```python\nnow = datetime.now(UTC)\n```\n"

# Each of these prints what it receives, and sends each line that it is given.
PYTHON_SIDE = """
import sys, amp_cli
chat = amp_cli.resume()
print(chat.wait().body, flush=True)
while text := sys.stdin.readline().strip():
    chat.send(text)
    print(chat.wait().body, flush=True)
"""
MCP_SIDE = """
import anyio, os, sys
from mcp import Client, StdioServerParameters
async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ))
    async with Client(server) as client:
        print((await client.call_tool("wait", {})).content[0].text, flush=True)
        while text := sys.stdin.readline().strip():
            print((await client.call_tool("send", {"text": text})).content[0].text, flush=True)
anyio.run(main)
"""


@dataclass(frozen=True)
class Pair:
    """Two workdirs on one broker. Side 0 opens the chat."""

    workdirs: list[Path]
    env: dict[str, str]

    @classmethod
    def new(cls, folder: Path, accounts: list[Path]) -> "Pair":
        """Copy two accounts' workdirs. With none, the pair has a built-in broker of its own."""
        workdirs = [folder / "one", folder / "two"]
        for workdir in workdirs:
            workdir.mkdir(parents=True)
        for source, workdir in zip(accounts, workdirs, strict=False):
            shutil.copytree(source, workdir, dirs_exist_ok=True)
        return cls(workdirs, clean_env(folder / "home"))

    def at(self, side: int) -> dict[str, Any]:
        return {"cwd": self.workdirs[side], "env": self.env}

    def amp(self, side: int, *words: str) -> bytes:
        command = [AMP, *words, "--json"]
        return subprocess.run(command, capture_output=True, check=True, **self.at(side)).stdout

    def open_chat(self) -> str:
        started = self.amp(0, "startchat", "Talk.", "--detach", "--max-turns", "1000")
        token = json.loads(started)["token"]
        self.amp(1, "joinchat", token, "--detach")
        return token

    @contextmanager
    def both(self, *command: object) -> Iterator[list[subprocess.Popen]]:
        popen = {"stdin": PIPE, "stdout": PIPE, "bufsize": 0}
        with (
            running(command, **popen, **self.at(0)) as one,
            running(command, **popen, **self.at(1)) as two,
        ):
            yield [one, two]


def run(report: Report, options: Options) -> None:
    if options.peers:
        peers.require_loopback_only()
    many, few = (1, 1) if options.quick else (25, 10)
    scratch, p50 = options.scratch, {}

    def measure(name: str, path: Callable[[Path], AbstractContextManager[Deliver]], runs, at_most):
        with path(scratch / str(len(p50))) as deliver:
            samples = sample(deliver, runs)
        for size, ms in samples.items():
            what = f"{name}, {size:,} bytes (slowest of {runs}: {max(ms):.0f} ms)"
            p50[name, size] = report.row(what, statistics.median(ms), "ms", at_most=at_most)

    with served_broker(scratch) as (url, _):
        brokers = {SERVED: [account(scratch, url, name) for name in ("one", "two")], BUILT_IN: []}
        report.section("From send to a waiting receiver, p50")
        for broker, name, path, runs, at_most in (
            (SERVED, "loop", _loop, many, None),
            (SERVED, "MCP", _mcp, many, None),
            (SERVED, "Python", _python, many, None),
            (SERVED, "HTTP", _http, many, 10),
            (SERVED, "one-step", _one_step, few, None),
            (BUILT_IN, "loop", _loop, many, 25),
            (BUILT_IN, "MCP", _mcp, many, 25),
            (BUILT_IN, "Python", _python, many, 25),
            (BUILT_IN, "one-step", _one_step, few, None),
        ):
            measure(f"{name}, {broker}", partial(_on, path, brokers[broker]), runs, at_most)
        if options.peers:
            for name, path, runs in (
                ("hcom, same machine", peers.hcom_local, many),
                ("hcom's relay", peers.hcom_relay, many),
                ("collab-a2a", peers.collab_socket, many),
                ("collab-a2a, warm", partial(peers.collab_socket, warm=True), many),
                ("collab-a2a with `listen`", peers.collab_listen, few),
            ):
                measure(name, partial(path, options.peers), runs, None)
            _compare(report, p50)
        else:
            report.skip("hcom and collab-a2a", "no --peers")
        _idle(report, scratch, brokers, seconds=3 if options.quick else 20)


def _on(path: Callable, accounts: list[Path], folder: Path) -> AbstractContextManager[Deliver]:
    return path(Pair.new(folder, accounts))


def _body(size: int) -> str:
    return " ".join(random.choices(WORDS.split(), k=size))[: size - 1] + "."


def sample(deliver: Deliver, runs: int) -> dict[int, list[float]]:
    for size in SIZES:
        deliver(_body(size))
    samples = {size: [] for size in SIZES}
    for size in random.sample(SIZES * runs, k=len(SIZES) * runs):
        samples[size].append(deliver(_body(size)) * 1000)
    return samples


def _compare(report: Report, p50: dict[tuple[str, int], float]) -> None:
    report.section("Beside the peers: their p50 over amp's")
    for ours, theirs, at_least in (
        *((f"{name}, {SERVED}", "hcom's relay", 5) for name in ("loop", "MCP", "Python")),
        *((f"{name}, {SERVED}", "collab-a2a, warm", None) for name in ("loop", "MCP", "Python")),
        (f"one-step, {SERVED}", "collab-a2a", 1),
        (f"one-step, {SERVED}", "collab-a2a with `listen`", None),
        (f"one-step, {SERVED}", "hcom's relay", None),
        (f"one-step, {BUILT_IN}", "hcom, same machine", None),
        (f"loop, {BUILT_IN}", "hcom, same machine", None),
    ):
        for size in SIZES:
            ratio = p50[theirs, size] / p50[ours, size]
            report.row(f"{ours}, against {theirs}, {size:,} bytes", ratio, "x", at_least=at_least)


def in_turns(deliver: Callable[[int, str], float]) -> Deliver:
    sides = cycle((0, 1))
    return lambda body: deliver(next(sides), body)


@contextmanager
def _loop(pair: Pair) -> Iterator[Deliver]:
    """Each side's runtime is `cat` on a named pipe, so it replies when we write."""
    pair.open_chat()
    pipes = [workdir / "reply" for workdir in pair.workdirs]
    for pipe in pipes:
        os.mkfifo(pipe)
    with pair.both(AMP, "resume", "--json", "--exec", "cat reply") as sides:

        def deliver(side: int, body: str) -> float:
            with pipes[side].open("w") as reply:  # this opens once `cat` is reading
                began = start()
                reply.write(body)
            return arrival(sides[1 - side].stdout, body) - began

        try:
            yield in_turns(deliver)
        finally:
            for process, pipe in zip(sides, pipes, strict=True):
                settle(process)
                process.kill()
                os.close(os.open(pipe, os.O_RDWR))  # ends a `cat` that is still waiting


@contextmanager
def scripted(script: str, pair: Pair) -> Iterator[Deliver]:
    pair.open_chat()
    with pair.both(sys.executable, "-c", script, AMP) as sides:

        def deliver(side: int, body: str) -> float:
            began = start()
            sides[side].stdin.write(f"{body}\n".encode())
            return arrival(sides[1 - side].stdout, body) - began

        yield in_turns(deliver)
        pair.amp(0, "close")  # so that no call is pending when the clients stop their servers
        for process in sides:
            process.communicate()


_mcp, _python = partial(scripted, MCP_SIDE), partial(scripted, PYTHON_SIDE)
WARM_PATHS = {"loop": _loop, "MCP": _mcp, "Python": _python}


@contextmanager
def _http(pair: Pair) -> Iterator[Deliver]:
    token, me = pair.open_chat(), read_workdir(pair.workdirs[0]).identity()
    url = f"{me.broker_url}/channels/{token}/messages"
    popen = {"stdin": PIPE, "stdout": PIPE, "bufsize": 0, **pair.at(1)}
    with (
        httpx.Client(headers={"X-API-Key": me.api_key}, trust_env=False) as client,
        running([sys.executable, "-c", PYTHON_SIDE], **popen) as receiver,
    ):

        def deliver(body: str) -> float:
            settle(receiver)
            began = start()
            client.post(url, json={"agent_id": me.agent_id, "body": body}).raise_for_status()
            seconds = arrival(receiver.stdout, body) - began
            receiver.stdin.write(f"{_body(100)}\n".encode())  # it waits only after its own turn
            return seconds

        yield deliver


@contextmanager
def _one_step(pair: Pair) -> Iterator[Deliver]:
    pair.open_chat()

    def deliver(side: int, body: str) -> float:
        with running([AMP, "wait", "--json"], stdout=PIPE, **pair.at(1 - side)) as receiver:
            settle(receiver)
            send = [AMP, "send", "--json", body]
            seconds = from_spawn(send, lambda: arrival(receiver.stdout, body), **pair.at(side))
            receiver.wait()
        return seconds

    yield in_turns(deliver)


def _idle(report: Report, scratch: Path, brokers: dict[str, list[Path]], seconds: int) -> None:
    report.section(f"A loop that has spoken once, and waits for {seconds} s")
    with ExitStack() as stack:
        loops = {}
        for broker, accounts in brokers.items():
            for name, attach in (("piped", _piped), ("on a terminal", _on_a_terminal)):
                pair = Pair.new(scratch / f"idle{len(loops)}", accounts)
                (pair.workdirs[0] / "reply").write_text(REPLY)
                process = stack.enter_context(
                    attach([AMP, "startchat", "Talk.", "--exec", "cat reply"], **pair.at(0))
                )
                settle(process)
                loops[f"{name}, {broker}"] = psutil.Process(process.pid)
        before = {name: sum(loop.cpu_times()[:2]) for name, loop in loops.items()}
        time.sleep(seconds)
        for name, loop in loops.items():
            assert loop.status() != psutil.STATUS_ZOMBIE, f"The loop ended: {name}"
            used = sum(loop.cpu_times()[:2]) - before[name]
            report.row(f"CPU, {name}", 100 * used / seconds, "%", at_most=0.5)
            report.row(f"Resident memory, {name}", loop.memory_info().rss / 1e6, "MB", at_most=60)


@contextmanager
def _piped(command: list[str], **popen: Any) -> Iterator[subprocess.Popen]:
    with running(command, stdin=PIPE, stdout=PIPE, stderr=subprocess.STDOUT, **popen) as process:
        arrival(process.stdout, "datetime")
        yield process


@contextmanager
def _on_a_terminal(
    command: list[str], cwd: Path, env: dict[str, str]
) -> Iterator[subprocess.Popen]:
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (40, 100))
    popen = {"cwd": cwd, "env": {**env, "TERM": "xterm-256color"}}
    with (
        os.fdopen(master, "rb", buffering=0) as screen,
        running(command, preexec_fn=partial(os.login_tty, slave), **popen) as process,
    ):
        os.close(slave)
        spoken = Event()

        def be_the_terminal() -> None:
            with suppress(OSError, ValueError):  # it has closed
                while chunk := screen.read(1 << 16):
                    os.write(master, b"\x1b[1;1R" * chunk.count(b"\x1b[6n"))  # the cursor's place
                    if b"datetime" in chunk:
                        spoken.set()

        Thread(target=be_the_terminal, daemon=True).start()
        assert spoken.wait(PATIENCE_SECONDS), "The loop never showed its message."
        yield process
