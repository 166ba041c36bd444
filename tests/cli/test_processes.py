"""Real processes: signals, locks, pipes and the environment."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest


def bodies(amp, folder):
    return [event["body"] for event in amp("-C", folder, "transcript", "--json").events[1:]]


def test_two_processes_chat_with_nothing_set_up(spawn, agent):
    creator = spawn("startchat", "Count.", *agent(4))
    joiner = spawn("joinchat", creator.stdout.readline().decode(), "--json", *agent(4))
    events = [json.loads(line) for line in joiner.communicate()[0].splitlines()]
    told = [event.get("body", event["event"]) for event in events if event["event"] != "waiting"]
    sides = ("joiner", "creator")
    assert told == ["joined", *(f"{sides[n % 2]} says {n} 好" for n in range(1, 5)), "closed"]
    assert "| joiner says 4 好" in creator.communicate()[0].decode()
    assert (creator.returncode, joiner.returncode) == (0, 0)


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_resume_carries_on_after_a_signal(amp, spawn, agent, token, name):
    loop = spawn("-C", "a", "resume", *agent(3))
    assert amp("-C", "b", "wait").status == 0
    assert amp("-C", "a", "resume", "--json").events[-1]["code"] == "seat_busy"
    loop.send_signal(getattr(signal, name))
    said = loop.communicate()[1].decode()
    if name != "SIGKILL":
        assert (loop.returncode, "amp resume --chat" in said) == (130, True)
    amp("-C", "b", "send", "two")
    assert amp("-C", "a", "resume").status == 0
    assert bodies(amp, "b") == ["creator says 1 好", "two", "creator says 3 好"]
    assert Path("a/calls").read_text().split() == ["1", "3"]


def test_a_failed_runtime_posts_nothing(amp, token):
    script = "import sys; print('half'); sys.exit('out of credit')"
    ran = amp("-C", "a", "resume", "--exec", f'"{Path(sys.executable).as_posix()}" -c "{script}"')
    assert (ran.status, "out of credit" in ran.err, bodies(amp, "b")) == (6, True, [])


def test_review_reads_its_answers_from_a_pipe(amp, agent, token):
    unanswered = amp("-C", "a", "resume", "--review", *agent(1), stdin=b"r\nagain\n")
    assert (unanswered.status, unanswered.err.count("| creator says 1")) == (2, 2)
    assert bodies(amp, "b") == []
    assert amp("-C", "a", "resume", stdin=b"a\n").status == 0
    assert (bodies(amp, "b"), Path("a/calls").read_text()) == (["creator says 1 好"], "1\n1\n")


def test_pipes_that_are_not_utf8_lose_nothing(amp, spawn, token):
    gbk = {"PYTHONIOENCODING": "gbk"}
    spawn("-C", "a", "send", env=gbk, stdin=subprocess.PIPE).communicate("你好".encode("gbk"))
    assert bodies(amp, "b") == ["你好"]
    amp("-C", "b", "send", "好 😀")
    assert "好 \\U0001f600" in spawn("-C", "a", "wait", env=gbk).communicate()[0].decode("gbk")
    exact = spawn("-C", "a", "wait", "--json", env=gbk).communicate()[0]
    assert json.loads(exact)["body"] == "好 😀"


def test_a_reader_that_went_away_loses_nothing(amp, spawn, token):
    amp("-C", "a", "send", "one")
    waiting = spawn("-C", "b", "wait")
    waiting.stdout.close()
    assert b"Traceback" not in waiting.stderr.read()
    assert "| one" in amp("-C", "b", "wait").out


def test_a_proxy_is_not_used_for_loopback(amp, token, monkeypatch):
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    assert amp("-C", "a", "send", "one").status == 0


def test_the_demo_finds_the_hour_that_both_calendars_have_free(amp):
    ran = amp("demo")
    assert (ran.status, ran.out.splitlines()[-1]) == (
        0,
        'Agreed: {"slot": "Wed 11:00", "minutes": 60}',
    )


def test_help_loads_no_http_or_database_library():
    command = [sys.executable, "-X", "importtime", "-m", "amp_cli", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in loaded(ran)
    assert not loaded(ran) & {
        "httpx",
        "http",
        "ssl",
        "sqlite3",
        "psycopg",
        "msgspec",
        "rich",
        "asyncio",
    }
    assert ran.stdout.index("Chat:\n  startchat") < ran.stdout.index("send")


def test_a_step_loads_no_library_that_it_does_not_use(amp, token):
    command = [sys.executable, "-X", "importtime", "-m", "amp_cli", "-Ca", "send", "hi"]
    ran = subprocess.run([*command, "--timeout", "9"], capture_output=True, text=True, check=True)
    assert "httpx" in loaded(ran)
    assert not loaded(ran) & {
        "pydantic",
        "rich",
        "tenacity",
        "jsonschema_rs",
        "asyncio",
        "starlette",
    }


def loaded(ran):
    return {line.rpartition("|")[2].strip().split(".")[0] for line in ran.stderr.splitlines()}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("amp startc", "startchat"),
        ("amp team ar", "archive"),
        ("amp joinchat --runt", "--runtime"),
        ("amp joinchat --runtime cod", "codex"),
        ("amp team init --tools r", "read"),
    ],
)
def test_a_shell_gets_completions(spawn, typed, offered):
    asked = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    shell = spawn(env={"_AMP_COMPLETE": "complete_bash", **asked})
    assert shell.communicate()[0].decode().split() == [offered]


def test_resume_finishes_an_interrupted_send_and_starts_no_runtime(amp, token, monkeypatch):
    Path("a/shot.png").write_bytes(data := b"\x89PNG\0" * 1000)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("amp_cli.client.files.upload", interrupt)
        assert amp("-C", "a", "send", "Look.", "--attach", "shot.png").status == 130
    Path("a/shot.png").unlink()
    ran = amp("-C", "a", "resume", "--json")
    assert (ran.status, [event["event"] for event in ran.events]) == (0, ["message", "waiting"])
    (got,) = amp("-C", "b", "wait", "--json").events
    assert (got["body"], Path(got["attachments"][0]["path"]).read_bytes()) == ("Look.", data)
