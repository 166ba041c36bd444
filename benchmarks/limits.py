"""What one member can do to a broker's other users, with the broker's memory capped.

Each case gets a new broker on loopback. The bystander is another owner, who posts and then polls.
The caps are set with `prlimit`, so this runs only on Linux.
"""

import asyncio
import resource
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path

import uvloop

from amp_cli.broker import limits
from amp_cli.broker.records import MessageRow
from amp_cli.protocol.wire import Posted
from benchmarks.harness import Options, Report
from tests.broker import support
from tests.broker.support import Agent, Served, ok, scratch_database, seat_guest

CAP_BYTES = 300 * 10**6  # of writable memory, which counts each thread's 8 MB stack in full
TURNS = 2000


def run(report: Report, options: Options) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(10_000, most_files), most_files))
    seconds = 1 if options.quick else 5
    report.section(f"One member against the rest, on SQLite, in {CAP_BYTES / 1e6:g} MB")
    _unfinished_requests(report, options)
    with _capped(options, "churn") as served:
        _churn(report, served, seconds)
    with _capped(options, "long") as served:
        _long_chat(report, served, seconds)
    if options.postgres:
        report.section("The same long chat, on PostgreSQL")
        with scratch_database(options.postgres) as url, _capped(options, "pg", url) as served:
            _long_chat(report, served, seconds)


@contextmanager
def _capped(options: Options, name: str, db: str | None = None) -> Iterator[Served]:
    log = options.scratch / f"{name}.log"
    with closing(Served(db or options.scratch / f"{name}.db", log)) as served:
        resource.prlimit(served.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        yield served
    assert "Traceback" not in log.read_text(), log.read_text()


def _peak_mb(served: Served) -> float:
    status = Path(f"/proc/{served.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _bystander(served: Served) -> Callable[[float], float]:
    """Return a function that posts and polls for some seconds, and gives the median in ms."""
    agent = served.agent("bystander")

    def measure(seconds: float) -> float:
        token, samples, ends_at = agent.open(max_turns=TURNS), [], time.monotonic() + seconds
        while time.monotonic() < ends_at:
            time.sleep(0.005)
            began = time.perf_counter()
            seq = ok(agent.post(token))["seq"]
            assert ok(agent.poll(token, since_seq=seq - 1))["messages"]
            samples.append(time.perf_counter() - began)
        return statistics.median(samples) * 1000

    return measure


def _compare(report: Report, beside: str, quiet_ms: float, busy_ms: float) -> None:
    what = f"A bystander beside {beside}: {busy_ms:.1f} ms over {quiet_ms:.1f} when quiet"
    report.row(what, busy_ms / quiet_ms, "x", at_most=5)


def _dial(stack: ExitStack, served: Served, request: bytes) -> socket.socket:
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", served.port))
    with suppress(ConnectionError):
        client.sendall(request)
    return client


def _unfinished_requests(report: Report, options: Options) -> None:
    with ExitStack() as stack:
        usual, support.AMP = support.AMP, ["prlimit", "--nofile=128", *support.AMP]
        served = stack.enter_context(_capped(options, "unfinished"))
        support.AMP = usual
        bystander = _bystander(served)
        quiet_ms = bystander(1)
        crowd = [_dial(stack, served, b"GET /health HTTP/1.1\r\n") for _ in range(140)]
        began = time.monotonic()
        _compare(report, "140 unfinished requests, with 128 files allowed", quiet_ms, bystander(1))
        if not options.quick:
            for client in crowd:
                client.settimeout(3 * limits.REQUEST_SECONDS)
                with suppress(ConnectionError):
                    client.recv(1)
            seconds = time.monotonic() - began
            report.row("All are dropped after", seconds, "s", at_most=limits.REQUEST_SECONDS + 2)


def _churn(report: Report, served: Served, seconds: float) -> None:
    agent, made, ends_at = served.agent("churner"), 0, time.monotonic() + 3 * seconds
    while time.monotonic() < ends_at:
        answer = agent.send("/channels", initial_prompt="x" * 8192)
        if answer.status_code == 429:
            break
        ok(agent.close(ok(answer)["join_token"], reason="x" * 8192))
        made += 1
    most = 2 * limits.NEW_CHANNELS_PER_MINUTE  # the count may start again meanwhile
    report.row("Chats that one owner opens and closes flat out", made, "", at_most=most)

    def stored_mb() -> float:
        files = Path(served.db).parent.glob(f"{Path(served.db).name}*")
        return sum(file.stat().st_size for file in files) / 1e6

    report.row("They take", stored_mb(), "MB")
    assert len(list(served.services.storage.prune(time.time(), paused_too=False))) == made
    report.row("After `prune`", stored_mb(), "MB", at_most=1)


def _long_chat(report: Report, served: Served, seconds: float) -> None:
    host = served.agent("host")
    token = host.open(max_turns=TURNS)
    guest, bystander = seat_guest(served.http, token), _bystander(served)
    _fill(served, token)
    target = f"/channels/{token}/messages?agent_id={guest.agent_id}"
    request = f"GET {target} HTTP/1.1\r\nHost: x\r\nX-API-Key: {guest.api_key}\r\n".encode()
    quiet_ms = bystander(seconds)

    with _rereading(guest, request + b"Connection: close\r\n\r\n", connections=16):
        _compare(report, "16 connections that reread 2,000 x 8 KB", quiet_ms, bystander(seconds))
    with ExitStack() as stack:
        for _ in range(500):
            _dial(stack, served, request + b"\r\n")
        _compare(report, "500 that ask for it and read nothing", quiet_ms, bystander(seconds))
        report.row(
            "Messages that a stock client then gets", len(host.bodies(token)), "", at_least=TURNS
        )
        ok(host.close(token))
    report.row("The broker's peak memory", _peak_mb(served), "MB", at_most=200)


def _fill(served: Served, token: str) -> None:
    store, db = served.services.channels.store, served.services.db
    channel, body = store.find(token), "Some **words** of a long message. " * 240
    answer = Posted(seq=1, status="open", turn_count=1, max_turns=TURNS)
    with db.transaction():
        for seq in range(1, TURNS + 1):
            store.add_message(channel, MessageRow(seq, seq % 2, body, time.time()), None, answer)
        db.run("UPDATE channels SET turn_count = ? WHERE id = ?", TURNS, channel.id)


@contextmanager
def _rereading(agent: Agent, request: bytes, connections: int) -> Iterator[None]:
    """In a process of its own, so that it does not slow the bystander's."""

    async def reread() -> None:
        while True:
            reader, writer = await asyncio.open_connection("127.0.0.1", agent.http.base_url.port)
            writer.write(request)
            assert b" 200 " in await reader.readline()
            while await reader.read(1 << 20):
                pass
            writer.close()

    async def crowd() -> None:
        await asyncio.gather(*(reread() for _ in range(connections)))

    process = get_context("fork").Process(target=lambda: uvloop.run(crowd()))
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()
