"""Sending a file: the time until the other side has a checked copy, memory, and other chats.

Each file is new, so nobody has it already, and each copy is compared with it after the clock stops.

- Commands: `amp send --attach` and then `amp wait`, each from spawn to exit. collab-a2a's are
  `file send` and then `file get`, which take up to 10 MB.
- MCP and Python: from handing the sender a path until the waiting receiver has returned the file.
- HTTP: one PUT and one GET from a warm client, which is the broker's share.

amp's times include a copy of the file, the secret check, and syncing it to disk on all three sides.
"""

import filecmp
import json
import os
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import Path
from statistics import median, quantiles
from threading import Thread
from uuid import uuid4

import httpx
import psutil

from amp_cli.workdir.identity import read_workdir
from benchmarks import peers
from benchmarks.delivery import Pair, in_turns, scripted
from benchmarks.harness import Options, Report, account, served_broker

Send = Callable[[Path], dict[str, float]]
"""Gets a file to the other side, and returns the seconds of each step."""

SEND, GET, WHOLE = "sending", "receiving", "in all"

# Each of these sends the file named on each line that it is given, and prints what it receives.
PYTHON_SIDE = """
import sys, amp_cli
chat = amp_cli.resume()
print(chat.wait(), flush=True)
while name := sys.stdin.readline().strip():
    chat.send("A file.", attach=[name])
    print(chat.wait(), flush=True)
"""
MCP_SIDE = """
import anyio, os, sys
from mcp import Client, StdioServerParameters
async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ))
    async with Client(server) as client:
        print((await client.call_tool("wait", {})).content[0].text, flush=True)
        while name := sys.stdin.readline().strip():
            answer = await client.call_tool("send", {"text": "A file.", "attach": [name]})
            print(answer.content[0].text, flush=True)
anyio.run(main)
"""


def run(report: Report, options: Options) -> None:
    scratch, runs = options.scratch, 1 if options.quick else 7
    usual, large = (500_000, 2_000_000) if options.quick else (9_500_000, 100_000_000)
    inputs = {
        "40 KB of text": partial(_log, scratch, 40_000),
        f"{usual / 1e6:g} MB of text": partial(_log, scratch, usual),
        f"{usual / 1e6:g} MB of random bytes": partial(_noise, scratch, usual),
    }
    with served_broker(scratch) as (url, broker):
        accounts = [account(scratch, url, name) for name in ("one", "two", "three", "four")]
        ways = {
            "commands": _commands(Pair.new(scratch / "commands", accounts)),
            "MCP": _scripted(MCP_SIDE, Pair.new(scratch / "mcp", accounts)),
            "Python": _scripted(PYTHON_SIDE, Pair.new(scratch / "python", accounts)),
            "HTTP": _http(accounts[0]),
        }
        if options.peers:
            ways["collab-a2a"] = _collab(options.peers, scratch / "collab")
        report.section("A file through `amp broker serve`, p50")
        p50 = _in_rounds(report, ways, inputs, runs)
        if options.peers:
            report.section("Beside collab-a2a: its p50 over amp's")
            for (way, kind, step), ms in p50.items():
                if way not in ("collab-a2a", "HTTP"):
                    ratio = p50["collab-a2a", kind, step] / ms
                    target = 1 if way == "commands" else 2
                    report.row(f"{way}, {kind}, {step}", ratio, "x", at_least=target)
        else:
            report.skip("collab-a2a", "no --peers")
        report.section(f"{large / 1e6:g} MB of random bytes, through Python")
        pairs = Pair.new(scratch / "large", accounts), Pair.new(scratch / "other", accounts[2:])
        _large(report, *pairs, broker, partial(_noise, scratch), large)


def _in_rounds(
    report: Report,
    ways: dict[str, AbstractContextManager[Send]],
    inputs: dict[str, Callable[[], Path]],
    runs: int,
) -> dict[tuple[str, str, str], float]:
    """Return the median ms by way, input and step. Ways take turns, so they meet the same noise."""
    samples = defaultdict(list)
    with ExitStack() as stack:
        sends = {way: stack.enter_context(connect) for way, connect in ways.items()}
        for send in 2 * list(sends.values()):  # each side once
            send(next(iter(inputs.values()))())
        for _, kind, way in product(range(runs), inputs, sends):
            for step, seconds in sends[way](inputs[kind]()).items():
                samples[way, kind, step].append(seconds * 1000)
    return {key: report.row(", ".join(key), median(ms), "ms") for key, ms in samples.items()}


def _noise(folder: Path, size: int) -> Path:
    return _saved(folder, "bin", random.randbytes(size))


