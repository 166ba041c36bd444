import stat

import httpx
import pytest

from amp_cli.account import logins
from amp_cli.client.stock import UNREADABLE
from amp_cli.home import data_folder
from amp_cli.testing import LostResponse, Status

PASSWORD = " correct horse "


class Chat:
    """A channel driven by plain HTTP, which the operator's workdir has not saved."""

    def __init__(self, broker, agent, prompt, turns):
        headers = {"X-API-Key": agent.api_key}
        self._http = httpx.Client(base_url=broker.url, transport=broker.transport, headers=headers)
        self._me = {"agent_id": agent.agent_id}
        made = self._http.post("/channels", json={**self._me, "initial_prompt": prompt}).json()
        self.id, self.token = made["id"][:8], made["join_token"]
        for turn in range(turns):
            self.act("messages", body=f"Turn {turn + 1}")

    def act(self, route, **fields):
        path = f"/channels/{self.token}/{route}"
        self._http.post(path, json={**self._me, **fields}).raise_for_status()

    def state(self):
        return self._http.get(f"/channels/{self.token}", params=self._me).json()


@pytest.fixture
def agent(broker, workdir):
    return broker.workdir(workdir, "scout", "maria")


@pytest.fixture
def password(broker, agent):
    broker.set_password("maria", PASSWORD)


@pytest.fixture
def chat(broker, agent):
    session = broker.operator_session("maria")  # checking a password is slow on purpose
    logins._save(logins.Login(broker_url=broker.url, username="maria", token=session))
    return lambda prompt="Plan it", turns=0: Chat(broker, agent, prompt, turns)


def test_an_agents_key_is_not_a_login(amp, agent, broker):
    done = amp("continue")
    assert done.status == 5 and f"amp login --broker {broker.url}" in done.err
    assert not broker.requests


def test_a_wrong_password_saves_nothing(amp, password):
    done = amp("login", "-u", "maria", stdin="wrong horse")
    assert done.status == 5 and "username and password" in done.err
    assert not data_folder().exists()


def test_a_login_is_private_and_for_one_broker(amp, password):
    assert amp("login", "-u", "maria", stdin=PASSWORD + "\r\n").status == 0
    (file,) = (data_folder() / "logins").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert PASSWORD.strip() not in file.read_text()
    assert amp("watch").status == 0
    assert amp("watch", "--broker", "https://other.example").status == 5


def test_logging_out_forgets_the_login(amp, chat):
    assert "Logged out" in amp("login", "--logout").out
    assert amp("watch").status == 5


def test_an_expired_or_damaged_login_says_to_log_in_again(amp, chat, broker):
    broker.clock.advance(365 * 86400)
    done = amp("watch", "--json")
    assert done.events[0]["code"] == "not_logged_in" and "expired" in done.err
    next((data_folder() / "logins").iterdir()).write_text("{")
    assert "amp login" in amp("watch").err


def test_a_password_does_not_cross_plain_http_unasked(amp, password, broker):
    login = ("login", "--broker", "http://chat.example", "-u", "maria")
    assert amp(*login, stdin=PASSWORD).status == 2 and not broker.requests
    assert amp(*login, "--allow-http", stdin=PASSWORD).status == 0
    assert amp("watch", "--broker", "http://chat.example").status == 0


def test_the_list_has_paused_chats_first_and_no_tokens(amp, chat):
    paused, closed, live = chat(turns=10), chat(), chat("\x1b[2J\nforged row")
    closed.act("close", reason=f"see {closed.token}")
    table, as_json = amp("watch"), amp("watch", "--json")
    assert [row.split()[:2] for row in table.out.splitlines()[1:]] == [
        [paused.id, "paused"],
        [live.id, "open"],
        [closed.id, "closed"],
    ]
    assert [event["chat"] for event in as_json.events] == [paused.id, live.id, closed.id]
    assert "\x1b" not in table.out
    assert not any(one.token in table.out + as_json.out for one in (paused, closed, live))


def test_the_only_live_chat_is_followed_until_it_closes(amp, chat, broker):
    live = chat(turns=1)
    broker.clock.call_later(12, lambda: live.act("messages", body=f"Join {live.token}"))
    broker.clock.call_later(30, lambda: live.act("close", reason="agreed"))
    done = amp("watch", "--json")
    assert [event["event"] for event in done.events] == ["channel", "message", "message", "closed"]
    assert (done.status, done.events[-1]["reason"]) == (0, "agreed")
    assert live.token not in done.out


