"""The commands that the two skills show, run as they are written."""

import io
import re
import shlex
from pathlib import Path

import pytest

from amp_cli.chat.wake import Ticket
from amp_cli.clock import Clock
from amp_cli.errors import Exit
from amp_cli.skills import find_skill
from amp_cli.testing import FakeBroker

AWKWARD = "Is $(id) `safe`?\nEOF\n'@\n你好\n"


class Agent:
    """Follows one skill in one folder, and remembers which commands it has not run yet."""

    def __init__(self, amp, folder, name):
        self.amp, self.folder, self.id = amp, folder, ""
        self.commands = re.findall(r"^ *amp (.+)$", find_skill(folder, name).body, re.MULTILINE)
        self.unused = set(self.commands)

    def write(self, name, text):
        path = self.folder / ".amp" / name.replace("ID", self.id)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())

    def run(self, word, *extra, invite="", status=0):
        def is_it(line):
            return word in line.split() and (word == "--propose" or "--propose" not in line)

        (command,) = {line for line in self.commands if is_it(line)}
        self.unused.discard(command)
        words = shlex.split(command.replace("ID", self.id).replace("INVITE", invite))
        words = ["ours.md" if one == "FILE" else one for one in words]
        done = self.amp("-C", self.folder, *words, *extra)
        assert done.status == status, done.err
        if word.endswith("chat"):
            self.id = re.search(r"--chat (\w+)", done.err.splitlines()[-1])[1]
        return done.out + done.err

    def say(self, text, status=0):
        self.write("reply-ID.md", text)
        return self.run("--wait", "--timeout", "0", status=status)


@pytest.fixture(params=["built-in", "stock"])
def agents(request, amp, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    with FakeBroker(stock=True, clock=Clock()) as broker, broker.serve():
        for name in ("ada", "bob"):
            (tmp_path / name).mkdir()
            if request.param == "stock":
                broker.workdir(tmp_path / name, name)
        yield (
            Agent(amp, tmp_path / "ada", "agentstartchat"),
            Agent(amp, tmp_path / "bob", "agentjoinchat"),
        )


def connect(ada, bob):
    ada.write("goal.md", AWKWARD)
    token = re.match(r"#(\w{22})\n", ada.run("startchat"))[1]
    assert "| Is $(id) `safe`?" in bob.run("joinchat", invite=token)
    return token


def test_every_command_shown_works(agents):
    ada, bob = agents
    for last, other in ((ada, bob), (bob, ada)):
        token = connect(ada, bob)
        bob.say("Me first", status=Exit.REFUSED)
        ada.say(AWKWARD)
        assert bob.run("wake") == Ticket(bob.folder, bob.id, "").sentence + "\n"
        assert "| EOF\n| '@\n| 你好\n" in bob.run("wait")
        if last is ada:
            bob.say("Fine by me")

        assert last.id in last.run("chats")
        transcript = last.run("transcript")
        assert "> EOF" in transcript
        assert token not in transcript
        assert "Your turn" in last.run("wait")

        last.write("reply-ID.md", "Agreed.")
        last.run("--done")
        assert re.search("Agreed.*closed", other.run("wait"), re.DOTALL)
        connect(ada, bob)
        last.run("close")
        assert "closed" in other.run("wait")
        other.run("wake")

        connect(ada, bob)
        other.run("result", status=Exit.NO_ANSWER)
        if last is bob:
            ada.say("Yours?")
            bob.run("wait")
        (last.folder / "ours.md").write_bytes(AWKWARD.encode())
        last.write("reply-ID.md", "How about this?")
        last.run("--propose", "--timeout", "0")
        assert "A result is proposed" in other.run("wait")
        assert "closed (reason: agreed)" in other.run("--agree")
        assert last.run("result") == other.run("result") == AWKWARD
    assert ada.unused == bob.unused == set()


def test_every_option_that_the_skills_name_does_what_they_say(agents):
    ada, bob = agents
    ada.write("goal.md", "Agree on a day")
    for agent in agents:
        (agent.folder / "shape.json").write_text('{"required": ["day"]}')
    (ada.folder / "ours.md").write_text('{"day": "Friday"}')
    (ada.folder / "log.bin").write_bytes(bytes(range(256)))
    result = ["--result", "day.json", "--schema", "shape.json"]
    said = ada.run("startchat", *result, "--max-turns", "20", "--ttl", "2h")
    bob.run("joinchat", *result, invite=re.match(r"#(\w{22})\n", said)[1])

    ada.write("reply-ID.md", "See the log.")
    ada.run("--propose", "--attach", "log.bin", "--timeout", "0")
    saved = re.search(r"File: log.bin \(.*?\) (.+)", bob.run("wait"))[1]
    assert Path(saved).read_bytes() == bytes(range(256))
    bob.run("--agree")
    ada.run("wait")
    assert {(agent.folder / "day.json").read_text() for agent in agents} == {'{"day": "Friday"}'}


def test_ending_before_anyone_joins_leaves_the_chat_open_as_the_skills_say(agents):
    ada, bob = agents
    ada.write("goal.md", "A notice")
    token = re.match(r"#(\w{22})\n", ada.run("startchat"))[1]
    ada.write("reply-ID.md", "We deploy on Friday.")
    assert "Nobody has joined yet" in ada.run("--done")
    assert "nobody has joined yet" in find_skill(ada.folder, "agentstartchat").body
    assert "| We deploy on Friday." in bob.run("joinchat", invite=token)


def test_a_pause_has_the_status_and_the_word_that_the_skills_name(agents):
    ada, bob = agents
    connect(ada, bob)
    for turn in range(1, 11):
        speaker = ada if turn % 2 else bob
        speaker.run("wait")
        speaker.say(f"Point {turn}", status=Exit.PAUSED if turn == 10 else 0)
    assert "paused" in ada.run("wait", status=Exit.PAUSED)
    ada.say("One more", status=Exit.PAUSED)


def test_both_skills_give_the_same_rules_and_every_exit_status(workdir):
    start, join = (
        find_skill(workdir, name).body.partition("## Take turns")[2]
        for name in ("agentstartchat", "agentjoinchat")
    )
    assert start == join
    cells = re.findall(r"^\| ([\d, ]+) \|", start, re.MULTILINE)
    assert {int(status) for cell in cells for status in cell.split(",")} == set(Exit)
