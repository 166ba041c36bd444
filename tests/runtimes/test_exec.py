import _thread
import json
import threading
import time
from dataclasses import replace

import psutil
import pytest

from amp_cli.errors import Interrupted, RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import Toolbox
from tests.runtimes.conftest import KEY, TURN

SPAWNS = """
import subprocess
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], {})
open("pid.tmp", "w").write(str(child.pid))
os.rename("pid.tmp", "pid")
"""
HANGS = SPAWNS.format("start_new_session=True") + "time.sleep(60)"


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def child_is_gone(workdir):
    try:
        return psutil.Process(int((workdir / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_turn_arrives_as_json_whatever_the_locale(reply, script, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    turn = replace(
        TURN,
        peer="bob",
        max_turns=10,
        messages=[Message(1, "bob", False, "周一?")],
        notes=["n"],
        instructions="i",
        context={"f": "t"},
    )
    assert json.loads(reply(None, script("print(input())"), turn=turn).body) == {
        "prompt": "Pick a day.",
        "role": "creator",
        "me": "ann@example.test",
        "peer": "bob",
        "max_turns": 10,
        "messages": [
            {
                "seq": 1,
                "from": "bob",
                "mine": False,
                "body": "周一?",
                "time": None,
                "attachments": [],
            }
        ],
        "notes": ["n"],
        "instructions": "i",
        "context": {"f": "t"},
    }


def test_a_program_need_not_read_a_large_turn(reply, script):
    turn = replace(TURN, prompt="x" * 2_000_000)
    assert reply(None, script("print('y' * 200_000)"), turn=turn).body == "y" * 200_000


def test_our_keys_are_withheld_and_a_providers_key_is_not(reply, script, monkeypatch):
    withheld = {
        "AMP_API_KEY": "another",
        "AGENT_MAILER_SECRET_KEY": "signing",
        "DISCORD_BOT_TOKEN": "bot",
        "HEADER": f"X-API-Key: {KEY}",
        "BROKER_API_KEY": KEY,
        "DATABASE_PASSWORD": "hunter2-long",
    }
    passed = {"OPENAI_API_KEY": "made-up-provider", "EDITOR": "vi"}
    for name, value in (withheld | passed).items():
        monkeypatch.setenv(name, value)
    toolbox = Toolbox(tools=[], call=dict, env={"AMP_TEAM_TURN": "7"})
    answer = reply(
        None,
        script("print(json.dumps(dict(os.environ)))"),
        turn=replace(TURN, toolbox=toolbox),
        host={"secrets": [KEY, "hunter2-long", "made-up-provider"]},
    )
    env = json.loads(answer.body)
    assert not withheld.keys() & env.keys()
    assert (passed | toolbox.env).items() <= env.items()


def test_a_failure_quotes_a_short_tail_without_secrets(reply, script):
    source = f"print('half'); sys.exit('noise' * 9999 + {KEY!r} + 'x' * 560 + ' the cause')"
    with pytest.raises(RuntimeFailed, match=r"status 1.* the cause$") as failure:
        reply(None, script(source))
    assert len(failure.value.message) < 700
    assert "7a7a" not in failure.value.message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("pass", "empty reply"),
        ("sys.stdout.buffer.write(b'caf\\xe9')", "not UTF-8"),
        ("while True: print('x' * 65536)", "over 16 MiB"),
        ("while True: print('x' * 65536, file=sys.stderr)", "over 16 MiB"),
    ],
)
def test_bad_output_is_never_a_reply(reply, script, source, cause):
    with pytest.raises(RuntimeFailed, match=cause):
        reply(None, script(source))


def test_a_script_without_an_interpreter_is_explained(reply, workdir, stand_in):
    (workdir / "agent").write_text("echo hi")
    (workdir / "agent").chmod(0o755)
    with pytest.raises(RuntimeFailed, match="Cannot start agent"):
        reply(None, "./agent")


def test_a_timeout_stops_the_children_too(reply, script, workdir):
    with pytest.raises(RuntimeFailed, match="no reply in 2 s"):
        reply(None, script(HANGS), timeout_seconds=2)
    assert eventually(lambda: child_is_gone(workdir))


@pytest.mark.parametrize("error", [Interrupted, KeyboardInterrupt])
def test_an_interruption_stops_the_children_too(reply, script, workdir, error):
    stop = threading.Event()
    interrupt = stop.set if error is Interrupted else _thread.interrupt_main
    threading.Thread(target=lambda: eventually((workdir / "pid").exists) and interrupt()).start()
    with pytest.raises(error):
        reply(None, script(HANGS), host={"stop": stop})
    assert eventually(lambda: child_is_gone(workdir))


@pytest.mark.skipif(psutil.WINDOWS, reason="needs process groups")
def test_a_child_left_holding_the_pipes_does_not_hold_up_the_reply(reply, script, workdir):
    assert reply(None, script(SPAWNS.format("") + "print('hi')"), timeout_seconds=30).body == "hi"
    assert eventually(lambda: child_is_gone(workdir))
