"""Racing clients against brokers that are killed as they work. The benchmarks run it larger."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event

import httpx

from tests.broker.support import ok

TURNS = 12


@dataclass
class Tally:
    """What was acknowledged, and how often each promise was broken."""

    posts: int = 0
    kills: int = 0
    lost: int = 0
    doubled: int = 0
    wrong_seats: int = 0
    undone_closes: int = 0
    wrong_notices: int = 0

    @property
    def broken(self):
        return self.lost + self.doubled + self.wrong_seats + self.undone_closes + self.wrong_notices


def race(servers, *, kills, seed=0):
    """Play rounds until `kills` servers have been killed in mid-round and started again."""
    chance, tally, playing = random.Random(seed), Tally(), Event()
    agents = [servers[0].agent(name) for name in ("creator", "a", "b", "c")]
    operator = servers[0].operator(agents[0])

    def insist(caller, action, *arguments, **fields):
        """Repeat a request, on any server, until one answers. Each one used here is repeatable."""
        for _ in range(3000):
            there = replace(caller, http=chance.choice(servers).http)
            try:
                response = getattr(there, action)(*arguments, **fields)
            except httpx.TransportError:
                time.sleep(0.02)
                continue
            assert response.status_code in (200, 409), response.text
            return response.json() if response.status_code == 200 else None
        raise AssertionError("no broker came back")

    def kill_and_restart():
        for _ in range(kills):
            playing.clear()
            assert playing.wait(60)
            time.sleep(chance.uniform(0.02, 0.2))
            server = chance.choice(servers)
            server.kill()
            tally.kills += 1
            server.start()

    rounds = []
    with ThreadPoolExecutor(12) as threads:
        killer = threads.submit(kill_and_restart)
        while not killer.done() or len(rounds) < 5:
            playing.set()
            rounds.append(_play(threads, insist, chance, agents, operator))
        killer.result()
    for played in rounds:
        _check(tally, agents[0], *played)
    return tally


def _play(threads, insist, chance, agents, operator):
    creator, *newcomers = agents
    token = insist(creator, "send", "/channels", max_turns=TURNS)["join_token"]
    joins = threads.map(lambda agent: insist(agent, "join", token), newcomers)
    seated = [agent for agent, joined in zip(newcomers, joins, strict=True) if joined]

    def post(agent, body):
        return body, insist(agent, "post", token, body, idempotency_key=body)

    # Each post is sent twice at once, and the closes and a Continue land around the turn cap.
    moves = [partial(post, (creator, seated[0])[n % 2], f"m{n}") for n in range(TURNS + 4)]
    moves = [move for move in moves for _ in range(2)]
    for caller, action in ((operator, "reopen"), (creator, "close"), (operator, "close")):
        moves.insert(chance.randint(20, 28), partial(insist, caller, action, token))
    results = list(threads.map(lambda move: move(), moves))
    posts = [result for result in results if isinstance(result, tuple) and result[1]]
    closes = [r for r in results if isinstance(r, dict) and r["status"] == "closed"]
    return token, seated, {(answer["seq"], body) for body, answer in posts}, closes


def _check(tally, creator, token, seated, acknowledged, closes):
    polled = ok(creator.poll(token, html=0))
    channel = polled["channel"]
    stored = {(message["seq"], message["body"]) for message in polled["messages"]}
    tally.posts += len(acknowledged)
    tally.lost += len(acknowledged - stored)
    tally.doubled += sum(n - 1 for n in Counter(body for _, body in stored).values())
    members = [member["agent_address"] for member in channel["members"]]
    tally.wrong_seats += members != [creator.address, *(agent.address for agent in seated)]
    ends = {(c["status"], c["closed_at"], c["turn_count"]) for c in (channel, *closes)}
    tally.undone_closes += len(closes) != 2 or len(ends) != 1
    tally.wrong_notices += len(creator.notices(channel["id"])) != 1
