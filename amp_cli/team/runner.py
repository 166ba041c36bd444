"""Taking the team's turns, in background threads, beside any other process that does the same.

Each chain belongs to one runner: that of the process where it began. When a runner ends, in any
way, the next one to look adopts its chains.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from threading import Event, Thread
from typing import Self

from amp_cli import runtimes
from amp_cli.errors import AmpError, ConfigError, Interrupted, RuntimeFailed, StorageError
from amp_cli.runtimes import Host, Reply, Runtime, RuntimeSpec, Toolbox
from amp_cli.secrets import remove_secrets
from amp_cli.team import files, history, liveness, prompt, rules, turns
from amp_cli.team.core import TURN_VARIABLE, WORKDIR_VARIABLE, Team
from amp_cli.team.model import Job, Tier, ToolCaller
from amp_cli.workdir.identity import read_workdir

POLL_SECONDS = 0.05  # for writes by other processes; our own wake the runner at once
PATROL_SECONDS = 0.5  # for what no write announces: a runner's death and a schedule's time
_ATTACHES = r"(?i)(?:\[\[|``` ?|~~~ ?)attach"


class Runner:
    """Takes turns from entering `with` until leaving it. Turns cut short then stay queued.

    `on_change` is called in the runner's thread after anything changed, in any process, and must
    return quickly. `reader` makes this process the team's one surface, which answers channel_read.
    """

    def __init__(
        self,
        team: Team,
        *,
        fire_schedules: bool = False,
        on_change: Callable[[], None] = lambda: None,
        reader: history.Reader | None = None,
        load: Callable[[RuntimeSpec, Host], Runtime] = runtimes.load,
    ) -> None:
        self._team, self._store = team, team.store
        self._fire_schedules, self._on_change = fire_schedules, on_change
        self._reader, self._load = reader, load
        self._stop, self._wake, self._changed = Event(), Event(), Event()
        self._threads: list[Thread] = []
        self._turn_stops: dict[str | None, Event] = {}  # by token, for the turns being taken
        self._failure: BaseException | None = None
        self._last_question = 0
        self.adopted = False  # whether it has taken up work that it did not begin

    def __enter__(self) -> Self:
        self._lock = liveness.RunnerLock(self._store.path)
        self._id = self._lock.runner
        try:
            if self._reader:
                self._become_surface()
            if self._fire_schedules:
                with self._store.writing():
                    self._store.set("schedulers", [*liveness.schedulers(self._store), self._id])
            self._patrol()
        except BaseException:
            self._lock.end()
            raise
        self._store.runner, self._store.after_write = self._id, self._wake.set
        self._loop = Thread(target=self._guarded, args=[self._run], daemon=True)
        self._loop.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._wake.set()
        self._loop.join()
        self._stop_turns(but=set())
        for thread in self._threads:
            thread.join()
        self._store.runner = None
        with suppress(StorageError), self._store.writing():  # failing that, it is as if we crashed
            self._store.adopt(self._id, None)
        self._lock.end()

    def check(self) -> None:
        """Raise whatever has stopped the runner, such as a full disk."""
        if self._failure:
            raise self._failure

    def progress(
        self, chain: int | None = None, stop: Event | None = None, *, others: bool = True
    ) -> Iterator[None]:
        """Yield as things change, and once more when `chain` and this runner's `others` end."""
        while self._is_busy(chain, others):
            self.check()
            if self._stop.is_set() or (stop and stop.is_set()):
                raise Interrupted("Stopped with turns still to take.")
            yield
            self._changed.wait(POLL_SECONDS)
            self._changed.clear()
        self.check()
        yield

    def wait(
        self, chain: int | None = None, stop: Event | None = None, *, others: bool = True
    ) -> None:
        """Return when `chain` and, unless told not to wait for them, this runner's `others` end."""
        for _ in self.progress(chain, stop, others=others):
            pass

    def errors(self) -> list[str]:
        """Return `Team.error` for each chain that was this runner's and has one."""
        with self._store.reading():
            return self._store.errors(self._id)

    def _is_busy(self, chain: int | None, others: bool) -> bool:
        with self._store.reading():
            left = self._store.jobs(chain=chain)
            return bool(left) or (others and self._id in self._store.runners())

    def _become_surface(self) -> None:
        with self._store.writing():
            other = self._store.setting("surface")
            if other and liveness.is_alive(self._store.path, other):
                raise ConfigError(
                    f"Process {other.partition('-')[0]} is already showing this team.",
                    hint="Stop that one first.",
                )
            self._store.set("surface", self._id)

    def _guarded(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except BaseException as error:
            self._failure = self._failure or error
            self._stop.set()

    def _spawn(self, action: Callable[..., None], *arguments: object) -> None:
        thread = Thread(target=self._guarded, args=[action, *arguments], daemon=True)
        thread.start()
        self._threads = [*filter(Thread.is_alive, self._threads), thread]

    def _run(self) -> None:
        seen, patrolled = None, time.monotonic()
        while not self._stop.is_set():
            self._wake.clear()
            if time.monotonic() - patrolled >= PATROL_SECONDS:
                self._patrol()
                patrolled = time.monotonic()
            with self._store.reading():
                revision = self._store.revision()
            if revision != seen:
                seen = revision
                self._start_work()
                self._on_change()
                self._changed.set()
            self._wake.wait(POLL_SECONDS)

    def _patrol(self) -> None:
        store = self._store
        with store.reading():
            others = store.runners() - {self._id}
            due = self._fire_schedules and store.schedules(due_by=store.clock.now())
        gone = [other for other in others if not (other and liveness.is_alive(store.path, other))]
        self.adopted |= bool(gone)
        if gone or due:
            with store.writing():
                if due:
                    turns.fire_schedules(store)
                for other in {*gone, None}:
                    store.adopt(other, self._id)

    def _start_work(self) -> None:
        store = self._store
        with store.reading():
            self._stop_turns(but={job.token for job in store.running()})
            any_ready = store.next_job(self._id)
            questions = store.open_reads(self._last_question) if self._reader else {}
        for id, request in questions.items():
            self._last_question = id
            self._spawn(history.answer, store, id, request, self._reader)
        if any_ready:
            with store.writing():
                claimed = turns.claim(store, self._id)
            for job in claimed:
                stop = self._turn_stops[job.token] = Event()
                self._spawn(self._take_turn, job, stop)

    def _stop_turns(self, but: set[str | None]) -> None:
        for token in self._turn_stops.keys() - but:
            self._turn_stops.pop(token).set()

    def _take_turn(self, job: Job, stop: Event) -> None:
        reply, error = Reply(""), None
        host = Host(workdir=self._team.workdir, stop=stop)
        try:
            found = read_workdir(host.workdir)  # afresh, as a runner may outlive an edit of .env
            host = replace(host, secrets=[*found.secrets.values()], settings=found.settings)
            reply = (self._ask if job.cause == "contact" else self._compose)(job, host)
        except Interrupted:
            return
        except AmpError as failure:
            error = remove_secrets(failure.message, host.secrets)
        except Exception as bug:
            # Left in the queue, this turn would bring down every runner after this one too.
            self._failure = self._failure or bug
            error = "amp hit a bug."
            self._stop.set()
        with self._store.writing():
            if job.cause != "contact":
                self._store.add_usage(job.agent, reply.usage.as_json())
            turns.finish(
                self._store, job, reply=reply.body, error=error, attachments=reply.attachments
            )

    def _ask(self, job: Job, host: Host) -> Reply:
        from amp_cli.team import contacts  # most teams never load the chat client

        return contacts.ask(self._team, job, host)

    def _compose(self, job: Job, host: Host) -> Reply:
        store = self._store
        with store.reading():
            turn, spec = prompt.turn_for(store, job), store.setup(job.agent).runtime
            tier = store.person(job).tier
        tools = rules.tools_for(tier, spec.tools)
        runtime = self._load(replace(spec, tools=tools), host)
        turn = replace(turn, toolbox=self._toolbox(job))
        reply = runtime.reply(turn)
        runtime.prepare(turn)  # an empty conversation, for whichever agent is next
        body = remove_secrets(_checked(reply.body), host.secrets)
        if re.search(_ATTACHES, body):  # reading markers loads the chat client
            seen = [file for message in reversed(turn.messages) for file in message.attachments]
            reads = tools != "none" or (spec.command and tier is Tier.OWNER)
            readable = host.workdir if reads else None
            body, attached = files.from_reply(body, seen, readable, self._team.attach)
            return replace(reply, body=body, attachments=attached)
        return replace(reply, body=body)

    def _toolbox(self, job: Job) -> Toolbox:
        team, caller = self._team, ToolCaller(token=job.token)
        return Toolbox(
            tools=team.tools(caller),
            call=lambda name, arguments: team.call(name, arguments, caller).result,
            env={TURN_VARIABLE: job.token or "", WORKDIR_VARIABLE: str(team.workdir)},
        )


def _checked(reply: str) -> str:
    if len(reply) > rules.MAX_MESSAGE_CHARS:
        raise RuntimeFailed(
            f"Its reply has {len(reply):,} characters, "
            f"and the limit is {rules.MAX_MESSAGE_CHARS:,}."
        )
    return reply or "Done."
