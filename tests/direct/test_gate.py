"""What a guest can reach, and when iroh is used at all. Nothing here opens a socket."""

import subprocess
import sys
from contextlib import closing

import httpx
import pytest

import amp_cli
from amp_cli.broker.routes import ROUTES
from amp_cli.chat.seats import builtin_broker
from amp_cli.client import iroh_binding
from amp_cli.client.iroh_binding import relay_choice
from amp_cli.direct.chats import make_direct
from amp_cli.direct.gate import Gate
from amp_cli.errors import ConfigError
from amp_cli.listen import contacts
from amp_cli.protocol.urls import is_same_broker
from tests.broker.support import Agent, ok
from tests.cli.conftest import amp  # noqa: F401


@pytest.fixture
def gate():
    with closing(builtin_broker()) as broker:
        yield broker, httpx.Client(transport=Gate(broker), base_url=broker.url)


def seated(broker, http, chat, key):
    make_direct(broker.services.db, chat.token)
    seat = ok(http.post(f"/channels/{chat.token}/guests", json={"name": "x", "api_key": key}))
    return Agent(http, seat["agent_id"], seat["address"], key)


def test_a_guest_has_its_own_seat_and_nothing_else(gate):
    broker, http = gate
    with amp_cli.start("Ours") as ours, amp_cli.start("Theirs") as theirs:
        guest = seated(broker, http, ours, "a" * 40)
        seated(broker, http, theirs, "b" * 40)
    with amp_cli.start("Local") as local:
        pass
    assert guest.channel(ours.token)["initial_prompt"] == "Ours"
    assert guest.poll(theirs.token).status_code == 403
    newcomer = {"name": "x", "api_key": "c" * 40}
    assert http.post(f"/channels/{local.token}/guests", json=newcomer).status_code == 404
    as_host = Agent(http, ours.seat.agent_id, "", ours.seat.key)
    assert as_host.poll(ours.token).status_code == 401  # even with the host's own key

    session = {"Authorization": f"Bearer {broker.operator_session()}"}
    answered = set()
    for route in ROUTES:
        path = route.path.pattern.replace("([^/]+)", ours.token).replace("(read|unread)", "read")
        answer = guest.call(route.method, path, headers=session)
        if answer.json().get("code") != "no_such_route":
            answered.add(route.name)
    assert answered == {
        *("poll", "post", "channel", "guest", "close", "asking", "leave"),
        *("upload", "download", "call"),
    }


def test_only_a_direct_contact_gets_in_over_iroh(gate, workdir):
    call = {"secret": contacts.invite(workdir, "ada").secret, "api_key": "a" * 40}
    assert gate[1].post("/calls", json=call).status_code == 401


def test_other_chats_never_load_iroh():
    script = (
        "import sys, amp_cli; amp_cli.join(amp_cli.start('Goal').token)\n"
        "with amp_cli.Listener(print): assert 'iroh' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_token_for_this_machine_says_so(amp):  # noqa: F811
    said = amp("startchat", "--detach", "Goal").err
    assert "this machine only" in said
    assert "--direct" in said


def test_without_iroh_amp_says_what_is_missing(amp, monkeypatch):  # noqa: F811
    monkeypatch.setattr(iroh_binding, "find_spec", lambda name: None)
    monkeypatch.setenv("AMP_DIRECT_RELAY", "off")
    for command in (["startchat", "--direct", "Goal"], ["joinchat", f"amp://abc/j/{'a' * 22}"]):
        ran = amp(*command, "--detach")
        assert (ran.status, "amp-chat[direct]" in ran.err) == (2, True)


def test_a_folder_can_turn_relays_off_and_no_more(monkeypatch):
    with pytest.raises(ConfigError, match="only `off` counts"):
        relay_choice({"AMP_DIRECT_RELAY": "https://relay.example"})
    assert relay_choice({"AMP_DIRECT_RELAY": " OFF "}) == "off"
    monkeypatch.setenv("AMP_DIRECT_RELAY", "off")
    assert relay_choice({"AMP_DIRECT_RELAY": "https://relay.example"}) == "off"


def test_a_host_is_known_by_its_key():
    iroh = pytest.importorskip("iroh")

    def url(key, *addresses):
        address = iroh.EndpointAddr(
            iroh.SecretKey.from_bytes(key * 32).public(), None, [*addresses]
        )
        return f"amp://{iroh.EndpointTicket.from_addr(address)}"

    assert is_same_broker(url(b"a", "10.0.0.1:1"), url(b"a", "10.0.0.2:2", "10.0.0.3:3"))
    assert not is_same_broker(url(b"a", "10.0.0.1:1"), url(b"b", "10.0.0.1:1"))
    assert iroh_binding.copy_in_bulk()
