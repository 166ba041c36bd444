"""Getting an invite that is not among the arguments. A shell takes `#token ...` for a comment."""

import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread

from amp_cli.cli import output
from amp_cli.cli.terminal import Terminal, decode_input
from amp_cli.errors import UsageError
from amp_cli.protocol.invite import MAX_PASTE_CHARS, holds_token

QUIET_SECONDS = 1.0
PIPE_SECONDS = 10.0
_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh", "fish"}


def ask_for_the_rest() -> list[str]:
    """Ask the person for what the shell dropped, and return it as arguments."""
    label = "A shell drops an unquoted #token and all after it.\nPaste the token and any options:"
    with Terminal() as terminal:
        while True:
            line = terminal.ask(label).strip()
            # Only a command line has options. Whatever else is pasted is somebody's prose.
            found = re.fullmatch(r"(?:amp .*?joinchat +)?(\S+)( +-.*)", line)
            if not found:
                if line.strip("-"):
                    return ["--", line]
                continue
            try:
                return shlex.split(
                    found[1] + found[2].replace("\\", "\\" * (1 + (os.name == "nt")))
                )
            except ValueError:
                terminal.note("A quote in that line is never closed.")


def read(*, patient: bool) -> str:
    """Read an invite from stdin. Unless `patient`, give up on a pipe that brings none."""
    data = b""
    if sys.stdin and not output.is_terminal(sys.stdin) and not _is_the_shells_script():
        outcome: SimpleQueue[bytes] = SimpleQueue()
        Thread(target=lambda: outcome.put(_until_a_token()), daemon=True).start()
        try:
            data = outcome.get(timeout=QUIET_SECONDS)
        except Empty:
            output.note("No token was given, so amp is waiting for one on stdin.")
            with suppress(Empty):
                data = outcome.get(timeout=None if patient else PIPE_SECONDS)
    if not data.strip():
        raise UsageError(
            "No token was given. A shell takes an unquoted #token for a comment, and drops it.",
            hint="Leave out the #, as in `amp joinchat TOKEN`, or put it in quotes. "
            "`amp joinchat -` waits for one on stdin for as long as it takes.",
        )
    return decode_input(data)


def _until_a_token() -> bytes:
    # Unbuffered, as Python cannot exit while a thread holds the buffer's lock.
    source, data = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), b""
    with suppress(OSError, ValueError):
        # The writer may be a running `amp startchat`, which does not close the pipe.
        while len(data) <= MAX_PASTE_CHARS and (chunk := source.read(MAX_PASTE_CHARS)):
            data += chunk
            if chunk.endswith(b"\n") and holds_token(data.decode("latin-1")):
                break
        if source.seekable() and not holds_token(data.decode("latin-1")):
            source.seek(-len(data), os.SEEK_CUR)  # it was meant for someone else
    return data


def _is_the_shells_script() -> bool:
    """Say whether a shell above us reads its commands from our stdin. Only Linux tells."""
    with suppress(OSError, ValueError):
        ours, pid = os.fstat(sys.stdin.fileno()), os.getppid()
        while os.path.samestat(ours, Path(f"/proc/{pid}/fd/0").stat()):
            program, *words = Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").split("\0")
            no_script = "-s" in words or all(word.startswith("-") for word in words)
            if Path(program).name.lstrip("-") in _SHELLS and no_script:
                return True
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return False
