"""A whole chat on the stock broker, which cannot hold a poll: its pace, and its cost when quiet.

The agents of both pairs reply at once, or take about 10 s: 7.5 to 12.5, the same draws for both, so
that neither keeps step with its polls. The joiner's delay counts in full for both: the runs spread
it evenly over the first interval. The time runs from the first message to the tenth, by the
broker's clock. The plain pair polls, thinks and posts if it is its turn, and sleeps five seconds.
"""

import json
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import repeat
from pathlib import Path

import httpx

import amp_cli
from amp_cli.workdir.identity import read_workdir
from benchmarks.harness import AMP, Options, Report, clean_env, running

INTERVAL_SECONDS = 5
AGENT = """
import json, sys, time
seen = len(json.load(sys.stdin)["messages"])
time.sleep(float(sys.argv[1 + seen]))
print("message", seen + 1)
"""


def run(report: Report, options: Options) -> None:
    report.section("A chat on the stock broker")
    if not options.stock:
        report.skip("ten messages; a quiet chat", "no --stock")
        return
    runs = 1 if options.quick else 7
    arrivals = [INTERVAL_SECONDS * (n + 0.5) / runs for n in range(runs)]

    def copies(name: str) -> list[Path]:
        skip = shutil.ignore_patterns(".amp")
        return [
            shutil.copytree(source, options.scratch / f"{name}{side}", ignore=skip)
            for side, source in enumerate(options.stock)
        ]

    draw = random.Random(0).uniform
    agents = {"at once": [[0] * 10] * runs}
    if not options.quick:
        agents["in about 10 s"] = [[draw(7.5, 12.5) for _ in range(10)] for _ in range(runs)]
    with ThreadPoolExecutor(2 * runs + 1) as pool:  # these mostly sleep, so they share the time
        quiet = pool.submit(_quiet, copies("quiet")[0], 10 if options.quick else 60)
        for kind, (speed, thinking) in enumerate(agents.items()):
            plain = pool.map(_plain_chat, repeat(options.stock), arrivals, thinking)
            pairs = [copies(f"amp{kind}-{n}-") for n in range(runs)]
            # Instant agents make amp's pairs busy, so those run one at a time.
            ours = list((pool.map if kind else map)(_amp_chat, pairs, arrivals, thinking))
            what = f"Ten messages, replying {speed}"
            theirs = report.row(f"{what}: plain 5 s loop", statistics.median(plain), "s")
            mine = report.row(f"{what}: amp", statistics.median(ours), "s")
            report.row(f"{what}: amp quicker by", theirs / mine, "x", at_least=None if kind else 3)
    report.row("Requests a minute in a quiet chat", quiet.result(), "", at_most=12)


def _client(workdir: Path) -> tuple[httpx.Client, dict[str, str]]:
    identity = read_workdir(workdir).identity()
    client = httpx.Client(
        base_url=identity.broker_url,
        headers={"X-API-Key": identity.api_key, "Connection": "close"},
        trust_env=False,
    )
    return client, {"agent_id": identity.agent_id}


def _span(workdir: Path, token: str) -> float:
    client, me = _client(workdir)
    messages = client.get(f"/channels/{token}/messages", params=me).json()["messages"]
    assert [one["body"] for one in messages] == [f"message {n}" for n in range(1, 11)]
    first, last = (datetime.fromisoformat(messages[at]["created_at"]) for at in (0, -1))
    return (last - first).total_seconds()


def _amp_chat(workdirs: list[Path], delay: float, thinking: list[float]) -> float:
    flags = [
        "--json",
        "--exec",
        shlex.join([sys.executable, "-S", "-c", AGENT, *map(str, thinking)]),
    ]
    popen = {"stdout": subprocess.PIPE, "env": clean_env(workdirs[0] / "home")}
    with running([AMP, "-C", workdirs[0], "startchat", "Count.", *flags], **popen) as creator:
        token = json.loads(creator.stdout.readline())["token"]
        time.sleep(delay)
        subprocess.run([AMP, "-C", workdirs[1], "joinchat", token, *flags], **popen, check=False)
    return _span(workdirs[0], token)


def _plain_chat(workdirs: list[Path], delay: float, thinking: list[float]) -> float:
    client, me = _client(workdirs[0])
    token = client.post("/channels", json=me).json()["join_token"]

    def side(index: int) -> None:
        client, me = _client(workdirs[index])
        time.sleep(delay * index)
        client.post(f"/channels/{token}/join", json=me)
        url = f"/channels/{token}/messages"
        while (seen := len(client.get(url, params=me).json()["messages"])) < 10:
            if seen % 2 == index:
                time.sleep(thinking[seen])
                client.post(url, json={**me, "body": f"message {seen + 1}"})
            time.sleep(INTERVAL_SECONDS)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(side, (0, 1)))
    return _span(workdirs[0], token)


def _quiet(workdir: Path, seconds: int) -> float:
    times = []

    class Counting(httpx.HTTPTransport):
        def handle_request(self, request: httpx.Request) -> httpx.Response:
            times.append(time.monotonic())
            return super().handle_request(request)

    transport = Counting(limits=httpx.Limits(max_keepalive_connections=0))
    with amp_cli.start("Quiet.", workdir=workdir, transport=transport) as chat:
        chat.send("Anyone?")
        began = time.monotonic() + 2.5 * INTERVAL_SECONDS  # past the quick looks after a post
        chat.wait(seconds + 3 * INTERVAL_SECONDS)
    return sum(began <= at < began + seconds for at in times) * 60 / seconds
