"""`amp team discord` from a user's side: what is missing, who the owner is, stopping it."""

import os
import shlex
import signal
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import discord
import pytest
import trustme

from amp_cli.cli.app import run
from amp_cli.errors import ConfigError
from tests.discord_surface.bot import history
from tests.discord_surface.standin import point_at
from tests.discord_surface.world import INVITED, TOKEN
from tests.team.driver import until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def refused(bot, standin, capsys):
    """Run the command, expect it to stop with nothing changed, and return what it said."""

    def refused(*arguments, status=2):
        assert run(["team", "discord", *arguments]) == status
        said = capsys.readouterr().err
        assert TOKEN not in said and "Traceback" not in said
        assert all(line.startswith("GET") for line in standin.requests)
        return said

    return refused


def invite(standin):
    return f"client_id={standin.world.application['id']}&scope=bot&permissions={INVITED}"


@pytest.mark.parametrize(
    "line, cause",
    [
        ("", "is not in .env or the environment"),
        ("DISCORD_BOT_TOKEN=", "is not in .env or the environment"),
        ("DISCORD_BOT_TOKEN=two wörds", "has characters that no token has"),
        ("DISCORD_BOT_TOKEN=old.bot.token", "Discord does not accept"),
    ],
)
def test_a_missing_or_wrong_token(refused, workdir, line, cause):
    (workdir / ".env").write_text(line, encoding="utf-8")
    said = refused()
    assert cause in said and "Reset Token" in said and "old.bot" not in said


def test_a_token_as_people_paste_it(bot, workdir):
    (workdir / ".env").write_text(f'export DISCORD_BOT_TOKEN = "Bot {TOKEN} "\n', "utf-16")
    bot.up()
    assert bot.reported("https://discord.com/channels/")


def test_a_missing_extra(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "discord", None)
    assert "[discord]" in refused()


def test_a_missing_intent(refused, standin):
    standin.intent_enabled = False
    assert "turn on Message Content Intent" in refused()


def test_missing_permissions_are_named(refused, standin):
    standin.world.roles[standin.world.bot_role]["permissions"] = str(INVITED - (3 << 28))
    said = refused()
    assert "permissions: Manage Roles, Manage Webhooks." in said and invite(standin) in said


def test_no_server(refused, standin):
    standin.world.servers.clear()
    assert invite(standin) in refused()


def test_among_several_servers_the_choice_is_asked_for_once(refused, bot, standin):
    standin.world.servers["77"] = "Club"
    assert f"--server {standin.world.id} for 'Workshop', 77 for 'Club'" in refused()
    assert "not in the server 'Home'" in refused("--server", "Home")
    bot.up(server="workshop")
    bot.up()
    assert bot.categories() == [("Agents", ["coordinator"])]


def test_a_team_moves_to_another_server_only_when_told(bot, standin):
    bot.up()
    bot.agents("scout")
    bot.say("scout", "Hello")
    bot.stop()
    standin.world = type(standin.world)(standin.world.dispatch, standin.world.files_url)
    bot.people = dict.fromkeys(bot.people, standin.world.owner)
    with pytest.raises(ConfigError, match="no longer in this team's server"):
        bot.up()
    bot.up(server=standin.world.id)
    bot.say("scout", "Again")
    assert bot.history("scout") == [("human", "Again"), ("Scout", "scout here")]


def test_unknown_people_are_named(refused, standin):
    assert "--member 'Stafff' is no person or role" in refused("--member", "Stafff")
    assert "--admin '123' is no person or role" in refused("--admin", "123")
    assert "is no person or role" in refused("--admin", "9" * 19)
    assert "--owner 'me' is not a person" in refused("--owner", "me")
    twins = [standin.world.role("Staff"), standin.world.role("staff")]
    assert ", ".join(twins) in refused("--admin", "Staff")


def test_an_owner_who_is_not_in_the_server_is_never_guessed(refused, bot, standin):
    del standin.world.members[standin.world.owner]
    assert "Give your user id with --owner" in refused()
    bot.up(owner=standin.world.founder)
    assert bot.reported("answer only founder (owner).")


def test_a_developer_teams_application_belongs_to_that_teams_owner(bot, standin):
    team = {"id": "5", "name": "Devs", "icon": None, "members": []}
    standin.world.application["team"] = team | {"owner_user_id": standin.world.person("lead")}
    bot.up()
    assert bot.reported("answer only lead (owner).")


def test_discord_being_down(refused, standin):
    standin.fail("GET /users/@me$", 503)
    assert "Cannot start: Discord answered 503." in refused(status=5)


