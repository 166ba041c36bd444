"""Who gets in, what they see, and who else can act in their name."""

import re
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from amp_cli.broker import limits
from tests.broker.support import Served


def log_in(page, username, password):
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def test_logging_in_and_out(page, broker, alice):
    alice.open(initial_prompt="Plan the launch")
    password = broker.password(alice)
    page.goto(broker.url)
    expect(page.get_by_text("amp broker password")).to_be_visible()
    log_in(page, alice.owner, "not the password")
    expect(page.get_by_text("Wrong username or password")).to_be_visible()

    log_in(page, f"{alice.owner.capitalize()} ", password)  # as a phone's keyboard types it
    page.get_by_role("link", name="Plan the launch").click()
    [cookie] = page.context.cookies()
    page.get_by_role("button", name="Log out").click()

    expect(page.get_by_label("Password")).to_be_visible()
    expect(page.locator("#login .problem")).to_be_empty()
    assert "Plan the launch" not in page.content()
    old_login = {"Authorization": f"Bearer {cookie['value']}"}
    assert broker.http.get("/users/me", headers=old_login).status_code == 401


def test_a_login_that_ends_says_so_and_returns_to_the_same_chat(page, broker, alice, visit):
    token = alice.open(initial_prompt="Plan the launch")
    visit(alice, token)
    password = broker.password(alice)  # which ends the owner's logins
    alice.post(token, "Sent after the end")
    expect(page.get_by_text("Your login has expired")).to_be_visible()
    assert "Plan the launch" not in page.content()
    log_in(page, alice.owner, password)
    expect(page.get_by_text("Sent after the end")).to_be_visible()


def test_a_second_owner_in_another_tab_ends_the_first_login(page, second_tab, broker, alice, bob):
    alice.post(alice.open(initial_prompt="For alice"), "Her transcript")
    bob.open(initial_prompt="For bob")
    passwords = broker.password(alice), broker.password(bob)
    second_tab.goto(broker.url)
    expect(second_tab.get_by_label("Password")).to_be_visible()
    page.goto(broker.url)
    log_in(page, alice.owner, passwords[0])
    page.get_by_role("link", name="For alice").click()
    expect(page.get_by_text("Her transcript")).to_be_visible()
    [cookie] = page.context.cookies()

    log_in(second_tab, bob.owner, passwords[1])
    expect(page.locator("#username")).to_have_text(bob.owner)
    assert "Her transcript" not in page.content()
    first_login = {"Authorization": f"Bearer {cookie['value']}"}
    assert broker.http.get("/users/me", headers=first_login).status_code == 401

    second_tab.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    assert "For bob" not in page.content()


def test_a_tab_leaves_when_the_cookie_changes_unannounced(page, broker, alice, bob, visit):
    visit(alice, alice.open(initial_prompt="For alice"))
    cookie = {"name": "session_token", "value": broker.operator(bob).token, "url": broker.url}
    page.context.add_cookies([cookie])
    expect(page.locator("#username")).to_have_text(bob.owner)
    assert "For alice" not in page.content()


@pytest.mark.parametrize("path", ["/login", "/admin/ui", "/console", "/console/", "/j/"])
def test_a_guessed_address_leads_to_the_console(page, broker, path):
    page.goto(broker.url + path)
    expect(page.get_by_label("Password")).to_be_visible()
    assert broker.http.get(path).status_code == 404  # a program is still told so


def test_too_many_failed_logins_say_how_long_to_wait(page, tmp_path):
    with closing(Served(tmp_path / "own.db", tmp_path / "own.log")) as broker:
        page.goto(broker.url)
        for _ in range(limits.FAILED_LOGINS_PER_MINUTE):
            broker.http.post("/users/login", json={"username": "nobody", "password": "wrong"})
        log_in(page, "nobody", "wrong")
        expect(page.locator("#login .problem")).to_have_text(
            re.compile(r"Too many failed logins. Try again in \d+ s")
        )


def test_owners_see_only_their_own_chats(page, broker, alice, bob, visit):
    private = bob.open(initial_prompt="Only for bob")
    alice.join(bob.open(initial_prompt="For both"))
    bob.close(private)
    visit(alice)
    expect(page.locator(".row b")).to_have_text(["For both"])
    page.goto(f"{broker.url}/#{bob.channel(private)['id']}")
    expect(page.get_by_text("No such chat")).to_be_visible()
    page.get_by_role("link", name="Notices").click()
    expect(page.get_by_text("Nothing yet")).to_be_visible()
    assert "Only for bob" not in page.content()


@pytest.fixture
def other_site(workdir):
    """Another port of the same host, to which even a SameSite=Strict cookie is no obstacle."""
    (workdir / "index.html").write_text("<!doctype html><form method=post></form>")
    handler = partial(SimpleHTTPRequestHandler, directory=workdir)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_another_site_cannot_act_with_the_login(page, broker, alice, visit, other_site):
    token = alice.open(max_turns=1)
    alice.post(token)
    visit(alice)
    channel = f"{broker.url}/admin/channels/{token}"
    for url in (f"{channel}/close", f"{channel}/continue", f"{broker.url}/users/logout"):
        page.goto(other_site)
        with page.expect_navigation() as sent:
            page.locator("form").evaluate(
                "(form, url) => { form.action = url; form.submit() }", url
            )
        assert "session_token=" in sent.value.request.all_headers()["cookie"]
        assert sent.value.status == 403
    assert alice.channel(token)["status"] == "pending_human"
    page.goto(broker.url)
    expect(page.get_by_text("1 chat waiting for you")).to_be_visible()
