"""Timing one message from its sender to a receiver in another process."""

import os
import random
import select
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

import psutil

PATIENCE_SECONDS = 30

Deliver = Callable[[str], float]
"""Sends a body, sees all of it arrive, and returns the seconds that took."""


def start() -> float:
    """Wait a random gap, so that no receiver's timer keeps step with us. Then read the clock."""
    time.sleep(random.uniform(0.04, 0.14))
    return time.perf_counter()


def arrival(output: IO[bytes], text: str) -> float:
    """Read a receiver's output up to `text`, and return the clock."""
    seen, deadline = b"", time.monotonic() + PATIENCE_SECONDS
    while text.encode() not in seen:
        ready = select.select([output], [], [], max(0, deadline - time.monotonic()))[0]
        if not (ready and (chunk := os.read(output.fileno(), 1 << 16))):
            raise RuntimeError(f"{text[:40]!r} never arrived. The receiver printed {seen[-400:]!r}")
        seen += chunk
    return time.perf_counter()


def settle(process: subprocess.Popen) -> None:
    """Return when a process has finished starting, and only waits."""
    watched, quiet, used = psutil.Process(process.pid), 0, None
    while quiet < 3 and process.poll() is None:
        time.sleep(0.01)
        before, used = used, watched.cpu_times()
        quiet = quiet + 1 if used == before and watched.status() == psutil.STATUS_SLEEPING else 0


def from_spawn(command: Sequence[object], arrived: Callable[[], float], **popen: Any) -> float:
    """Return the seconds from spawning a sender to its message's arrival."""
    words, began = [str(word) for word in command], start()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, **popen) as sender:
        seconds = arrived() - began
    if sender.returncode:
        raise RuntimeError(f"{words[0]} exited with status {sender.returncode}")
    return seconds