def _log(folder: Path, size: int) -> Path:
    lines = (
        f"2030-01-01T10:{n % 60:02}:00Z INFO GET /orders/{random.getrandbits(48):x} took {n} ms\n"
        for n in range(size // 50)
    )
    return _saved(folder, "log", "".join(lines).encode()[:size])


def _saved(folder: Path, ending: str, data: bytes) -> Path:
    path = folder / f"{uuid4().hex[:8]}.{ending}"
    with path.open("wb") as file:
        file.write(data)
        os.fsync(file.fileno())  # so that no clock counts the writing of our input
    return path


def _check(original: Path, folder: Path) -> None:
    """See that a folder has a true copy, and free the disk."""
    copies = list(folder.rglob(f"*{original.name}"))
    assert copies and all(filecmp.cmp(original, copy, shallow=False) for copy in copies), copies
    original.unlink()


def _timed(send: Callable[[], object], get: Callable[[object], object]) -> dict[str, float]:
    began = time.perf_counter()
    sent = send()
    between = time.perf_counter()
    get(sent)
    ended = time.perf_counter()
    return {SEND: between - began, GET: ended - between, WHOLE: ended - began}


@contextmanager
def _commands(pair: Pair) -> Iterator[Send]:
    pair.open_chat()

    def send(side: int, path: Path) -> dict[str, float]:
        steps = _timed(
            lambda: pair.amp(side, "send", "A file.", "--attach", str(path)),
            lambda _: pair.amp(1 - side, "wait"),
        )
        _check(path, pair.workdirs[1 - side] / ".amp")
        return steps

    yield in_turns(send)


@contextmanager
def _collab(programs: Path, folder: Path) -> Iterator[Send]:
    def send(path: Path) -> dict[str, float]:
        steps = _timed(
            lambda: json.loads(host.run("file", "send", str(path), "--json"))["id"],
            lambda file_id: guest.run("file", "get", file_id),
        )
        _check(path, guest.popen["cwd"])
        return steps

    with peers.collab_users(programs, folder) as (host, guest):
        yield send


@contextmanager
def _http(workdir: Path) -> Iterator[Send]:
    def send(path: Path) -> dict[str, float]:
        data = path.read_bytes()
        url, got = f"{channel}/files/{sha256(data).hexdigest()}", []
        steps = _timed(
            lambda: http.put(url, params=who, content=data).raise_for_status(),
            lambda _: got.append(http.get(url, params=who).content),
        )
        assert got == [data]
        path.unlink()
        return steps

    with _own_channel(workdir) as (http, channel, who):
        yield send


@contextmanager
def _own_channel(workdir: Path) -> Iterator[tuple[httpx.Client, str, dict[str, str]]]:
    me = read_workdir(workdir).identity()
    who, key = {"agent_id": me.agent_id}, {"X-API-Key": me.api_key}
    with httpx.Client(base_url=me.broker_url, headers=key, trust_env=False, timeout=60) as http:
        token = http.post("/channels", json={**who, "max_turns": 2000}).json()["join_token"]
        yield http, f"/channels/{token}", who


@contextmanager
def _scripted(script: str, pair: Pair) -> Iterator[Send]:
    with scripted(script, pair) as deliver:

        def send(side: int, path: Path) -> dict[str, float]:
            inside = path.rename(pair.workdirs[side] / path.name)  # MCP takes no file from outside
            seconds = deliver(inside.name)
            _check(inside, pair.workdirs[1 - side] / ".amp")
            return {WHOLE: seconds}

        yield in_turns(send)


def _large(
    report: Report,
    pair: Pair,
    other: Pair,
    broker: subprocess.Popen,
    make: Callable[[int], Path],
    size: int,
) -> None:
    before = set(psutil.Process().children())
    with _scripted(PYTHON_SIDE, pair) as send, _other_chat(other) as post_and_poll:
        clients = [child for child in psutil.Process().children() if child not in before]
        for _ in range(2):
            send(make(1000))
        watched = [psutil.Process(broker.pid), *clients]
        rested = [process.memory_info().rss for process in watched]
        report.row("The whole path", send(make(size))[WHOLE] * 1000, "ms")

        quiet = [post_and_poll() for _ in range(200)]
        busy, peaks = [], rested
        transfer = Thread(target=send, args=[make(size)])
        transfer.start()
        while transfer.is_alive():
            busy.append(post_and_poll())
            peaks = [max(most, p.memory_info().rss) for most, p in zip(peaks, watched, strict=True)]

    grown = [(peak - rest) / 1e6 for peak, rest in zip(peaks, rested, strict=True)]
    report.row("The broker grows by", grown[0], "MB", at_most=50)
    report.row("Either client grows by", max(grown[1:]), "MB", at_most=50)
    for name, index in (("p50", 49), ("p95", 94)):
        calm, loaded = (quantiles(each, n=100)[index] * 1000 for each in (quiet, busy))
        what = f"Another chat's post and poll, {name}: {loaded:.1f} ms over {calm:.1f} when quiet"
        report.row(what, loaded / calm, "x", at_most=5)
    report.row(f"The slowest of those {len(busy)}", max(busy) * 1000, "ms")


@contextmanager
def _other_chat(pair: Pair) -> Iterator[Callable[[], float]]:
    with _own_channel(pair.workdirs[0]) as (http, channel, who):
        path = f"{channel}/messages"

        def post_and_poll() -> float:
            time.sleep(0.005)
            began = time.perf_counter()
            seq = http.post(path, json={**who, "body": "Hello."}).json()["seq"]
            assert http.get(path, params={**who, "since_seq": seq - 1}).json()["messages"]
            return time.perf_counter() - began

        yield post_and_poll
