"""A large team: what a hand-off adds, and list, read, search and arrange through each interface."""

import json
import random
import subprocess
import time
from itertools import accumulate, count

from amp_cli.runtimes import RuntimeSpec, from_function
from amp_cli.team.core import Team
from amp_cli.team.runner import Runner
from benchmarks.harness import AMP, Options, Report, clean_env, median_ms, running

HAND_OFFS = 8


def run(report: Report, options: Options) -> None:
    agents, messages, runs = (20, 10_000, 3) if options.quick else (500, 1_000_000, 21)
    report.section(f"A team of {agents} agents and {messages:,} messages")
    with Team.create(options.scratch, RuntimeSpec(name="exec", command="echo Done.")) as team:
        names = fill(team, agents, messages)
        began = time.perf_counter()
        team.store.upgrade()
        report.row("Indexing a 0.1.0 team, once", time.perf_counter() - began, "s")
        team.store.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        calls = workload(team, names)
        report.row("Hand-off, there and back", hand_off_ms(team, names[0], runs), "ms", at_most=20)
        for label, call in calls.items():
            figure = median_ms(lambda call=call: team.call(*call()), runs)
            report.row(
                f"{label}, in process", figure, "ms", at_most=100 if "Search" in label else 50
            )

    where = {"cwd": options.scratch, "env": clean_env(options.scratch / "home")}
    through_mcp(report, calls, runs, where)

    def amp(*words: str) -> None:
        subprocess.run([AMP, "team", *words], check=True, capture_output=True, **where)

    def tool(name: str, arguments: dict) -> None:
        amp("tool", name, json.dumps(arguments))

    for label, call in calls.items():
        figure = median_ms(lambda call=call: tool(*call()), runs // 2)
        report.row(f"{label}, `amp team tool`", figure, "ms")
    figure = median_ms(lambda: amp("say", names[0], "Hello"), runs // 2)
    report.row("`amp team say`, answered by `echo`", figure, "ms")


def fill(team: Team, agents: int, messages: int) -> list[str]:
    """Give the coordinator half of the history, and a closed thread for each ten messages."""
    names = [f"agent-{number}" for number in range(1, agents)]
    for name in names:
        team.call("agent_create", {"name": name, "display_name": name.title(), "prompt": "Help."})
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    store, sentences = team.store, random.Random(1)
    # Word frequencies fall as in prose, so a few are in nearly every message.
    words = [*["the", "is", "a", "of", "to", "and", "budget"], *(f"word{n}" for n in range(20_000))]
    odds = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    texts = [" ".join(sentences.choices(words, cum_weights=odds, k=24)) for _ in range(5003)]
    team.say("coordinator", "The gate code is Zanzibar.")
    team.call("turn_stop", {})
    with store.writing():
        store.sql("CREATE TEMP TABLE texts (id INTEGER PRIMARY KEY, text TEXT)")
        store.sql("INSERT INTO texts SELECT key, value FROM json_each(?)", json.dumps(texts))
        store.sql(
            f"""{numbers} INSERT INTO messages (channel, time, kind, shown, name, text, closes)
            SELECT iif(i % 2, 1, 1 + i / 2 % ?), ?, 'human', 'owner', 'owner',
                i || ' ' || (SELECT text FROM texts WHERE id = i % ?), 0 FROM n""",
            *(messages, agents, time.time(), len(texts)),
        )
        store.sql("INSERT INTO words (words) VALUES ('delete-all')")
        store.set("old_messages", messages + 2)
        store.sql(
            """INSERT INTO heard (agent, message) SELECT channels.name, messages.id
            FROM messages JOIN channels ON channels.id = channel ORDER BY messages.id"""
        )
        store.sql(
            f"""{numbers} INSERT INTO channels (kind, display_name, archived, parent)
            SELECT 'thread', '→ Agent', 1, 1 FROM n""",
            messages // 10,
        )
    return names


def workload(team: Team, names: list[str]) -> dict:
    """Return, by label, functions that give a tool's name and arguments."""
    middle, rounds = team.cursor() // 2 | 1, count()

    def arrange() -> tuple[str, dict]:
        turn = next(rounds)  # a new layout each time, so that every call writes
        listed = [{"category": f"Agents-{turn}-{n}", "channels": names[n::10]} for n in range(10)]
        return "channel_arrange", {"categories": listed}

    def search(query: str, **more: str):
        return lambda: ("history_search", {"query": query, **more})

    read = {"channel": "coordinator", "limit": 50}
    return {
        "List": lambda: ("agent_list", {}),
        "Read the latest 50": lambda: ("channel_read", read),
        "Read 50 around an old message": lambda: ("channel_read", read | {"around": middle}),
        "Status": lambda: ("team_status", {}),
        "Search for an old fact": search("the gate code"),
        "Search with a word that is nowhere": search("what is the gate code"),
        "Search for common words": search("the budget is"),
        "Search in one quiet channel": search("the word19000", channel=names[-1]),
        "Search for a phrase that is nowhere": search('"word9 word8 word7 word6"'),
        "Search for such a phrase of the commonest words": search('"of a to and of the is"'),
        "Arrange every agent": arrange,
    }


def hand_off_ms(team: Team, target: str, runs: int) -> float:
    """Time chains of instant agents. A hand-off is the target's turn and then the sender's."""
    left = 0

    def compose(turn) -> str:
        nonlocal left
        if turn.me != target and left:
            left -= 1
            turn.toolbox.call("message_agent", {"to": target, "text": "Please look."})
        return "Done."

    def chain() -> None:
        nonlocal left
        left = HAND_OFFS
        runner.wait(team.say("coordinator", "Go"))
        assert left == 0

    with Runner(team, load=lambda spec, host: from_function(compose, host)) as runner:
        return median_ms(chain, runs) / HAND_OFFS


def through_mcp(report: Report, calls: dict, runs: int, where: dict) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ids, began = count(), time.perf_counter()
    with running([AMP, "team", "mcp"], **pipes, **where) as server:

        def send(**message: object) -> None:
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

        def request(method: str, **params: object) -> None:
            send(id=next(ids), method=method, params=params)
            assert not json.loads(server.stdout.readline())["result"].get("isError")

        def tool(name: str, arguments: dict) -> None:
            request("tools/call", name=name, arguments=arguments)

        client = {"name": "benchmark", "version": "1"}
        request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        report.row("`amp team mcp`, until it answers", (time.perf_counter() - began) * 1000, "ms")
        send(method="notifications/initialized")
        for label, call in calls.items():
            report.row(f"{label}, MCP", median_ms(lambda call=call: tool(*call()), runs), "ms")
