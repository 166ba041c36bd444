"""`amp broker serve` under load: beside the stock broker, large, crowded, and killed at random.

All brokers get the same requests from the same 50 connections, in alternating rounds. Only
answers with status 200 count. Every commit of ours is durable.
"""

import asyncio
import json
import re
import resource
import statistics
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit
from uuid import uuid4

import psutil
import uvloop

from amp_cli.broker.keys import new_join_token
from amp_cli.broker.records import ChannelState, MessageRow, SeatState
from amp_cli.protocol.wire import DEFAULT_MAX_TURNS, Posted
from amp_cli.workdir.identity import read_workdir
from benchmarks.harness import Options, Report
from tests.broker.races import race
from tests.broker.support import Agent, Served, connect, scratch_database

CONNECTIONS = 50
BODY = "A reply of an ordinary length, with **a little** Markdown in it. " * 4


def run(report: Report, options: Options) -> None:
    report.section("The served broker")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(10_000, most_files), most_files))
    _throughput(report, options)
    _held_polls(report, options)
    _races(report, options)


def _serve(stack: ExitStack, options: Options, name: str, db: str | None = None) -> Served:
    served = Served(db or options.scratch / f"{name}.db", options.scratch / f"{name}.log")
    return stack.enter_context(closing(served))


def _throughput(report: Report, options: Options) -> None:
    stored = 50_000 if options.quick else 1_000_000
    with ExitStack() as stack:
        large = _serve(stack, options, "large")
        agents = {"ours": _serve(stack, options, "small").agent("a"), "large": large.agent("a")}
        _fill(large, agents["large"], stored)
        stock = {"stock": next(iter(options.stock), None), "stock postgres": options.stock_postgres}
        for name, workdir in stock.items():
            if workdir:
                them = read_workdir(workdir).identity()
                http = stack.enter_context(connect(them.broker_url))
                agents[name] = Agent(http, them.agent_id, them.address, them.api_key)
        if options.postgres:
            url = stack.enter_context(scratch_database(options.postgres))
            agents["postgres"] = _serve(stack, options, "postgres", url).agent("a")
        samples = {name: [] for name in agents}
        for _ in range(1 if options.quick else 5):
            for name, agent in agents.items():
                samples[name].append(_round(agent, channels=200 if options.quick else 500))

    for index, (what, times) in enumerate([("Empty polls", 5), ("Posts", 3)]):
        rate = {
            name: statistics.median(r[index] for r in rounds) for name, rounds in samples.items()
        }
        report.row(f"{what}, on SQLite", rate["ours"], "a second")
        if "stock" in rate:
            report.row(f"{what}, stock broker", rate["stock"], "a second")
            report.row(f"{what}, ours to stock", rate["ours"] / rate["stock"], "x", at_least=times)
        else:
            report.skip(f"{what}, stock broker", "no --stock")
        ratio = rate["large"] / rate["ours"]
        report.row(f"{what}, with {stored:,} messages stored to none", ratio, "x", at_least=0.8)
        if "postgres" in rate:
            report.row(f"{what}, on PostgreSQL", rate["postgres"], "a second")
        if "postgres" in rate and "stock postgres" in rate:
            report.row(f"{what}, stock broker on PostgreSQL", rate["stock postgres"], "a second")
            ratio = rate["postgres"] / rate["stock postgres"]
            report.row(f"{what}, ours to stock, both on PostgreSQL", ratio, "x", at_least=2)
        else:
            report.skip(f"{what}, stock broker on PostgreSQL", "no --postgres or --stock-postgres")


