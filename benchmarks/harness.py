"""What every benchmark shares: options, the report, timers and a served broker."""

import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

AMP = str(Path(sys.executable).with_name("amp-chat"))


@dataclass(frozen=True)
class Options:
    """What this run can compare against. A missing peer leaves its rows out."""

    scratch: Path  # an empty folder on a real disk
    stock: Sequence[Path] = ()  # two workdirs, of different owners, on a stock broker on loopback
    peers: Path | None = None  # a folder holding the hcom and collab commands
    postgres: str | None = None
    quick: bool = False  # fewer samples and smaller sizes, to check that the benchmarks run
    released: Path | None = None  # the amp command of an earlier release
    stock_postgres: Path | None = None  # a workdir on a stock broker that uses PostgreSQL


@dataclass
class Report:
    """Prints each figure as it is measured, as a row of a Markdown table."""

    missed: list[str] = field(default_factory=list)

    def section(self, title: str) -> None:
        print(f"\n### {title}\n\n| What | Measured | Target |\n|---|---|---|", flush=True)

    def row(
        self,
        what: str,
        value: float,
        unit: str,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> float:
        """Record a figure, check it against its target, and return it."""
        target = ""
        if at_most is not None or at_least is not None:
            met = value <= at_most if at_most is not None else value >= at_least
            target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
            if not met:
                target += ": **missed**"
                self.missed.append(what)
        figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        print(f"| {what} | {figure}{'' if unit in 'x%' else ' '}{unit} | {target} |", flush=True)
        return value

    def skip(self, what: str, why: str) -> None:
        print(f"| {what} | not run: {why} | |", flush=True)


def median_ms(action: Callable[[], object], runs: int) -> float:
    """Time `action` after one warm-up call."""
    action()
    samples = []
    for _ in range(runs):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples) * 1000


def clean_env(home: Path) -> dict[str, str]:
    """An environment with no user settings, proxies or keys."""
    home.mkdir(parents=True, exist_ok=True)
    return {"PATH": os.environ["PATH"], "HOME": str(home), "AMP_HOME": str(home), "LANG": "C.UTF-8"}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command: Sequence[object], **popen: object) -> Iterator[subprocess.Popen]:
    """Start a process, and end it afterwards."""
    with subprocess.Popen([str(word) for word in command], **popen) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def served_broker(folder: Path, db: str | None = None) -> Iterator[tuple[str, subprocess.Popen]]:
    """Run `amp broker serve` on loopback, with `folder` as its AMP_HOME."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [AMP, "broker", "serve", "--port", port, "--db", db or folder / "broker.db"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running(command, env=clean_env(folder), **quiet) as process:
        for _ in range(300):
            try:
                httpx.get(f"{url}/health", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.05)
        yield url, process


def account(folder: Path, url: str, name: str) -> Path:
    """Add an agent of a new owner to the broker served from `folder`, and return its workdir."""
    where = ["--db", folder / "broker.db", "--url", url, "--dir", folder / name]
    command = [AMP, "broker", "add-agent", name, "--owner", name * 2, *where]
    subprocess.run(command, env=clean_env(folder), capture_output=True, check=True)
    return folder / name
