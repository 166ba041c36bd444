"""What the four agent CLIs share: where a turn runs, and which MCP servers it is given.

Under `none` and `read` a CLI has its own tools off and starts in an empty folder, so that it
loads nothing from the workdir: no .env, hooks, settings or instruction files.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from amp_cli.errors import RuntimeFailed, StorageError
from amp_cli.runtimes import process
from amp_cli.runtimes.base import Host, RuntimeSpec, Turn
from amp_cli.runtimes.environment import environment
from amp_cli.runtimes.programs import find_program
from amp_cli.tools import ToolSpec


@dataclass(frozen=True)
class McpServer:
    """A stdio MCP server to attach."""

    command: Sequence[str]
    tools: Sequence[ToolSpec]
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    """One turn of an agent CLI."""

    spec: RuntimeSpec
    host: Host
    cwd: Path
    scratch: Path  # private, and deleted after the turn
    servers: dict[str, McpServer]
    env: dict[str, str]

    @property
    def confined(self) -> bool:
        """Whether the CLI's own tools must be off."""
        return self.spec.tools != "full"

    def file(self, name: str, text: str) -> str:
        """Write a file that lasts for this turn, and return its path."""
        path = self.scratch / name
        path.write_text(text, encoding="utf-8")
        return str(path)

    def run(
        self, args: Sequence[str], stdin: str, answer: process.Answer | None = None
    ) -> process.Finished:
        """Run the CLI with `args` and the chosen model."""
        name, model = self.spec.name, self.spec.model
        return process.run(
            name,
            [find_program(name, self.host.workdir), *args, *(["--model", model] if model else [])],
            stdin,
            host=self.host,
            env=self.env,
            timeout_seconds=self.spec.timeout_seconds,
            cwd=self.cwd,
            answer=answer,
        )

    def failure(self, finished: process.Finished, reported: object) -> RuntimeFailed:
        """Make the error for a turn that gave no reply, from the CLI's own report or its stderr."""
        name = self.spec.name
        return process.failure(
            f"{name} failed" if reported else f"{name} gave no reply (status {finished.status})",
            str(reported or finished.stderr),
            self.host,
            f"Nothing was sent. Run `{name}` by itself to check that it is logged in and current.",
        )


@contextmanager
def launch(spec: RuntimeSpec, host: Host, turn: Turn, *provider: str) -> Iterator[Launch]:
    """Prepare a turn. Settings whose names start with one of `provider` reach the CLI."""
    try:
        with TemporaryDirectory(prefix="amp-", ignore_cleanup_errors=True) as scratch:
            cwd = host.workdir.absolute() if spec.tools == "full" else _empty_folder()
            cli = Launch(spec, host, cwd, Path(scratch), {}, environment(host, provider))
            if box := turn.toolbox:
                cli.servers["amp"] = McpServer(box.mcp_command, box.tools, box.env)
            if spec.tools == "read":
                cli.servers["workdir"] = _files_server(cli)
            yield cli
    except OSError as error:
        raise StorageError(
            f"Cannot prepare a turn for {spec.name}: {error}.",
            hint="Check that the disk has room and that the folder is writable.",
        ) from error


def events(output: bytes) -> Iterator[dict[str, Any]]:
    """Yield each line that is a JSON object. Wrappers and updaters print other lines too."""
    for line in output.splitlines():
        try:
            event = json.loads(line)
        except ValueError:
            continue
        if isinstance(event, dict):
            yield event


def _empty_folder() -> Path:
    from platformdirs import user_cache_path

    # Not in the shared temporary folder: the CLIs also obey settings found in parent folders.
    # And always the same one, as they keep a record of each folder they have run in.
    folder = user_cache_path("amp-chat", appauthor=False) / "empty"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _files_server(cli: Launch) -> McpServer:
    from amp_cli.runtimes.files import TOOLS, Files

    path = cli.file("files.json", json.dumps(asdict(Files.of(cli.host)), default=str))
    return McpServer([sys.executable, "-m", "amp_cli.runtimes.files_server", path], TOOLS)
