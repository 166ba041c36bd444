"""What the four agent CLIs share: a process that speaks JSON lines and holds one conversation.

Under `none` and `read` a CLI has its own tools off and starts in an empty folder, so that it
loads nothing from the workdir: no .env, hooks, settings or instruction files.
"""

import io
import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import mkdtemp
from threading import Lock
from typing import Any, ClassVar

from amp_cli.errors import RuntimeFailed, StorageError
from amp_cli.runtimes import process
from amp_cli.runtimes.answer import well_formed
from amp_cli.runtimes.base import Host, Reply, RuntimeSpec
from amp_cli.runtimes.guard import check_stop
from amp_cli.runtimes.programs import find_program
from amp_cli.runtimes.prompt import Part
from amp_cli.tools import ToolSpec
from amp_cli.tools.port import ToolPort

Json = dict[str, Any]

SERVER = "amp"  # the name of our MCP server
# Stands in for a confined CLI's coding instructions, which run to 9,000-21,000 characters.
SYSTEM_PROMPT = "You write messages on your owner's behalf, as the prompt from amp describes."

_MAX_BACKLOG_BYTES = 4 * process.MAX_OUTPUT_BYTES
_KEPT_STDERR_BYTES = 64 * 1024


class CliDied(RuntimeFailed):
    """The CLI ended before its reply did."""


@dataclass(frozen=True)
class Launch:
    """All that a process is started with. Turns with equal launches can use the same process."""

    spec: RuntimeSpec
    workdir: Path
    env: Mapping[str, str]
    tools: Sequence[ToolSpec]


