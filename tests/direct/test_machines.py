"""Direct chats between machines with separate homes, over real iroh with no relay."""

import json
import random
import shlex
import sys
from pathlib import Path

import pytest

from tests.direct.network import Network, finished, what_is_missing
from tests.listen.conftest import until

pytestmark = pytest.mark.skipif(bool(what_is_missing()), reason=str(what_is_missing()))

MOVED_CLOCK = """
import datetime, pathlib
from amp_cli.clock import Clock
real, days = Clock.now, pathlib.Path(__file__).with_name("days")
Clock.now = lambda self: real(self) + datetime.timedelta(days=int(days.read_text() or 0))
"""
PRYING = """
import sys, httpx
from amp_cli.client.direct import DirectTransport
url, _, token = sys.argv[1].partition("/j/")
http = httpx.Client(transport=DirectTransport(url, {}), base_url="http://direct.invalid")
for path in (f"/channels/{sys.argv[2]}/guests", "/users/login", f"/channels/{token}/guests"):
    print(http.post(path, json={"name": "x", "api_key": "k" * 40}).status_code)
print(http.post("/calls", content=bytes(20_000_000)).status_code)
"""


def agent(*arguments):
    return "--exec", shlex.join(
        [sys.executable, str(Path(__file__).with_name("agent.py")), *arguments]
    )


@pytest.fixture
def net(tmp_path):
    with Network(tmp_path) as network:
        yield network


@pytest.mark.parametrize("way", ["lan", "nat", "lossy"])
def test_a_file_is_agreed_with_one_command_each(net, way):
    net.nat() if way == "nat" else net.lan()
    if way == "lossy":
        net.lose(10)
    data = random.Random(1).randbytes(60_000)
    (net.host.work / "draft.bin").write_bytes(data)
    host = net.host.start("startchat", "--direct", "Agree", "--result", "out", *agent("draft.bin"))
    link = host.stdout.readline().strip()
    assert link.startswith("amp://"), host.stderr.read()
    net.guest.amp("joinchat", link, "--result", "out", *agent())
    finished(host)
    assert (net.host.work / "out").read_bytes() == (net.guest.work / "out").read_bytes() == data
    until(lambda: not net.host.host_pid())


def test_a_guest_waits_through_a_killed_host(net):
    net.lan()
    started = json.loads(net.host.amp("startchat", "--direct", "--detach", "--json", "Goal"))
    guest = net.guest.start("joinchat", started["hand_off"], "--json", *agent())
    net.host.amp("send", "one")
    assert "ONE" in net.host.amp("wait")
    killed = net.host.host_pid()
    net.host.kill_host()
    assert "Reconnecting" in next(line for line in guest.stderr if "host does not" in line)
    assert "TWO" in net.host.amp("send", "two", "--wait")
    shown = json.loads(net.host.amp("status", "--json"))
    assert shown["host"]["pid"] == net.host.host_pid() != killed
    net.host.amp("close")
    events = map(json.loads, finished(guest).splitlines())
    assert [one["body"] for one in events if "body" in one] == ["one", "ONE", "two", "TWO"]


def test_a_guest_sends_a_large_file_over_a_lossy_link(net):
    net.lan()
    net.lose(5)
    data = random.Random(2).randbytes(5_000_000)
    (net.guest.work / "core.bin").write_bytes(data)
    net.guest.amp("joinchat", "--detach", net.host.amp("startchat", "--direct", "--detach", "Goal"))
    net.host.amp("send", "Send the dump.")
    net.guest.amp("send", "--attach", "core.bin")
    (file,) = json.loads(net.host.amp("wait", "--json"))["attachments"]
    assert Path(file["path"]).read_bytes() == data


def test_the_host_stays_until_the_guest_has_the_last_message(net):
    net.lan()
    net.guest.amp("joinchat", "--detach", net.host.amp("startchat", "--direct", "--detach", "Goal"))
    net.host.amp("send", "--done", "The last word.")
    with pytest.raises(AssertionError):
        until(lambda: not net.host.host_pid(), seconds=6)
    assert "The last word." in net.guest.amp("wait")
    until(lambda: not net.host.host_pid())


def test_a_link_reaches_one_chat(net):
    net.lan()
    private = net.host.amp("startchat", "--detach", "Private").strip("#\n")
    link = net.host.amp("startchat", "--direct", "--detach", "Goal").strip()
    answers = finished(net.guest.spawn(sys.executable, "-c", PRYING, link, private))
    assert answers.split() == ["404", "404", "200", "413"]
    assert "damaged" in net.guest.amp("joinchat", "--detach", link[:40] + link[50:], status=2)


def test_a_script_asks_a_listener_the_next_day(net, tmp_path):
    net.nat()
    (tmp_path / "sitecustomize.py").write_text(MOVED_CLOCK)
    (tmp_path / "days").write_text("0")
    for machine in (net.host, net.guest):
        machine.env["PYTHONPATH"] = str(tmp_path)
    net.guest.env["AMP_CONTACT_DESK"] = net.host.amp("contacts", "invite", "ci", "--direct")
    until(lambda: not net.host.host_pid())  # so the link must outlast the host that made it
    listener = net.host.start("listen", "--direct", "--json", *agent())
    assert json.loads(listener.stdout.readline())["direct"]
    (tmp_path / "days").write_text("1")
    assert net.guest.amp("ask", "--to", "desk", "good morning") == "GOOD MORNING\n"
    killed = net.host.host_pid()
    net.host.kill_host()
    until(lambda: net.host.host_pid() not in (None, killed))
    assert net.guest.amp("ask", "--to", "desk", "again") == "AGAIN\n"
    net.host.amp("contacts", "remove", "ci")
    assert "removed by its owner" in net.guest.amp("ask", "--to", "desk", "and now?", status=5)
    listener.terminate()
    finished(listener)
    until(lambda: not net.host.host_pid())