def _fill(served: Served, agent: Agent, messages: int) -> None:
    """Store finished chats of the agent that will be measured."""
    store, now = served.services.channels.store, time.time()
    seats = (SeatState(0, agent.agent_id, agent.owner, agent.address, now),)
    answer = Posted(seq=1, status="open", turn_count=1, max_turns=DEFAULT_MAX_TURNS)
    with served.services.db.transaction():
        for _ in range(messages // DEFAULT_MAX_TURNS):
            known = (str(uuid4()), new_join_token(), BODY)
            new = ChannelState(*known, "open", 10, 0, now, now, None, None, seats)
            store.add(new)
            for seq in range(1, DEFAULT_MAX_TURNS + 1):
                store.add_message(new, MessageRow(seq, 0, BODY, now), uuid4().hex, answer)
            store.save(new, ChannelState(*known, "closed", 10, 10, now, now, now, "done", seats))
    served.services.db.run("PRAGMA wal_checkpoint(TRUNCATE)")


def _round(agent: Agent, channels: int) -> tuple[float, float]:
    """Return polls and posts a second. The posts fill each channel to the stock broker's cap."""
    tokens = [agent.open() for _ in range(channels)]
    shares = [tokens[n::CONNECTIONS] for n in range(CONNECTIONS)]
    turns = range(DEFAULT_MAX_TURNS)
    polls = [[_poll(agent, token) for _ in turns for token in share] for share in shares]
    posts = [[_post(agent, token, seq) for seq in turns for token in share] for share in shares]
    return uvloop.run(_rate(agent, polls)), uvloop.run(_rate(agent, posts))


def _head(agent: Agent, method: str, target: str) -> str:
    host = urlsplit(str(agent.http.base_url)).netloc
    return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\nX-API-Key: {agent.api_key}\r\n"


def _poll(agent: Agent, token: str, wait: int = 0) -> bytes:
    target = f"/channels/{token}/messages?agent_id={agent.agent_id}&since_seq=0&wait={wait}"
    return f"{_head(agent, 'GET', target)}\r\n".encode()


def _post(agent: Agent, token: str, seq: int) -> bytes:
    fields = {"body": BODY, "idempotency_key": uuid4().hex, "answers_seq": seq}
    body = json.dumps({"agent_id": agent.agent_id, **fields})
    head = _head(agent, "POST", f"/channels/{token}/messages")
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n{body}".encode()


# httpx would use more of the machine than the broker that it measures.
async def _dial(agent: Agent) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    return await asyncio.open_connection(agent.http.base_url.host, agent.http.base_url.port)


async def _answer(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(re.search(rb"content-length: (\d+)", head)[1])
    return int(head[9:12]), await reader.readexactly(length)


async def _rate(agent: Agent, scripts: list[list[bytes]]) -> float:
    async def play(requests: list[bytes]) -> int:
        reader, writer = await _dial(agent)
        good = 0
        for request in requests:
            writer.write(request)
            status, _ = await _answer(reader)
            good += status == 200
            if status == 500:  # uvicorn hangs up after one
                writer.close()
                reader, writer = await _dial(agent)
        writer.close()
        return good

    began = time.perf_counter()
    return sum(await asyncio.gather(*map(play, scripts))) / (time.perf_counter() - began)


def _held_polls(report: Report, options: Options) -> None:
    count = 1000 if options.quick else 5000

    async def hold(served: Served, seats: list[tuple[Agent, str]]) -> None:
        connections = []
        for agent, token in seats:
            connections.append(await _dial(agent))
            connections[-1][1].write(_poll(agent, token, wait=60))
        answers = [asyncio.create_task(_answer(reader)) for reader, _ in connections]
        await asyncio.sleep(2)
        report.row("Polls held at once", sum(not a.done() for a in answers), "", at_least=count)
        megabytes = psutil.Process(served.process.pid).memory_info().rss / 1e6
        report.row("Memory while holding them", megabytes, "MB", at_most=250)
        posts = [_post(agent, token, 0) for agent, token in seats]
        await _rate(seats[0][0], [posts[n::CONNECTIONS] for n in range(CONNECTIONS)])
        woken = sum(
            bool(json.loads(body)["messages"]) for _, body in await asyncio.gather(*answers)
        )
        report.row("Held polls that then got their message", woken, "", at_least=count)
        for _, writer in connections:
            writer.close()

    with ExitStack() as stack:
        served = _serve(stack, options, "held")
        agents = [served.agent("a") for _ in range(10)]
        seats = [(agent, agent.open()) for agent in agents for _ in range(count // 10)]
        uvloop.run(hold(served, seats))


def _races(report: Report, options: Options) -> None:
    def measure(where: str, servers: list[Served]) -> None:
        tally = race(servers, kills=3 if options.quick else 20)
        report.row(
            f"{where}: racing posts acknowledged across {tally.kills} kill -9", tally.posts, ""
        )
        what = "posts lost or doubled, wrong members, undone closes, wrong notices"
        report.row(f"{where}: {what}", tally.broken, "", at_most=0)

    with ExitStack() as stack:
        measure("SQLite", [_serve(stack, options, "races")])
    if not options.postgres:
        report.skip("Races on two processes over PostgreSQL", "no --postgres")
        return
    with ExitStack() as stack:
        url = stack.enter_context(scratch_database(options.postgres))
        measure("Two on PostgreSQL", [_serve(stack, options, name, url) for name in "ab"])