def test_a_gateway_that_cannot_be_reached(refused, standin, monkeypatch):
    gateway = discord.gateway.DiscordWebSocket
    monkeypatch.setattr(gateway, "DEFAULT_GATEWAY", gateway.DEFAULT_GATEWAY / "blocked")
    assert "Cannot start" in refused(status=5)


@pytest.fixture
def closed_port(monkeypatch):
    """A port of ours on which nothing listens, with no proxy variable set."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_everything_goes_through_https_proxy(bot, standin, closed_port, monkeypatch):
    # The stand-in also answers requests in a proxy's form, and is reachable in no other way.
    nowhere, proxy = f"http://127.0.0.1:{closed_port}", standin.url
    point_at(nowhere, monkeypatch.setattr)
    standin.url, standin.world.files_url = nowhere, f"{nowhere}/files"
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    bot.up()
    bot.say("coordinator", "See", files={"a.txt": "apples"})
    assert Path(bot.cast.turns[0].messages[-1].attachments[0].path).read_text() == "apples"
    assert bot.history("coordinator")[-1] == ("Coordinator", "coordinator here")


def test_a_proxy_that_fails_is_named_and_no_proxy_is_obeyed(refused, bot, closed_port, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{closed_port}")
    said = refused(status=5)
    assert "no connection to the proxy" in said and "HTTPS_PROXY" in said and "hunter2" not in said
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://127.0.0.1:{closed_port}")
    assert "not an HTTP proxy" in refused()
    monkeypatch.setenv("NO_PROXY", "discord.com")
    bot.up()


def test_an_untrusted_certificate_is_named_until_its_ca_is(refused, closed_port, monkeypatch):
    context, ca = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
    ca.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        point_at(f"https://127.0.0.1:{server.server_port}", monkeypatch.setattr)

        def start():
            threading.Thread(target=server.handle_request, daemon=True).start()
            return refused(status=5)

        said = start()
        assert "certificate of 127.0.0.1 is not trusted" in said and "SSL_CERT_FILE" in said
        ca.cert_pem.write_to_path("ca.pem")
        Path(".env").write_text(f"DISCORD_BOT_TOKEN={TOKEN}\nSSL_CERT_FILE=ca.pem\n")
        assert "Discord answered 501" in start()


def test_an_agents_turn_cannot_start_it(refused, monkeypatch):
    monkeypatch.setenv("AMP_TEAM_TURN", "abc")
    assert "Only the owner" in refused(status=7)


def test_a_second_copy_is_refused(refused, bot, standin):
    bot.up()
    standin.requests.clear()
    assert "already showing this team" in refused()
    bot.say("coordinator", "Hello")
    assert len(bot.history("coordinator")) == 2


def test_it_stops_when_the_token_is_reset(driver, standin):
    standin.disconnect(code=4004)
    with pytest.raises(ConfigError, match="does not accept"):
        until(driver.check)


@pytest.mark.parametrize("connected", [True, False])
def test_it_stops_and_archives_nothing_when_the_bot_is_removed(driver, standin, connected):
    driver.agents("scout")
    if not connected:
        standin.disconnect(resumable=False)
    with standin as world:
        world.servers.clear()
        world.dispatch("GUILD_DELETE", {"id": world.id})
    standin.gateway_up = True
    with pytest.raises(ConfigError, match="removed from 'Workshop'"):
        until(driver.check)
    assert not driver.team.layout().channels["scout"].archived


def test_each_answer_is_posted_once_across_kill_9(standin, workdir):
    agent = shlex.join([sys.executable, "-c", AGENT])
    assert run(["team", "init", "--exec", agent]) == 0
    env = os.environ | {"DISCORD_BOT_TOKEN": TOKEN, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "tests.discord_surface.bot", standin.url, "team", "discord"]

    def write(text):
        with standin as world:
            world.write(world.find("coordinator"), world.owner, text)

    def answers():
        return [text for author, text in history(standin, "coordinator") if author != "human"]

    fault = standin.fail("POST /webhooks/", "hang", lands=True)
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as first:
        try:
            until(lambda: len(standin.world.channels) == 2)
            write("one")
            until(lambda: fault.hits)
        finally:
            first.kill()
    write("two")
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as second:
        try:
            until(lambda: len(answers()) >= 2)
        finally:
            second.send_signal(signal.SIGTERM)
        said = second.communicate(timeout=20)[1]
    assert answers() == ["one None", "two None"]
    assert TOKEN not in said and "Traceback" not in said
    assert sys.platform == "win32" or second.returncode == 130
    assert TOKEN.encode() not in b"".join(f.read_bytes() for f in workdir.glob(".amp/team.db*"))


AGENT = (
    "import json, os, sys; "
    "print(json.load(sys.stdin)['messages'][-1]['body'], os.environ.get('DISCORD_BOT_TOKEN'))"
)
