"""`amp team run`: each message as it is posted, the tree as it changes, and a line to type on."""

import re
from contextlib import suppress
from queue import Empty, SimpleQueue

from amp_cli.cli import team_input, team_view
from amp_cli.cli.terminal import Terminal, has_person
from amp_cli.errors import AmpError, UsageError
from amp_cli.protocol.transcript import Attachment
from amp_cli.team import commands, rules
from amp_cli.team.core import Team
from amp_cli.team.model import COORDINATOR, IN_PERSON

_CHECK_SECONDS = 0.25  # Windows delivers Ctrl-C only between waits
_RECAP_MESSAGES = 10

_HELP = f"""
TEXT             say it in the current channel (Alt-Enter starts a new line)
#NAME [TEXT]     go to that channel, and say TEXT there
/attach FILE     send a file with your next message
/list            show the tree
/read [NAME]     show a channel's latest messages, or a thread's by its id
{commands.help_lines()}
/archive NAME    retire an agent or group for good
/quit            leave; unfinished turns stay queued"""


class TeamConsole:
    """The live view. Other threads only wake it: all the work is done in the main one."""

    def __init__(self, team: Team, *, as_json: bool) -> None:
        self._team, self._as_json = team, as_json
        self._events: SimpleQueue[str | None] = SimpleQueue()  # a typed line, or "look again"
        self._terminal = Terminal(on_line=self.take_line, hint="a message, #name or /help")
        self._feed = team_view.MessagePrinter(team, self._terminal, team.cursor(), as_json=as_json)
        self._channel = COORDINATOR
        self._files: list[Attachment] = []
        self._tree = ""
        self._quit = False

    def take_line(self, line: str) -> None:
        """Accept a typed line, from any thread."""
        self._events.put(line)

    def run(self, *, once: bool) -> None:
        """Take the team's turns and fire its schedules, until stopped or, if `once`, idle."""
        with team_view.working(
            self._team, fire_schedules=True, on_change=lambda: self._events.put(None)
        ) as runner:
            if once:
                for _ in runner.progress():
                    self._feed.catch_up()
                team_view.raise_failures(*runner.errors())
                return
            if not has_person():
                self._terminal.note("Running the team. Talk to it with `amp team say`.")
            with self._terminal:
                if not self._as_json:
                    self._feed.recap(_RECAP_MESSAGES)
                self._refresh()
                while not self._quit:
                    runner.check()
                    with suppress(Empty):
                        if (line := self._events.get(timeout=_CHECK_SECONDS)) is not None:
                            self._obey(line)
                        if self._events.empty():
                            self._refresh()
                self._feed.catch_up()
        if left := team_view.unfinished(self._team):
            self._terminal.note(left)

    def _refresh(self) -> None:
        self._feed.catch_up()
        tree = team_view.tree(self._team.layout())
        if tree != self._tree and not self._as_json:
            self._terminal.result(f"\n{tree}")
        self._tree = tree
        self._terminal.place(f"#{self._channel}")
        self._terminal.status(team_view.activity(self._team.call("team_status", {}).result))

    def _obey(self, line: str) -> None:
        try:
            if command := re.fullmatch(r"/([a-z]+)(?:\s+(.*))?", line.strip(), re.DOTALL):
                self._command(command[1], command[2] or "")
                return
            if address := re.match(r"\s*#([\w-]+)[:,]?(?:\s+|$)", line):
                self._channel = team_input.addressee(self._team, address[1])
                line = line[address.end() :]
            if line:
                self._team.say(self._channel, line, attachments=self._files)
                self._files = []
        except AmpError as error:
            self._terminal.note(f"\n{error.message}\n{error.terminal_hint}")

    def _command(self, command: str, rest: str) -> None:
        call, terminal = self._team.call, self._terminal
        match command:
            case "quit" | "exit":
                self._quit = True
            case "help":
                terminal.note(_HELP)
            case _ if command in commands.COMMANDS:
                answer = commands.obey(self._team, command, rest, self._channel, IN_PERSON)
                terminal.note(f"\n{answer}")
            case "list":
                self._tree = ""
            case "read":
                channel = team_input.channel(self._team, rest or self._channel)
                team_view.show_history(terminal, call("channel_read", {"channel": channel}).result)
            case "archive" if rest:
                name = team_input.addressee(self._team, rest)
                if not team_input.confirms_archive(terminal, name):
                    return
                result = call("archive", {"name": name}).result
                terminal.note(f"\n{team_view.archived(result)}")
                if self._channel in result["archived"]:
                    self._channel = COORDINATOR
            case "attach" if rest:
                path = team_input.path(rest)
                files = [*self._files, team_input.attachment(self._team, path, terminal.note)]
                rules.check_message("", files)
                self._files = files
                terminal.note(f"\n{path.name} goes with your next message.")
            case "archive" | "attach":
                raise UsageError(f"/{command} needs a name.", hint="Write it after the command.")
            case _:
                raise UsageError(f"There is no command /{command}.", hint="/help lists them.")
