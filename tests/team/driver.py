"""What the scenarios need from a surface, and the same for a team that has none."""

import threading
import time
from collections import namedtuple

from amp_cli.errors import Refused
from amp_cli.runtimes import RuntimeSpec, from_function
from amp_cli.team import commands
from amp_cli.team.core import Team
from amp_cli.team.model import THE_OWNER, Person, Tier, ToolCaller
from amp_cli.team.runner import Runner

Thread = namedtuple("Thread", "name archived messages")

SPEC = RuntimeSpec(name="exec", command="scripted")
PATIENCE_SECONDS = 20


class Cast:
    """Scripted agents. Give `load` to the Runner, and set `cast[name] = lambda turn: reply`."""

    def __init__(self):
        self.scripts = {}
        self.turns = []
        self.specs = []

    def __setitem__(self, name, script):
        self.scripts[name] = script

    def load(self, spec, host):
        def compose(turn):
            self.turns.append(turn)
            self.specs.append(spec)
            return self.scripts.get(turn.me, lambda turn: f"{turn.me} here")(turn)

        return from_function(compose, host)

    def speakers(self):
        return [turn.me for turn in self.turns]

    def turns_of(self, name):
        return [turn for turn in self.turns if turn.me == name]


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def settle(runner, chain=None):
    """Wait for a runner, and fail rather than hang."""
    stop = threading.Event()
    timer = threading.Timer(PATIENCE_SECONDS, stop.set)
    timer.start()
    try:
        runner.wait(chain, stop)
    finally:
        timer.cancel()


class Driver:
    """Drives a running team. A surface overrides the methods from `post` to `threads`."""

    def __init__(self, team: Team, runner: Runner, cast: Cast):
        self.team, self.runner, self.cast = team, runner, cast

    def post(self, name, text, *, tier=Tier.OWNER, files=None, replied_to=None):
        """Write in a channel as a human, replying to an agent's last message there if one is named.

        Return once the team has the message. `files` maps names to text or bytes.
        """
        person = THE_OWNER if tier is Tier.OWNER else Person("Guest", tier, tier.name)
        attachments = [
            self.team.attach(name, data.encode() if isinstance(data, str) else data)
            for name, data in (files or {}).items()
        ]
        self.team.say(name, text, person=person, attachments=attachments, replied_to=replied_to)

    def command(self, name, line, tier=Tier.OWNER):
        """Type a command in a channel, and return what it shows."""
        word, _, rest = line[1:].partition(" ")
        person = THE_OWNER if tier is Tier.OWNER else Person("Guest", tier, tier.name)
        try:
            return commands.obey(self.team, word, rest, name, ToolCaller(person))
        except Refused as refusal:
            return refusal.message

    def settle(self):
        """Return when no work is left and the surface shows all of it."""
        settle(self.runner)

    def categories(self):
        """Return [(category, [channel name])] as people see it."""
        return list(self.team.layout().categories.items())

    def history(self, name):
        """Return [(author, text)] as people see it. A human is "human", and a notice "amp"."""
        return self._shown(self.team.layout().channels[name].id)

    def threads(self, name):
        """Return a channel's threads, oldest first."""
        found = self.team.call("channel_read", {"channel": name, "limit": 50}).result["threads"]
        return [Thread(t["name"], t["archived"], self._shown(int(t["channel"]))) for t in found]

    def _shown(self, channel):
        return [
            ("human" if message.author.kind == "human" else message.author.shown, message.text)
            for message in self.team.feed(0, 10_000)
            if message.channel == channel
        ]

    def say(self, name, text, **how):
        self.post(name, text, **how)
        self.settle()

    def tool(self, tool, as_agent=None, /, **arguments):
        result = self.team.call(tool, arguments, ToolCaller(as_agent=as_agent)).result
        self.settle()
        return result

    def agents(self, *names, **more):
        for name in names:
            self.tool("agent_create", name=name, display_name=name.title(), prompt="Help.", **more)

    def group(self, name, *members, **more):
        self.tool("group_create", name=name, display_name=name.title(), members=members, **more)

    def entry(self, name):
        listed = self.tool("agent_list")
        return next(one for one in listed["agents"] + listed["groups"] if one["name"] == name)


def dump(team):
    """Return everything in a team's file, and in its copies of files."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'words'"
    with team.store.reading():
        tables = team.store.sql(query).fetchall()
        rows = {name: team.store.sql(f"SELECT * FROM {name}").fetchall() for (name,) in tables}
    return rows | {path.name: path.read_bytes() for path in team.store.files.folder.glob("*")}
