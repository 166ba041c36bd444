"""A runtime's process: starting it, waiting for it, and leaving nothing running.

Threads move the bytes and wait for the exit, since Windows cannot select on pipes. The caller
wakes the moment the process ends; only a stop request is noticed by looking.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock, Thread
from typing import IO

from amp_cli.errors import RuntimeFailed
from amp_cli.runtimes import lifeline
from amp_cli.runtimes.base import Host
from amp_cli.runtimes.guard import check_stop
from amp_cli.secrets import redact

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
MAX_QUOTED_CHARS = 600
STOP_CHECK_SECONDS = 0.05
DRAIN_SECONDS = 0.5  # a child left in the background may hold the pipes open for ever

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Finished:
    """What a process left behind."""

    status: int
    stdout: bytes
    stderr: str


class _Lifeline:
    """Our end of the pipe to `lifeline.py`, which is started with the first runtime."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._watcher: Process | None = None
        self._in_use: dict[int, str] = {}

    def open(self) -> None:
        with self._lock:
            if self._watcher is None or self._watcher.poll() is not None:
                self._watcher = subprocess.Popen(
                    [sys.executable, "-P", lifeline.__file__],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd=Path(sys.executable).anchor,
                    start_new_session=True,
                )

    def hold(self, pid: int, folder: str) -> None:
        with self._lock:
            self._in_use[pid] = folder
            self._tell()

    def release(self, pid: int) -> None:
        with self._lock:
            self._in_use.pop(pid, None)
            self._tell()

    def _tell(self) -> None:
        if self._watcher and self._watcher.stdin:
            write(self._watcher.stdin, json.dumps(list(self._in_use.items())) + "\n")


_LIFELINE = _Lifeline()


def start(
    name: str, args: Sequence[str], cwd: Path, env: Mapping[str, str], scratch: str = ""
) -> Process:
    """Start a process. Should amp die first, it is killed and its `scratch` folder deleted."""
    process, cwd = None, cwd.absolute()
    env = {**env, "PWD": str(cwd)}  # some programs believe PWD over the real folder
    if sys.platform == "win32":
        env["NoDefaultCurrentDirectoryInExePath"] = "1"  # or a .cmd shim runs the folder's `node`
    try:
        _LIFELINE.open()  # first, or a runtime would go unwatched while this starts
        process = subprocess.Popen(
            args,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
        _LIFELINE.hold(process.pid, scratch)
    except OSError as error:
        if process:
            stop(process)
        raise RuntimeFailed(
            f"Cannot start {name}: {error.strerror}.",
            hint="Check that it runs by hand. A script needs a #! line or its interpreter's name.",
        ) from error
    return process


def stop(process: Process) -> None:
    """Kill a process and its children."""
    lifeline.kill_tree(process.pid, running=process.returncode is None)
    process.wait()
    _LIFELINE.release(process.pid)


def run(
    name: str,
    args: Sequence[str],
    stdin: str,
    *,
    host: Host,
    env: Mapping[str, str],
    timeout_seconds: float,
) -> Finished:
    """Run `args` to its end. A timeout, a flood or an interruption stops its children too."""
    process = start(name, args, host.workdir, env)
    stdout, stderr, ended = bytearray(), bytearray(), Event()
    try:
        readers = [
            in_thread(_collect, process.stderr, stderr, ended),
            in_thread(_collect, process.stdout, stdout, ended),
        ]
        in_thread(_feed, process.stdin, stdin)
        in_thread(_await_exit, process, ended)
        in_time = wait(ended, host, timeout_seconds)
        if process.returncode is not None:
            deadline = time.monotonic() + DRAIN_SECONDS
            for reader in readers:
                reader.join(deadline - time.monotonic())
    finally:
        stop(process)

    errors = stderr.decode(errors="replace")
    if not in_time:
        raise failure(f"{name} gave no reply in {timeout_seconds:g} s", errors, host)
    if max(len(stdout), len(stderr)) > MAX_OUTPUT_BYTES:
        raise flooded(name, host)
    return Finished(process.returncode, bytes(stdout), errors)


def wait(event: Event, host: Host, timeout_seconds: float) -> bool:
    """Say whether `event` came in time. Raises Interrupted if the host stops first."""
    deadline = time.monotonic() + timeout_seconds
    while not event.wait(min(STOP_CHECK_SECONDS, deadline - time.monotonic())):
        check_stop(host)
        if time.monotonic() >= deadline:
            return False
    return True


def flooded(name: str, host: Host) -> RuntimeFailed:
    """Make the error for a runtime that would not stop talking."""
    return failure(f"{name} printed over {MAX_OUTPUT_BYTES >> 20} MiB and was stopped", "", host)


def failure(what: str, detail: str, host: Host, hint: str | None = None) -> RuntimeFailed:
    """Make the error for a failed turn, quoting the end of what the runtime said about it."""
    keys = [v for k, v in host.settings.items() if k.endswith(("_KEY", "_TOKEN")) and len(v) >= 8]
    # Redact before cutting, or the cut could leave the end of a secret.
    detail = redact(detail, [*host.secrets, *keys]).strip()
    if len(detail) > MAX_QUOTED_CHARS:
        detail = "..." + detail[-MAX_QUOTED_CHARS:]
    return RuntimeFailed(
        f"{what}: {detail}" if detail else f"{what}.",
        hint=hint or "Nothing was sent. Check that the runtime works by itself, then try again.",
    )


def in_thread(target: Callable[..., object], *args: object) -> Thread:
    """Run `target` in a thread that does not hold up amp's exit."""
    thread = Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def write(pipe: IO[bytes], text: str) -> None:
    """Write all of `text` to an unbuffered pipe."""
    with suppress(OSError):  # a program need not read its input
        rest = memoryview(text.encode(errors="replace"))
        while rest:
            rest = rest[pipe.write(rest) :]


def _feed(pipe: IO[bytes], text: str) -> None:
    with pipe:
        write(pipe, text)


def _collect(pipe: IO[bytes], into: bytearray, full: Event) -> None:
    with pipe:
        while chunk := pipe.read(65536):
            into += chunk
            if len(into) > MAX_OUTPUT_BYTES:
                full.set()
                return


def _await_exit(process: Process, ended: Event) -> None:
    process.wait()
    ended.set()
