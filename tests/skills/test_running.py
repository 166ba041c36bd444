import io
import json
import shlex
import sys

import pytest

from tests.live.mock_model import Call, MockModel

SKILL = "---\nname: review\ndescription: FRONT-MATTER\n---\nReview $ARGUMENTS briefly.\n"


def program(code):
    return ["--exec", shlex.join([sys.executable, "-c", code])]


ECHO = program("import sys; print(sys.stdin.read())")


@pytest.fixture(autouse=True)
def review(save):
    save(SKILL)


def events(done):
    assert done.status == 0, done.err
    return [json.loads(line) for line in done.out.splitlines()]


def test_a_skill_and_its_arguments_reach_the_runtime(amp):
    (turn,) = events(amp("run", "review", "a.py", *ECHO, "--", "--b \\1"))
    assert turn["prompt"] == "a.py --b \\1"
    assert turn["instructions"].endswith("Review a.py --b \\1 briefly.")
    assert "FRONT-MATTER" not in turn["instructions"]


def test_a_hyphen_stands_for_stdin(amp, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"+ a line\n")))
    (event,) = events(amp("run", *ECHO, "--json", "review", "this:", "-"))
    assert json.loads(event["answer"])["prompt"] == "this: + a line\n"


def test_the_workdirs_secrets_do_not_reach_the_runtime(amp, save):
    save("DB_PASSWORD=correct-horse-7Qx9\n", ".env")
    (turn,) = events(amp("run", "review", "correct-horse-7Qx9", *ECHO))
    assert "horse" not in json.dumps(turn)


def test_a_model_can_read_the_files_of_a_skill(amp, save, monkeypatch):
    save("CHECKLIST-TEXT", "skills/review/checklist.md")
    with MockModel() as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        model.script(Call("read_text", {"path": "skills/review/checklist.md"}), "Looks fine.")
        done = amp("run", "review", "--runtime", "openai", "--model", "m", "--tools", "read")
    assert done.out == "Looks fine.\n"
    assert "are in skills/review" in model.requests[0].text
    assert "CHECKLIST-TEXT" in model.seen


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["review", *program("raise SystemExit(1)")], 6),
        (["review", *program("import time; time.sleep(60)"), "--turn-timeout", "0.1"], 6),
        (["review", "--runtime", "human"], 2),
        (["review", "--detach", *ECHO], 2),
        (["missing", *ECHO], 2),
        (ECHO, 2),
    ],
)
def test_failures_have_their_exit_status(amp, arguments, status):
    done = amp("run", *arguments)
    assert (done.status, done.out) == (status, "")


def test_the_chat_skills_run_natively_with_their_commands_options(amp, workdir, tmp_path):
    options = ["--detach", "--max-turns", "4", "--json"]
    started = events(amp("run", "agentstartchat", *options, "--", "-5 degrees"))[0]
    assert started["max_turns"] == 4
    amp("send", "Too cold?")

    (tmp_path / "bob").mkdir()
    before = ["-C", tmp_path / "bob", "--json", *program("print('Yes.\\n[[done]]')")]
    seen = events(amp("run", *before, "/agentjoinchat", f"#{started['token']}"))
    assert seen[0]["prompt"] == "-5 degrees"
    assert [one["body"] for one in seen if "body" in one] == ["Too cold?", "Yes."]
    assert seen[-1]["event"] == "closed"


def test_a_skill_can_be_a_chats_playbook(amp):
    check = "import sys; print('briefly.' in sys.stdin.read(), '\\n[[done]]', sep='')"
    token = amp("startchat", "Hi", "--detach").out.strip()
    amp("send", "Hello")
    seen = events(amp("joinchat", token, "--skill", "review", "--json", *program(check)))
    assert [one["body"] for one in seen if "body" in one] == ["Hello", "True"]