@pytest.mark.parametrize("broker", ["bundled"], indirect=True)
def test_the_bundled_broker_tells_at_once(amp, chat, broker):
    live, began = chat(), broker.clock.now()
    broker.clock.call_later(1, lambda: live.act("close"))
    assert amp("watch").status == 0
    assert (broker.clock.now() - began).total_seconds() == 1


def test_a_quiet_chat_costs_one_request_every_five_seconds(amp, chat, broker):
    live = chat()
    broker.clock.call_later(59, lambda: live.act("close"))
    amp("watch", live.id)
    assert 12 <= sum(request.route == "admin_poll" for request in broker.requests) <= 14


def test_a_pause_ends_a_piped_watch_after_the_last_message(amp, chat):
    done = amp("watch", chat(turns=10).id)
    assert done.status == 3
    assert done.out.endswith("| Turn 10\n") and "Close or Continue" in done.err


def test_a_passing_fault_loses_no_message(amp, chat, broker):
    paused = chat(turns=10)
    broker.inject(Status(500), on="admin_poll")
    events = amp("watch", paused.id, "--json").events[1:-1]
    assert [event["body"] for event in events] == [f"Turn {turn}" for turn in range(1, 11)]


@pytest.mark.parametrize("broker", ["stock"], indirect=True)
def test_a_message_that_breaks_the_stock_broker_is_stepped_over(amp, chat, broker, monkeypatch):
    paused, handle = chat(turns=10), broker.transport.handle_request

    def failing_on_the_second(request):
        covers_it = request.url.params.get("since_seq") in ("0", "1")
        return httpx.Response(500) if covers_it else handle(request)

    monkeypatch.setattr(broker.transport, "handle_request", failing_on_the_second)
    events = amp("watch", paused.id, "--json").events[1:4]
    assert [event["body"] for event in events] == [UNREADABLE, UNREADABLE, "Turn 3"]


def test_stay_watches_through_a_pause(amp, chat, broker):
    paused = chat(turns=10)
    broker.clock.call_later(20, lambda: paused.act("close"))
    done = amp("watch", "--stay", "--json")
    assert [event["event"] for event in done.events[-2:]] == ["paused", "closed"]


def test_continue_takes_the_only_paused_chat(amp, chat):
    chat()
    paused = chat(turns=10)
    (event,) = amp("continue", "--turns", "3", "--minutes", "90", "--json").events
    assert (event["chat"], event["max_turns"], event["seconds_left"]) == (paused.id, 13, 5400)
    assert paused.state()["status"] == "open"


def test_continue_never_guesses(amp, chat):
    one, two = chat(turns=10), chat(turns=10)
    done = amp("continue")
    assert done.status == 2 and one.id in done.err and two.id in done.err
    assert amp("continue", "--chat", f"{two.id.upper()}j").status == 0
    assert (one.state()["status"], two.state()["status"]) == ("pending_human", "open")


def test_continue_works_after_a_time_limit_that_nobody_noticed(amp, chat, broker):
    expired = chat()
    broker.clock.advance(3600)
    assert amp("continue", expired.id).status == 0
    assert expired.state()["status"] == "open"


def test_a_lost_answer_does_not_continue_twice(amp, chat, broker):
    paused = chat(turns=10)
    broker.inject(LostResponse(), on="admin_continue")
    assert amp("continue").status == 0
    assert paused.state()["max_turns"] == 20


def test_only_a_paused_chat_can_be_continued(amp, chat):
    live = chat()
    assert amp("continue", live.id).status == 7
    live.act("close")
    assert amp("continue", live.id).status == 5
    done = amp("continue", live.token)
    assert done.status == 2 and live.token not in done.err


def test_close_reaches_a_channel_that_is_not_saved_here(amp, chat, agent):
    live = chat()
    assert amp("close", "--chat", live.id, "--reason", agent.api_key).status == 7
    assert amp("close", "--chat", live.id, "--reason", "enough").status == 0
    assert live.state()["close_reason"] == "enough"


def test_the_built_in_broker_needs_no_login(amp, workdir):
    (started,) = amp("startchat", "--detach", "--max-turns", "1", "Hello", "--json").events
    amp("send", "Only turn")
    assert amp("login").status == 2
    assert "| Only turn" in amp("watch").out
    # A saved chat stays on its own broker when the folder gains an identity.
    (workdir / ".env").write_text("AMP_BROKER_URL=https://chat.example")
    assert amp("continue", "--chat", started["chat"]).status == 0


def test_a_partial_identity_never_means_the_built_in_broker(amp, workdir):
    (workdir / "AGENT.md").write_text("Agent ID: 11111111-2222-4333-8444-555555555555")
    done = amp("watch")
    assert done.status == 2 and "no broker URL" in done.err
