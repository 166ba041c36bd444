"""Ends amp's runtimes when amp cannot: after `kill -9`, or a crash.

Run as a script, it reads a pipe that only amp holds open. Each line lists the processes and
folders that are in use. When the pipe closes, whatever the last line names is removed.
"""

import json
import os
import signal
import sys
from contextlib import suppress


def kill_tree(pid: int, *, running: bool = True) -> None:
    """Kill a process that leads its own group, with all that it started."""
    if running:
        import psutil

        # Agent CLIs start their tools in sessions of their own, which the group does not cover.
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.Error):
                    member.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows it shares amp's console
    last = b"[]"
    for line in sys.stdin.buffer:
        last = line if line.endswith(b"\n") else last
    for pid, folder in json.loads(last):
        kill_tree(pid)
        if folder:
            import shutil

            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main()
