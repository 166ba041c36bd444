"""Direct chats and a listener: delivery, one question, idling, and many questions at once.

Delivery is timed as in `delivery`, with separate homes. Agents reply at once: `echo` for one
question, and a Python function, which logs each call, for the many. iroh runs with relays off,
and only where there is no network but loopback.
"""

import json
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import psutil

from benchmarks import delivery, peers
from benchmarks.harness import AMP, Options, Report, account, clean_env, running, served_broker
from benchmarks.stopwatch import arrival, settle

ECHOING = """
import amp_cli, os
log = os.open("composed", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def echo(turn):
    os.write(log, f"{turn.messages[-1].body}\\n".encode())
    return f"{turn.peer} {turn.messages[-1].body}"
with amp_cli.Listener(echo, direct="AMP_DIRECT_RELAY" in os.environ) as listener:
    print("listening", flush=True)
    listener.run()
"""
ASKING = """
import amp_cli, sys
from concurrent.futures import ThreadPoolExecutor
name, link, count = sys.argv[1:]
ask, questions = amp_cli.ask_contact, [f"{name} asks {n}" for n in range(int(count))]
print("ready", flush=True)
sys.stdin.readline()
with ThreadPoolExecutor(len(questions)) as pool:
    answers = list(pool.map(lambda question: ask(link, question), questions))
assert answers == [f"{name}@contact {question}" for question in questions], answers
"""


class DirectPair(delivery.Pair):
    """Two users, and side 0 hosts."""

    def at(self, side: int) -> dict:
        return _user(self.workdirs[side], direct=True)

    def open_chat(self) -> str:
        started = self.amp(0, "startchat", "Talk.", "--direct", "--detach", "--max-turns", "1000")
        self.amp(1, "joinchat", json.loads(started)["invite"], "--detach")
        return json.loads(started)["token"]


def run(report: Report, options: Options) -> None:
    is_sealed = [name for _, name in socket.if_nameindex()] in (["lo"], ["lo0"])
    report.section("A direct message, from send to a waiting receiver, p50")
    if is_sealed:
        _delivery(report, options)
    else:
        report.skip("direct chats", "this machine has a network; see benchmarks/peers.py")
    with served_broker(options.scratch) as (url, _):
        for direct in (False, True)[: 1 + is_sealed]:
            report.section(f"A listener, {'direct' if direct else 'on `amp broker serve`'}")
            name = "direct" if direct else "served"
            owner = _user(account(options.scratch, url, name), direct=direct)
            with _ending_the_host(owner):
                _one_question(report, options, owner, direct)
                _many_questions(report, options, owner, direct)


def _user(workdir: Path, *, direct: bool) -> dict:
    workdir.mkdir(exist_ok=True)
    env = clean_env(workdir.with_name(f"{workdir.name}-home"))
    return {"cwd": workdir, "env": env | ({"AMP_DIRECT_RELAY": "off"} if direct else {})}


def _amp(user: dict, *words: str) -> str:
    return subprocess.run([AMP, *words], capture_output=True, check=True, text=True, **user).stdout


def _host(user: dict) -> psutil.Process:
    state = Path(user["env"]["AMP_HOME"], "direct/host.json")
    return psutil.Process(json.loads(state.read_bytes())["pid"])


@contextmanager
def _ending_the_host(user: dict):
    try:
        yield
    finally:
        with suppress(FileNotFoundError, psutil.Error):
            if "amp_cli.direct.host" in (host := _host(user)).cmdline():
                host.kill()


def _delivery(report: Report, options: Options) -> None:
    runs, p50 = 1 if options.quick else 25, {}

    def measure(name: str, path) -> None:
        with path as deliver:
            for size, ms in delivery.sample(deliver, runs).items():
                p50[name, size] = report.row(f"{name}, {size:,} bytes", statistics.median(ms), "ms")

    for name, path in delivery.WARM_PATHS.items():
        pair = DirectPair.new(options.scratch / name, [])
        with _ending_the_host(pair.at(0)):
            measure(name, path(pair))
    if not options.peers:
        report.skip("hcom's relay", "no --peers")
        return
    measure("hcom's relay", peers.hcom_relay(options.peers, options.scratch / "hcom"))
    for name in delivery.WARM_PATHS:
        for size in delivery.SIZES:
            ratio = p50["hcom's relay", size] / p50[name, size]
            report.row(f"hcom's relay over direct {name}, {size:,} bytes", ratio, "x", at_least=5)


