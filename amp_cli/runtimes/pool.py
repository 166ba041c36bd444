"""Agent CLIs between turns: started ahead, kept alive, and bounded in number and time.

The saved transcript stays the only truth. A process goes on with its conversation only if that is
still the start of what a new one would be told; otherwise it is given an empty one.
"""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from threading import Event, Lock, Timer

from amp_cli.errors import AmpError
from amp_cli.runtimes import process
from amp_cli.runtimes.agent_cli import AgentCli, CliDied, Launch
from amp_cli.runtimes.base import Host, Reply, RuntimeSpec, Turn
from amp_cli.runtimes.environment import environment
from amp_cli.runtimes.model import Model
from amp_cli.runtimes.prompt import Prompt
from amp_cli.tools import Toolbox
from amp_cli.trust.settings import PROVIDERS

MAX_IDLE = 4  # one holds up to 550 MB
MAX_IDLE_SECONDS = 600.0
# A conversation also holds its tools' results. Past this it starts anew, before a CLI sums it up.
MAX_CONVERSATION_TOKENS = 100_000


class _Worker:
    """A process, and what its conversation holds."""

    def __init__(self, kind: type[AgentCli], launch: Launch, owner: Model) -> None:
        self.launch, self.owner = launch, owner
        self.cli = kind(launch, owner.host)
        self.conversations = 0
        self.empty = False  # whether a conversation is open in which nothing was said
        self.last: tuple[Prompt, str] | None = None  # the prompt and answer to go on from
        self.settled = Event()  # clear while it is being readied in the background
        self.settled.set()
        self.timer: Timer | None = None

    def continues(self, owner: Model, prompt: Prompt) -> bool:
        return self.owner is owner and bool(self.last and prompt.after(*self.last))

    @property
    def can_begin(self) -> bool:
        # With its own tools on, a CLI may have left programs running that are not the next chat's.
        limit = self.cli.max_conversations if self.cli.confined else 1
        return self.empty or self.conversations < limit

    def begin(self) -> None:
        if not self.empty:
            if not self.conversations:
                self.cli.open()
            self.cli.begin()
            self.conversations += 1
            self.empty = True

    def begin_ahead(self) -> None:
        try:
            self.begin()
        except Exception:
            self.cli.close()  # the turn starts another, and reports what goes wrong
        finally:
            self.settled.set()


class _Pool:
    """The idle processes, oldest first."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._idle: list[_Worker] = []

    @property
    def full(self) -> bool:
        return len(self._idle) >= MAX_IDLE

    def take(self, launch: Launch, owner: Model, *, from_others: bool) -> _Worker | None:
        """Return the owner's process, or else a spare one, or else one that another chat holds."""
        with self._lock:
            ours = [one for one in self._idle if one.owner is owner]
            alike = [one for one in self._idle if one.launch == launch and one.can_begin]
            spare = [one for one in alike if one.last is None]
            worker = next(iter(ours + spare + (alike if from_others else [])), None)
        return worker if worker and self._remove(worker) else None

    def put(self, worker: _Worker) -> None:
        worker.timer = Timer(MAX_IDLE_SECONDS, self._discard, [worker])
        worker.timer.daemon = True
        worker.timer.start()
        with self._lock:
            self._idle.append(worker)
            surplus = self._idle[:-MAX_IDLE]
        for one in surplus:
            self._discard(one)

    def clear(self, owner: Model | None = None) -> None:
        for worker in self._idle[:]:
            if owner in (None, worker.owner):
                self._discard(worker)

    def _remove(self, worker: _Worker) -> bool:
        with self._lock:
            if found := worker in self._idle:
                self._idle.remove(worker)
        if found and worker.timer:
            worker.timer.cancel()
        return found

    def _discard(self, worker: _Worker) -> None:
        if self._remove(worker):
            worker.cli.close()


POOL = _Pool()
atexit.register(POOL.clear)


class CliModel(Model):
    """A model that is reached through an agent CLI."""

    def __init__(self, kind: type[AgentCli], spec: RuntimeSpec, host: Host) -> None:
        super().__init__(spec, host)
        self._kind = kind

    def prepare(self, turn: Turn) -> None:
        with suppress(AmpError):  # the turn itself will say so
            prompt, toolbox = self.brief(turn)
            launch = self._launch(toolbox)
            worker = self._usable(POOL.take(launch, self, from_others=False), launch, prompt)
            if worker is None and POOL.full:
                return
            worker = worker or _Worker(self._kind, launch, self)
            if worker.settled.is_set() and not worker.continues(self, prompt):
                worker.last = None
                worker.cli.serve(replace(self.host, stop=Event(), on_text=None))
                worker.settled.clear()
                process.in_thread(worker.begin_ahead)
            worker.owner = self
            POOL.put(worker)

    def close(self) -> None:
        POOL.clear(self)

    def ask(self, turn: Turn, prompt: Prompt, toolbox: Toolbox) -> Reply:
        launch = self._launch(toolbox)
        worker = POOL.take(launch, self, from_others=POOL.full)
        if worker:
            with _closing_on_error(worker):
                if not process.wait(worker.settled, self.host, self.spec.timeout_seconds):
                    raise worker.cli.failure(
                        "", f"did not start in {self.spec.timeout_seconds:g} s"
                    )
        if worker := self._usable(worker, launch, prompt):
            try:
                return self._ask(worker, turn, prompt, toolbox)
            except CliDied:
                if self.acted:
                    raise
        return self._ask(_Worker(self._kind, launch, self), turn, prompt, toolbox)

    def _ask(self, worker: _Worker, turn: Turn, prompt: Prompt, toolbox: Toolbox) -> Reply:
        cli = worker.cli
        news = prompt.after(*worker.last) if worker.last and worker.owner is self else None
        cli.serve(self.host)
        with _closing_on_error(worker):
            try:
                if news is None:
                    worker.begin()
                worker.owner, worker.empty, worker.last = self, False, None
                if cli.port:
                    cli.port.toolbox = toolbox
                reply = cli.say("", news) if news else cli.say(prompt.head, prompt.parts)
            finally:
                self.acted |= cli.tool_calls > 0
                if cli.port:
                    cli.port.toolbox = None
        # A team agent's next turn may be for someone else, so its conversation always ends.
        if turn.role != "agent" and (reply.usage.input_tokens or 0) < MAX_CONVERSATION_TOKENS:
            worker.last = prompt, reply.body
        if worker.last or worker.can_begin:
            POOL.put(worker)
        else:
            cli.close()
        return reply

    def _launch(self, toolbox: Toolbox) -> Launch:
        env = environment(self.host, tuple(chain(*PROVIDERS[self.spec.name])))
        return Launch(self.spec, self.host.workdir.absolute(), env, toolbox.tools)

    def _usable(self, worker: _Worker | None, launch: Launch, prompt: Prompt) -> _Worker | None:
        """Return the worker if it can take this turn, and otherwise end it."""
        if worker is None:
            return None
        running = worker.cli.alive or not worker.settled.is_set()
        willing = worker.can_begin or worker.continues(self, prompt)
        if running and willing and worker.launch == launch:
            return worker
        worker.cli.close()
        return None


@contextmanager
def _closing_on_error(worker: _Worker) -> Iterator[None]:
    try:
        yield
    except BaseException:
        worker.cli.close()
        raise
