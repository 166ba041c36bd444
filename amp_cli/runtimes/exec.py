"""`--exec`: the owner's own program, given the turn as JSON on stdin."""

import json
import os
from functools import partial
from pathlib import Path

from amp_cli.runtimes import process
from amp_cli.runtimes.base import Function, Host, RuntimeSpec, Turn
from amp_cli.runtimes.environment import environment
from amp_cli.runtimes.programs import command_line


def connect(spec: RuntimeSpec, host: Host) -> Function:
    """Open a session."""
    return Function(partial(_compose, spec, host))


def _compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Run the command and return what it printed."""
    args = command_line(spec.command or "", host.workdir)
    name = Path(args[0]).name
    # Most such programs are Python, whose pipes would otherwise follow the locale.
    env = environment(host) | {"PYTHONIOENCODING": "utf-8"}
    if turn.toolbox:
        env |= turn.toolbox.env
    finished = process.run(
        name, args, _as_json(turn), host=host, env=env, timeout_seconds=spec.timeout_seconds
    )
    if finished.status != 0:
        raise process.failure(f"{name} exited with status {finished.status}", finished.stderr, host)
    try:
        return finished.stdout.decode().replace(os.linesep, "\n")
    except UnicodeDecodeError as error:
        raise process.failure(
            f"{name} printed something that is not UTF-8", "", host, "Make it print UTF-8."
        ) from error


def _as_json(turn: Turn) -> str:
    fields = {
        "prompt": turn.prompt,
        "role": turn.role,
        "me": turn.me,
        "peer": turn.peer,
        "max_turns": turn.max_turns,
        "messages": [message.as_json() for message in turn.messages],
        "notes": list(turn.notes),
        "instructions": turn.instructions,
        "context": dict(turn.context),
    }
    if turn.earlier:
        fields["earlier"] = [message.as_json() for message in turn.earlier]
    return json.dumps(fields, ensure_ascii=False) + "\n"