def _invite(owner: dict, name: str, direct: bool) -> str:
    return _amp(owner, "contacts", "invite", name, *["--direct"] * direct).strip()


def _one_question(report: Report, options: Options, owner: dict, direct: bool) -> None:
    """Each `ask --to` is timed beside a `send` from the same folder, over the same way."""
    caller = _user(owner["cwd"].with_name(f"{owner['cwd'].name}-caller"), direct=direct)
    _amp(caller, "contacts", "add", "desk", _invite(owner, "caller", direct))
    command = [AMP, "listen", "--json", "--exec", "echo Yes.", *["--direct"] * direct]
    with running(command, stdout=PIPE, **owner) as listener:
        arrival(listener.stdout, "listening")
        started = _amp(
            caller, "startchat", "--to", "desk", "Talk.", "--detach", "--json", "--max-turns", "99"
        )
        chat, times = json.loads(started)["chat"], {"ask": [], "send": []}
        for number in range(2 if options.quick else 16):
            for words in (("ask", "--to", "desk"), ("send", "--chat", chat)):
                began = time.perf_counter()
                said = _amp(caller, *words, f"Question {number}?")
                times[words[0]].append((time.perf_counter() - began) * 1000)
                assert words[0] == "send" or said == "Yes.\n", said
                settle(listener)
        ask, send = (statistics.median(samples[1:]) for samples in times.values())
        report.row("`amp ask --to`", ask, "ms")
        report.row("`amp send`", send, "ms")
        report.row("`ask --to` over `send`", ask / send, "x", at_most=2.5)

        seconds = 3 if options.quick else 30
        idle = {"listener": psutil.Process(listener.pid)} | (
            {"host": _host(owner)} if direct else {}
        )
        before = {name: sum(process.cpu_times()[:2]) for name, process in idle.items()}
        time.sleep(seconds)
        for name, process in idle.items():
            used = sum(process.cpu_times()[:2]) - before[name]
            report.row(f"Idle {name}, CPU", 100 * used / seconds, "%", at_most=0.5)
            report.row(f"Idle {name}, resident", process.memory_info().rss / 1e6, "MB", at_most=90)


def _many_questions(report: Report, options: Options, owner: dict, direct: bool) -> None:
    names, each = [f"c{n}" for n in range(3 if options.quick else 20)], 10
    with ExitStack() as stack:
        listener = stack.enter_context(
            running([sys.executable, "-c", ECHOING], stdout=PIPE, **owner)
        )
        arrival(listener.stdout, "listening")
        with ThreadPoolExecutor(2) as pool:
            links = list(pool.map(lambda name: _invite(owner, name, direct), names))
        callers = []
        for name, link in zip(names, links, strict=True):
            user = _user(owner["cwd"].with_name(f"{owner['cwd'].name}-{name}"), direct=direct)
            command = [sys.executable, "-c", ASKING, name, link, each]
            callers.append(stack.enter_context(running(command, stdin=PIPE, stdout=PIPE, **user)))
            arrival(callers[-1].stdout, "ready")
        began = time.perf_counter()
        for caller in callers:
            caller.stdin.close()
        assert not any(caller.wait() for caller in callers), "A caller got a wrong answer, or none."
        seconds, size = time.perf_counter() - began, psutil.Process(listener.pid).memory_info().rss
    composed = Counter((owner["cwd"] / "composed").read_text().splitlines())
    total = len(names) * each
    once = sum(count == 1 for count in composed.values())
    report.row(f"{total} questions from {len(names)} contacts at once", seconds, "s")
    report.row("Of those, composed once and answered", once, "questions", at_least=total)
    report.row("The listener afterwards, resident", size / 1e6, "MB")