class AgentCli:
    """One process. A subclass has the CLI's own `start`, `begin` and `say`."""

    max_conversations: ClassVar[int] = 20  # what they hold of an old one is never all freed

    def __init__(self, launch: Launch, host: Host) -> None:
        self.spec, self.workdir, self.env = launch.spec, launch.workdir, dict(launch.env)
        self.confined = launch.spec.tools != "full"
        self.cwd = launch.workdir
        self.port: ToolPort | None = None
        self._tools = launch.tools
        self._scratch = ""
        self._process: process.Process | None = None
        self._lock, self._closed = Lock(), False
        self._input: SimpleQueue[str | None] = SimpleQueue()
        self._output: SimpleQueue[bytes | None] = SimpleQueue()
        self._stderr = bytearray()
        self._bytes_read = self._bytes_taken = 0
        self._ids = count(1)
        self.serve(host)

    def start(self) -> None:
        """Run the program, through `spawn`, and greet it."""
        raise NotImplementedError

    def begin(self) -> None:
        """Open an empty conversation."""

    def say(self, head: str, parts: Sequence[Part]) -> Reply:
        """Send a prompt and return the whole answer. Only a conversation's first has a `head`."""
        raise NotImplementedError

    def notice(self, method: str, params: Json) -> None:
        """Take in a JSON-RPC notification."""

    def answer(self, method: str, params: Json) -> Json | None:
        """Return the result for a JSON-RPC request from the CLI, or None to refuse it."""
        return None

    def serve(self, host: Host) -> None:
        """Work for `host` from now on, with a turn's time to do so."""
        self.host, self.draft, self.tool_calls = host, "", 0
        self._deadline = time.monotonic() + self.spec.timeout_seconds

    def open(self) -> None:
        """Start the process."""
        try:
            with self._lock:
                self._check_open()
                self._scratch = mkdtemp(prefix="amp-")
                self.port = ToolPort(self._tools) if self._tools else None
            if self.confined:
                self.cwd = self.own_folder("empty")
            self.start()
        except OSError as error:
            raise StorageError(
                f"Cannot prepare a turn for {self.spec.name}: {error}.",
                hint="Check that the disk has room and that the folder is writable. "
                "With a read-only home folder, set AMP_HOME to a writable one.",
            ) from error

    @property
    def alive(self) -> bool:
        """Whether the process is running."""
        return self._process is not None and self._process.returncode is None

    def close(self) -> None:
        """Kill the process and delete its files. Any thread may call it."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            if self._process:
                process.stop(self._process)
            if self.port:
                self.port.close()
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._input.put(None)

    def own_folder(self, name: str) -> Path:
        """Return a lasting folder of amp's for the CLI to run in."""
        from platformdirs import user_cache_path

        # Not in the shared temporary folder: the CLIs also obey settings found in parent folders.
        # And always the same one, as they keep a record of each folder they have run in.
        folder = user_cache_path("amp-chat", appauthor=False) / name
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            if not (home := self.env.get("AMP_HOME")):
                raise
            folder = Path(home).expanduser().absolute() / name
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def file(self, name: str, text: str) -> str:
        """Write a private file that lasts as long as the process, and return its path."""
        path = Path(self._scratch, name)
        path.write_text(text, encoding="utf-8")
        return str(path)

    def spawn(self, *args: str) -> None:
        """Run the CLI with `args`."""
        name = self.spec.name
        command = [find_program(name, self.workdir), *args]
        with self._lock:
            self._check_open()
            self._process = process.start(name, command, self.cwd, self.env, self._scratch)
        process.in_thread(self._write, self._process)
        process.in_thread(self._watch, self._process)

    def send(self, message: Json) -> None:
        """Queue a line for the CLI."""
        self._input.put(json.dumps(message) + "\n")

    def receive(self) -> Json:
        """Return the next line that is a JSON object. Wrappers and updaters print others too."""
        name = self.spec.name
        while time.monotonic() < self._deadline:
            check_stop(self.host)
            try:
                line = self._output.get(timeout=process.STOP_CHECK_SECONDS)
            except Empty:
                continue
            if line is None:
                status = self._process and self._process.returncode
                error = self.failure(self._complaint(), f"gave no reply (status {status})")
                raise CliDied(error.message, hint=error.hint)
            if not line:
                raise process.flooded(name, self.host)
            self._bytes_taken += len(line)
            with suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(line.decode(errors="replace")), dict):
                    return message
        raise self.failure(self._complaint(), f"gave no reply in {self.spec.timeout_seconds:g} s")

    def request(self, method: str, **params: object) -> Json:
        """Make a JSON-RPC call and return its result."""
        id = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        while True:
            match self.step():
                case {"id": answered, "error": {"message": message} as error} if answered == id:
                    raise self.failure(f"{message} {error.get('data') or ''}")
                case {"id": answered, "result": result} if answered == id:
                    return dict(result or {})

    def step(self) -> Json:
        """Read one JSON-RPC message, deal with it if it is a call, and return it."""
        message = self.receive()
        method, params = message.get("method"), message.get("params") or {}
        if method and "id" not in message:
            self.notice(method, params)
        elif method:
            result = self.answer(method, params)
            refusal = {"error": {"code": -32601, "message": "Method not found"}}
            outcome = refusal if result is None else {"result": result}
            self.send({"jsonrpc": "2.0", "id": message["id"], **outcome})
        return message

    def show(self, draft: str) -> None:
        """Note the reply so far."""
        if len(draft) > process.MAX_OUTPUT_BYTES:
            raise process.flooded(self.spec.name, self.host)
        if draft != self.draft and self.host.on_text:
            self.host.on_text(well_formed(draft))
        self.draft = draft

    def tool_called(self) -> None:
        """Drop what was said so far: it was a remark on the way, not the reply."""
        self.tool_calls += 1
        self.show("")

    def failure(self, detail: object, what: str = "failed") -> RuntimeFailed:
        """Make the error for a turn that gave no reply."""
        name = self.spec.name
        return process.failure(
            f"{name} {what}",
            str(detail),
            self.host,
            f"Nothing was sent. Run `{name}` by itself to check that it is logged in and current.",
        )

    def _check_open(self) -> None:
        if self._closed:
            raise CliDied(f"{self.spec.name} was stopped.")

    def _complaint(self) -> str:
        return self._stderr.decode(errors="replace")

    def _write(self, running: process.Process) -> None:
        assert running.stdin
        with running.stdin as pipe:
            while (line := self._input.get()) is not None:
                process.write(pipe, line)

    def _watch(self, running: process.Process) -> None:
        readers = [process.in_thread(read, running) for read in (self._read, self._read_stderr)]
        running.wait()
        for reader in readers:
            reader.join(process.DRAIN_SECONDS)
        self._output.put(None)

    def _read(self, running: process.Process) -> None:
        assert isinstance(running.stdout, io.RawIOBase)
        with io.BufferedReader(running.stdout) as pipe:
            while line := pipe.readline(process.MAX_OUTPUT_BYTES + 1):
                self._bytes_read += len(line)
                backlog = self._bytes_read - self._bytes_taken
                if len(line) > process.MAX_OUTPUT_BYTES or backlog > _MAX_BACKLOG_BYTES:
                    self._output.put(b"")
                    return
                self._output.put(line)

    def _read_stderr(self, running: process.Process) -> None:
        assert running.stderr
        with running.stderr as pipe:
            while chunk := pipe.read(65536):
                self._stderr[:] = (self._stderr + chunk)[-_KEPT_STDERR_BYTES:]
