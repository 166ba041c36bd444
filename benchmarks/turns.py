"""What a turn costs with the real agent CLIs, when the model answers at once.

Each CLI on PATH talks to the mock model of `tests/live`, with a 20 KB context file. It runs with a
new home and made-up keys, and only where loopback is the one network: `benchmarks/peers.py` shows
how to make such a place. The contenders take their turns in shuffled order, after the peer has
thought for 3 s.

What each clock covers:

- amp, and the release named by `--released`: from the peer calling `send` on a served broker, to
  its `wait` returning the reply of `amp joinchat`. The first turn comes 3 s after joining.
- acpx, if on PATH: a whole `acpx prompt` command, on a session that it keeps alive. It has no
  broker to cross, but starting the command is most of its time. For Claude Code and Codex it
  needs an adapter program, and is left out.

A request's size is that of its JSON. Its repeated share is `Request.repeats`, which goes by each
provider's documented rule: no real cache is measured.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import amp_cli
from benchmarks.harness import AMP, Options, Report, account, running, served_broker
from benchmarks.peers import other_networks
from tests.live.harness import CLIS, MODELS, Live
from tests.live.mock_model import MockModel

THINKING_SECONDS = 3
PATIENCE_SECONDS = 120
TIMES_QUICKER = {"claude": 2, "codex": 2, "gemini": 10, "opencode": 10}
ACP_COMMANDS = {"gemini": "gemini --acp --skip-trust", "opencode": "opencode acp --pure"}
CONTEXT = "".join(f"GET /orders/{n} returns one order, with its lines.\n" for n in range(400))
GOAL = "Agree on the orders API."
NOW, RELEASED, ACPX = "amp", "amp 0.1.0", "acpx"

Ask = Callable[[str], str]


@dataclass
class Contender:
    """One way to get a CLI's reply, and the model behind it."""

    ask: Ask
    model: MockModel
    milliseconds: list[float] = field(default_factory=list)

    def take_turn(self) -> None:
        number = len(self.milliseconds)
        answer = f"Field {number} is fine as it is. " * 10 + "What next?"
        self.model.respond = lambda request: answer
        began = time.perf_counter()
        heard = self.ask(f"Shall field {number} be optional? " * 10)
        self.milliseconds.append((time.perf_counter() - began) * 1000)
        if answer not in heard:
            raise RuntimeError(f"The reply was {heard!r}")


def run(report: Report, options: Options) -> None:
    report.section("A turn of a real agent CLI")
    if other_networks():
        return report.skip("All", "it needs a machine with only loopback")
    os.environ["AMP_HOME"] = str(options.scratch / "peer")
    with served_broker(options.scratch) as (url, _):
        accounts = [account(options.scratch, url, name) for name in ("ann", "bob")]
        for cli in CLIS:
            if shutil.which(cli):
                _report(report, cli, _race(cli, accounts, options))
            else:
                report.skip(cli, "it is not on PATH")
    return None


def _race(cli: str, accounts: list[Path], options: Options) -> dict[str, Contender]:
    ways = {NOW: lambda env: _amp(AMP, cli, accounts, env)}
    if released := options.released:
        ways[RELEASED] = lambda env: _amp(str(released.absolute()), cli, accounts, env)
    if cli in ACP_COMMANDS and shutil.which("acpx"):
        ways[ACPX] = lambda env: _acpx(cli, env)
    contenders: dict[str, Contender] = {}
    with ExitStack() as stack:
        for number, (name, way) in enumerate(ways.items()):
            model = stack.enter_context(MockModel())
            env = Live(model, options.scratch / f"{cli}{number}").set_up(os.environ["PATH"])
            contenders[name] = Contender(stack.enter_context(way(env)), model)
            time.sleep(THINKING_SECONDS)
            contenders[name].take_turn()
        for _ in range(2 if options.quick else 7):
            time.sleep(THINKING_SECONDS)
            for contender in random.sample(list(contenders.values()), len(contenders)):
                time.sleep(0.3)  # for the one before to finish tidying up
                contender.take_turn()
    return contenders


@contextmanager
def _amp(program: str, cli: str, accounts: list[Path], env: dict[str, str]) -> Iterator[Ask]:
    workdir = Path(shutil.copytree(accounts[1], Path(env["HOME"], "work")))
    (workdir / "api.md").write_text(CONTEXT)
    with amp_cli.start(GOAL, workdir=accounts[0], max_turns=100) as peer:
        command = [program, "joinchat", peer.token, "--json", "--context", "api.md"]
        command += ["--runtime", cli, "--model", MODELS[cli]]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with running(command, cwd=workdir, env=env, **streams) as joiner:
            joiner.stdout.readline()

            def ask(text: str) -> str:
                peer.send(text)
                return peer.wait(PATIENCE_SECONDS).body

            yield ask
            peer.close()
            joiner.wait(PATIENCE_SECONDS)


@contextmanager
def _acpx(cli: str, env: dict[str, str]) -> Iterator[Ask]:
    workdir = Path(env["HOME"], "work")
    workdir.mkdir()
    config = {"model": MODELS[cli], "agent": {"title": {"disable": True}}}
    env |= {"GEMINI_MODEL": MODELS[cli], "OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    opening = [f"{GOAL}\n\n{CONTEXT}\n"]

    def acpx(*words: str) -> str:
        command = ["acpx", "--agent", ACP_COMMANDS[cli], "--format", "quiet", "--deny-all", *words]
        where = {"cwd": workdir, "env": env, "stdin": subprocess.DEVNULL}
        return subprocess.run(
            command, capture_output=True, check=True, text=True, timeout=PATIENCE_SECONDS, **where
        ).stdout

    acpx("sessions", "new")
    try:
        yield lambda text: acpx("prompt", (opening.pop() if opening else "") + text)
    finally:
        acpx("sessions", "close")


def _report(report: Report, cli: str, contenders: dict[str, Contender]) -> None:
    medians = {}
    for name, contender in contenders.items():
        first, *later = contender.milliseconds
        medians[name] = report.row(f"{cli}, {name}: a turn", statistics.median(later), "ms")
        report.row(f"{cli}, {name}: the first turn", first, "ms")
        *_, before, last = contender.model.requests
        report.row(f"{cli}, {name}: the last request", len(json.dumps(last.body)) / 1000, "KB")
        share, target = 100 * last.repeats(before), 90 if name == NOW else None
        report.row(f"{cli}, {name}: repeated from the one before", share, "%", at_least=target)
    for name, target in ((RELEASED, TIMES_QUICKER[cli]), (ACPX, 2)):
        if name in medians:
            ratio = medians[name] / medians[NOW]
            report.row(f"{cli}: times quicker than {name}", ratio, "x", at_least=target)
