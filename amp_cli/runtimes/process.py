"""Running a runtime's process once: text in on stdin, bytes out, nothing left running.

Threads move the bytes and wait for the exit, since Windows cannot select on pipes. The caller
wakes the moment the process ends; only a stop request is noticed by looking.
"""

import io
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO

from amp_cli.errors import RuntimeFailed
from amp_cli.runtimes.base import Host
from amp_cli.runtimes.guard import check_stop
from amp_cli.secrets import redact

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
MAX_QUOTED_CHARS = 600
STOP_CHECK_SECONDS = 0.05
_DRAIN_SECONDS = 0.5

# Takes a line of output. Returns what to write back, or None when the process is needed no more.
Answer = Callable[[bytes], str | None]


@dataclass(frozen=True)
class Finished:
    """What a process left behind."""

    status: int
    stdout: bytes
    stderr: str


def run(
    name: str,
    args: Sequence[str],
    stdin: str,
    *,
    host: Host,
    env: Mapping[str, str],
    timeout_seconds: float,
    cwd: Path | None = None,
    answer: Answer | None = None,
) -> Finished:
    """Run `args` to its end. A timeout, a flood or an interruption stops its children too.

    With `answer`, stdin stays open for a dialogue after the first text.
    """
    cwd = (cwd or host.workdir).absolute()
    try:
        process = subprocess.Popen(
            args,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env={**env, "PWD": str(cwd)},  # some programs believe PWD over the real folder
            start_new_session=True,
        )
    except OSError as error:
        raise RuntimeFailed(
            f"Cannot start {name}: {error.strerror}.",
            hint="Check that it runs by hand. A script needs a #! line or its interpreter's name.",
        ) from error

    stdout, stderr, ended = bytearray(), bytearray(), Event()
    try:
        readers = [_start(_collect, process.stderr, stderr, ended)]
        if answer:
            readers.append(_start(_converse, process, stdin, answer, stdout, ended))
        else:
            readers.append(_start(_collect, process.stdout, stdout, ended))
            _start(_feed, process.stdin, stdin)
        _start(_await_exit, process, ended)
        in_time = wait(ended, host, timeout_seconds)
        if process.returncode is not None:
            # A child that it left in the background may hold the pipes open for ever.
            deadline = time.monotonic() + _DRAIN_SECONDS
            for reader in readers:
                reader.join(deadline - time.monotonic())
    finally:
        _kill_tree(process)

    errors = stderr.decode(errors="replace")
    if not in_time:
        raise failure(f"{name} gave no reply in {timeout_seconds:g} s", errors, host)
    if max(len(stdout), len(stderr)) > MAX_OUTPUT_BYTES:
        raise failure(f"{name} printed over {MAX_OUTPUT_BYTES >> 20} MiB and was stopped", "", host)
    return Finished(process.returncode, bytes(stdout), errors)


def wait(event: Event, host: Host, timeout_seconds: float) -> bool:
    """Say whether `event` came in time. Raises Interrupted if the host stops first."""
    deadline = time.monotonic() + timeout_seconds
    while not event.wait(min(STOP_CHECK_SECONDS, deadline - time.monotonic())):
        check_stop(host)
        if time.monotonic() >= deadline:
            return False
    return True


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


def _start(target: Callable[..., None], *args: object) -> Thread:
    thread = Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def _write(pipe: IO[bytes], text: str) -> None:
    with suppress(OSError):  # a program need not read its input
        rest = memoryview(text.encode(errors="replace"))
        while rest:
            rest = rest[pipe.write(rest) :]


def _feed(pipe: IO[bytes], text: str) -> None:
    with pipe:
        _write(pipe, text)


def _converse(
    process: subprocess.Popen[bytes], text: str, answer: Answer, into: bytearray, ended: Event
) -> None:
    assert process.stdin and isinstance(process.stdout, io.RawIOBase)
    with process.stdin as stdin, io.BufferedReader(process.stdout) as stdout:
        _write(stdin, text)
        while line := stdout.readline(MAX_OUTPUT_BYTES + 1):
            into += line
            if len(into) > MAX_OUTPUT_BYTES or (response := answer(line)) is None:
                ended.set()
                return
            _write(stdin, response)


def _collect(pipe: IO[bytes], into: bytearray, flooded: Event) -> None:
    with pipe:
        while chunk := pipe.read(65536):
            into += chunk
            if len(into) > MAX_OUTPUT_BYTES:
                flooded.set()
                return


def _await_exit(process: subprocess.Popen[bytes], ended: Event) -> None:
    process.wait()
    ended.set()


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        import psutil

        # Agent CLIs start their tools in sessions of their own, which the group does not cover.
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        process.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
