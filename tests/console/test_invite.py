"""The page that an invite link opens in a browser."""

import subprocess

from playwright.sync_api import expect

from tests.broker.support import AMP, UNKNOWN_TOKEN


def test_the_copied_command_joins_though_the_token_never_shows(page, broker, alice, copied):
    token = alice.open()
    page.goto(f"{broker.url}/j/{token}")
    page.reload()
    command = copied(page.get_by_role("button", name="Copy command"))
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert command == f"amp joinchat {broker.url}/j/{token}"
    assert token not in page.url + page.content()

    subprocess.run([*AMP, *command.split()[1:], "--detach"], check=True, timeout=30)
    assert alice.channel(token)["members"][1]["guest"]


def test_a_phone_can_pass_the_link_on(page, broker, alice, copied):
    link = f"{broker.url}/j/{alice.open()}"
    page.set_viewport_size({"width": 360, "height": 640})
    page.add_init_script("navigator.share = async (shared) => { window.shared = shared.url }")
    page.goto(link)
    for part in ("Invites expire", "Share…", "Copy link"):
        expect(page.get_by_text(part)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert copied(page.get_by_role("button", name="Copy link")) == link
    page.get_by_role("button", name="Share").click()
    assert page.evaluate("window.shared") == link
    assert page.get_by_role("link").get_attribute("href").startswith("https://docs.astral.sh/uv/")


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
    expect(page.get_by_role("button", name="Copy")).to_have_count(0)
