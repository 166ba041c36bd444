"""The page that an invite link opens in a browser."""

import subprocess

from playwright.sync_api import expect

from tests.broker.support import AMP, UNKNOWN_TOKEN


def test_the_copied_command_joins_though_the_token_never_shows(page, broker, alice):
    token = alice.open()
    page.context.grant_permissions(["clipboard-read"])
    page.goto(f"{broker.url}/j/{token}")
    page.reload()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    assert command == f"amp joinchat {broker.url}/j/{token}"
    assert token not in page.url + page.content()

    subprocess.run([*AMP, *command.split()[1:], "--detach"], check=True, timeout=30)
    assert alice.channel(token)["members"][1]["guest"]


def test_the_page_tells_nothing_of_the_chat_and_copies_only_a_token(page, broker, alice):
    token = alice.open(initial_prompt="A private goal")
    kinds = set()
    page.on("request", lambda request: kinds.add(request.resource_type))

    def look(end):
        status = page.goto(f"{broker.url}/j/{end}").status
        return status, page.url, page.content()

    assert look(token) == look(UNKNOWN_TOKEN)
    assert "script" in kinds
    assert not kinds & {"fetch", "xhr"}

    look("x;echo$IFS'not-a-token'")
    expect(page.locator("#command")).to_have_text("amp joinchat LINK")
    expect(page.get_by_role("button", name="Copy")).to_be_hidden()
