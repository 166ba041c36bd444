"""Random tool calls, messages, turns and crashes, in any order, against the queue itself."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from amp_cli.errors import Refused
from amp_cli.team import rules, turns
from amp_cli.team.core import Team
from amp_cli.team.model import ToolCaller
from tests.team.conftest import StillClock
from tests.team.driver import SPEC, dump

PARALLEL = 3
AGENTS = st.sampled_from(["coordinator", "a", "b", "c", "d", "e"])
NAMES = AGENTS | st.sampled_from(["g", "h", "Bad"])
CATEGORIES = st.sampled_from(["Agents", "Agents-x", "Agents-y", "Groups", "Groups-x", "Archive"])
TEXTS = st.sampled_from(["Hi", "@a", "@a @b @c", "@coordinator"])
INDEX = st.integers(0, 5)


def calls(tool, **arguments):
    return st.tuples(st.just(tool), st.fixed_dictionaries(arguments))


PLACEMENT = st.fixed_dictionaries(
    {"category": CATEGORIES, "channels": st.lists(NAMES, min_size=1, max_size=2)}
)
CALLS = st.one_of(
    calls(
        "agent_create", name=NAMES, display_name=st.just("A"), prompt=TEXTS, task=st.just("Task")
    ),
    calls(
        "group_create",
        name=NAMES,
        display_name=st.just("G"),
        members=st.lists(AGENTS, min_size=2, max_size=3),
    ),
    calls("archive", name=NAMES),
    calls("channel_arrange", categories=st.lists(PLACEMENT, min_size=1, max_size=2)),
    calls("schedule_create", title=TEXTS, prompt=TEXTS, time=st.just("13:00")),
    calls("schedule_cancel", id=INDEX),
    calls("channel_read", channel=NAMES),
    calls("message_agent", to=NAMES, text=TEXTS),
)


class TeamMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.clock = Path(tempfile.mkdtemp()), StillClock()
        self.team = Team.create(self.folder, SPEC, parallel=PARALLEL, clock=self.clock)
        self.store = self.team.store
        self.store.sql("PRAGMA synchronous = OFF")
        self.store.runner = "runner"
        self.running, self.void = [], []
        self.messages, self.archived = [], {}

    @initialize()
    def staff(self):
        for name in "abc":
            self.team.call("agent_create", {"name": name, "display_name": name, "prompt": "Help."})
        self.team.call("group_create", {"name": "g", "display_name": "G", "members": list("abc")})
        self.team.call("group_create", {"name": "p", "display_name": "P", "members": list("ab")})
        for name in ("a", "coordinator", "g"):
            self.human_speaks(name, "@b @c")

    def attempt(self, action):
        before = dump(self.team)
        try:
            action()
        except Refused:
            assert dump(self.team) == before
        if ended := [job for job in self.running if job not in self.store.jobs()]:
            assert all(
                self.store.agent(job.agent).archived or self.team.channel(job.channel).archived
                for job in ended
            )
            self.running = [job for job in self.running if job not in ended]
            self.void += ended
        self.claim()

    def claim(self):
        with self.store.writing():
            self.running += turns.claim(self.store, "runner")

    @rule(call=CALLS, as_agent=st.none() | AGENTS)
    def owner_calls(self, call, as_agent):
        self.attempt(lambda: self.team.call(*call, ToolCaller(as_agent=as_agent)))

    @rule(name=NAMES, text=TEXTS)
    def human_speaks(self, name, text):
        self.attempt(lambda: self.team.say(name, text))

    def turn(self, index):
        return self.running[index % len(self.running)]

    @precondition(lambda self: self.running)
    @rule(index=INDEX, call=CALLS)
    def agent_calls(self, index, call):
        self.attempt(lambda: self.team.call(*call, ToolCaller(token=self.turn(index).token)))

    # Chance alone seldom fills a chain or archives an agent in mid-turn, so two rules aim at it.
    @precondition(lambda self: self.running)
    @rule(index=INDEX, recipients=st.lists(st.sampled_from("abc"), min_size=1, max_size=3))
    def agent_fans_out(self, index, recipients):
        for to in recipients * 4:
            self.agent_calls(index, ("message_agent", {"to": to, "text": "Hi"}))

    @precondition(lambda self: self.running)
    @rule(index=INDEX)
    def owner_archives_a_busy_agent(self, index):
        self.owner_calls(("archive", {"name": self.turn(index).agent}), None)

    @precondition(lambda self: self.running)
    @rule(index=INDEX, reply=TEXTS, error=st.sampled_from([None, None, "broke"]))
    def turn_ends(self, index, reply, error):
        job = self.running.pop(index % len(self.running))
        with self.store.writing():
            turns.finish(self.store, job, reply="" if error else reply, error=error)
        self.void.append(job)
        self.claim()

    @rule()
    def runner_dies(self):
        self.void += self.running
        self.running = []
        with self.store.writing():
            self.store.adopt("runner", "runner")
        self.claim()

    @precondition(lambda self: self.void)
    @rule(index=INDEX)
    def a_dead_turn_changes_nothing(self, index):
        before = dump(self.team)
        with self.store.writing():
            turns.finish(self.store, self.void[-1 - index % len(self.void)], reply="Again")
        assert dump(self.team) == before

    @precondition(lambda self: len(self.void) > 5)
    @rule()
    def owner_stops_everything(self):
        self.team.call("turn_stop", {})
        self.void, self.running = self.running, []

    @rule(name=st.none() | NAMES)
    def owner_retries(self, name):
        self.attempt(lambda: self.team.call("turn_retry", {"name": name}))

    @precondition(lambda self: self.running)
    @rule(index=INDEX)
    def owner_stops_one_agent(self, index):
        name = self.turn(index).agent
        self.team.call("turn_stop", {"name": name})
        self.void += [job for job in self.running if job.agent == name]
        self.running = [job for job in self.running if job.agent != name]
        self.claim()

    @rule(hours=st.sampled_from([2, 20]))
    def time_passes(self, hours):
        self.clock.advance(hours=hours)
        with self.store.writing():
            turns.fire_schedules(self.store)
        self.claim()

    @invariant()
    def every_channel_is_in_one_category_of_its_kind(self):
        layout = self.team.layout()
        assert sorted(n for names in layout.categories.values() for n in names) == sorted(
            layout.channels
        )
        assert not layout.channels["coordinator"].archived
        for category, names in layout.categories.items():
            assert names
            for channel in map(layout.channels.get, names):
                home = "Archive" if channel.archived else f"{channel.kind.title()}s"
                assert category.partition("-")[0] == home

    @invariant()
    def groups_and_schedules_have_only_active_agents(self):
        channels = self.team.layout().channels
        for group in channels.values():
            if group.kind == "group" and not group.archived:
                assert len(group.members) >= 2 and group.host in group.members
                assert not any(channels[name].archived for name in group.members)
        for schedule in self.team.call("schedule_list", {}).result["schedules"]:
            assert not channels[schedule["agent"]].archived

    @invariant()
    def history_only_grows_and_the_archive_never_changes(self):
        messages, channels = self.team.feed(0, 10_000), self.team.layout().channels
        assert messages[: len(self.messages)] == self.messages
        closed = {channel.id for channel in self.archived.values()}
        assert not any(message.channel in closed for message in messages[len(self.messages) :])
        assert all(channels[name] == channel for name, channel in self.archived.items())
        self.messages = messages
        self.archived = {name: channel for name, channel in channels.items() if channel.archived}

    @invariant()
    def turns_keep_to_their_limits(self):
        busy = [one.channel.id for one in self.team.composing()]
        assert len(busy) == len(set(busy)) == len(self.running) <= PARALLEL
        assert bool(busy) == bool(self.team.unfinished())
        messages = self.team.feed(0, 10_000)
        agents = {channel.id: channel.name for channel in self.store.channels(kind="agent")}
        handed = [m for m in messages if m.author.kind == "agent" and m.text != "Task"]
        requests = Counter(
            m.chain for m in handed if agents.get(m.channel) not in (None, m.author.name)
        )
        assert max(requests.values(), default=0) <= rules.MAX_HAND_OFFS

    def teardown(self):
        try:
            while self.running:
                self.turn_ends(0, "Done", None)
            assert self.team.unfinished() == 0
            messages = self.team.feed(0, 10_000)
            for thread in self.store.channels(kind="thread"):
                assert thread.archived
                assert [m.closes for m in messages if m.channel == thread.id] == [False, True]
        finally:
            self.team.close()
            shutil.rmtree(self.folder)


TestTeam = TeamMachine.TestCase
TestTeam.settings = settings(max_examples=50, stateful_step_count=30)
