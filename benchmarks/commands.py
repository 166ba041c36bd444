"""What each command costs as a whole process, beside the least that its libraries allow.

The floor is a script that imports typer and, for a one-step command, makes one httpx request to
the same broker. It takes each short cut that amp does. Commands and floors are timed in turn, and
amp's own share is the difference of their medians.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import AMP, Options, Report, account, clean_env, running, served_broker

FLOOR = """
import gc, os, sys
gc.set_threshold(50_000)
import typer
if sys.argv[1:]:
    sys.modules["httpx._main"] = None
    import httpx
    httpx.get(sys.argv[1], verify=False).raise_for_status()  # plain HTTP needs no root certificates
os._exit(0)
"""
ONE_STEP = ("send", "send (8,000 bytes)", "wait", "status", "transcript", "chats", "close")


class Timer:
    """Runs commands, and keeps each one's times."""

    def __init__(self, home: Path) -> None:
        self.env = clean_env(home)
        self.samples = defaultdict(list)

    def time(self, name: str, *command: object) -> str:
        began = time.perf_counter()
        ran = subprocess.run(list(map(str, command)), env=self.env, capture_output=True, check=True)
        self.samples[name].append((time.perf_counter() - began) * 1000)
        return ran.stdout.decode()

    def median_ms(self, name: str) -> float:
        return statistics.median(self.samples[name])


def run(report: Report, options: Options) -> None:
    runs, timer = 3 if options.quick else 21, Timer(options.scratch)
    report.section("Start-up")
    for _ in range(runs):
        timer.time("floor", sys.executable, "-c", FLOOR)
        timer.time("--version", AMP, "--version")
        timer.time("--help", AMP, "--help")
    floor = report.row("`import typer`", timer.median_ms("floor"), "ms")
    for flag in ("--version", "--help"):
        ms = timer.median_ms(flag)
        report.row(f"`amp {flag}`, {ms:.0f} ms", ms / floor, "x", at_most=1.3)
    for _ in range(3):
        timer.time("demo", AMP, "demo")
    report.row("`amp demo`", timer.median_ms("demo") / 1000, "s", at_most=3)

    with served_broker(options.scratch) as (url, _):
        for name in ("one", "two"):
            account(options.scratch, url, name)
            (options.scratch / f"bare-{name}").mkdir()
            for prefix in ("", "bare-"):
                folder = options.scratch / f"{prefix}{name}"
                shutil.copytree(folder, folder.with_suffix(".released"))
        for title, prefix in (("`amp broker serve`", ""), ("the built-in broker", "bare-")):
            report.section(f"One-step commands on {title}")
            folders = [options.scratch / f"{prefix}{name}" for name in ("one", "two")]
            _one_step(report, options, folders, url, runs)
        _others(report, Timer(options.scratch), options.scratch / "one", min(runs, 5))


def _others(report: Report, timer: Timer, folder: Path, runs: int) -> None:
    report.section("Other commands, with an agent and a peer that answer at once")
    amp = [AMP, "-C", folder]
    (folder / "schema.json").write_text('{"type": "array", "items": {"type": "integer"}}')
    (folder / "skills/note").mkdir(parents=True)
    (folder / "skills/note/SKILL.md").write_text("Take a note.")
    token = json.loads(
        timer.time("", *amp, "startchat", "--detach", "--json", "--max-turns", 99, "Go.")
    )["token"]
    peer = [AMP, "-C", folder.with_name("two"), "joinchat", token, "--exec", "echo [1,2,3]"]
    commands = {
        "ask": ["ask"],
        "ask --schema": ["ask", "--schema", "schema.json"],
        "run": ["run", "note", "--exec", "echo noted"],
    }
    with running(peer, env=timer.env, stdout=subprocess.DEVNULL):
        for round_ in range(runs):
            for name, words in commands.items():
                timer.time(name, *amp, *words, f"{name} {round_}")
            for name in ("skills list", "skills install", "doctor"):
                timer.time(name, *amp, *name.split())
    for name in filter(None, timer.samples):
        report.row(f"`amp {name}`", timer.median_ms(name), "ms")


def _one_step(report: Report, options: Options, folders: list[Path], url: str, runs: int) -> None:
    timer, released = Timer(options.scratch), Timer(options.scratch / "released")
    for _ in range(runs):
        timer.time("floor", sys.executable, "-c", FLOOR, f"{url}/health")
        _one_chat(timer, *([AMP, "-C", folder] for folder in folders))
        timer.time("floor", sys.executable, "-c", FLOOR, f"{url}/health")
        if amp := options.released:
            _one_chat(released, *([amp, "-C", one.with_suffix(".released")] for one in folders))
    floor = report.row("typer + httpx, one request", timer.median_ms("floor"), "ms")
    for name in ("startchat --detach", "joinchat --detach", *ONE_STEP):
        ms = timer.median_ms(name)
        before = f"; 0.1.0's was {released.median_ms(name) - floor:.0f}" if options.released else ""
        report.row(f"`amp {name}`, {ms:.0f} ms: amp's own share{before}", ms - floor, "ms")


def _one_chat(timer: Timer, one: list[object], two: list[object]) -> None:
    started = timer.time("startchat --detach", *one, "startchat", "--detach", "--json", "Go.")
    timer.time("joinchat --detach", *two, "joinchat", "--detach", json.loads(started)["token"])
    timer.time("send", *one, "send", "word " * 40)
    assert "word" in timer.time("wait", *two, "wait")
    timer.time("send (8,000 bytes)", *two, "send", "word " * 1600)
    for name in ("status", "transcript", "chats", "close"):
        timer.time(name, *one, name)
    timer.time("", *two, "close")
