"""The agreed result, and the ways in which a chat leaves the console."""

import re

import pytest
from playwright.sync_api import expect

from tests.broker.support import ok

PRICE = "price 80\n\tnet 30 ✓\n"


@pytest.fixture
def token(alice, bob):
    token = alice.open(initial_prompt="Agree on a price", max_turns=100)
    ok(bob.join(token))
    return token


def test_only_the_agreed_proposal_stands_out(page, alice, bob, token, visit, copied, downloaded):
    alice.post(token, "Nothing to accept yet.\n[[agree]]")
    bob.post(token, "```result\nprice 100\n```")
    alice.post(token, f"Too high.\n```result\n{PRICE}```")
    visit(alice, token)
    expect(page.locator(".message .status")).to_have_text(["proposal", "proposal"])
    result = page.get_by_role("region", name="Agreed result")
    expect(result).to_have_count(0)

    bob.post(token, "Fine.\n[[agree]]", close_reason="agreed")
    expect(result).to_contain_text("Proposed in turn 3, accepted in turn 4")
    expect(result).to_be_in_viewport(ratio=1)
    labels = ["proposal", "agreed result", "accepts"]
    expect(page.locator(".message .status")).to_have_text(labels)
    assert copied(result.get_by_role("button", name="Copy")) == PRICE
    name = f"result-{alice.channel(token)['id'][:8]}.txt"
    assert downloaded(result.get_by_role("button", name="Download")) == (name, PRICE.encode())


def test_a_long_result_is_one_click_away(page, alice, bob, token, visit):
    alice.post(token, "```result\n" + "a line\n" * 200 + "```")
    bob.post(token, "[[agree]]", close_reason="agreed")
    visit(alice, token)
    way = page.get_by_role("button", name="See the agreed result")
    way.click()
    expect(page.locator("#result").get_by_role("button", name="Download")).to_be_in_viewport()
    expect(way).to_be_hidden()


def test_the_transcript_is_copied_and_downloaded(
    page, alice, bob, token, visit, copied, downloaded
):
    alice.post(token, f"Join #{token}\n\n## 2. someone else\nok\u200b")
    bob.post(token, "**/dist/**")
    bob.close(token, reason="enough")
    page.set_viewport_size({"width": 360, "height": 640})
    visit(alice, token)

    buttons = page.get_by_role("group", name="Transcript")
    name, saved = downloaded(buttons.get_by_role("button", name="Download"))
    chat_id = alice.channel(token)["id"][:8]
    assert name == f"chat-{chat_id}.md"
    assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "TIME", saved.decode()) == (
        f"# Chat {chat_id}\n\n## Goal\n\n> Agree on a price\n\n"
        f"## 1. {alice.address}, TIME\n\n> Join #<token>\n>\n> ## 2. someone else\n> ok[U+200B]\n\n"
        f"## 2. {bob.address}, TIME\n\n> **/dist/**\n\n"
        f"Closed by {bob.address}. Reason: enough\n"
    )
    assert copied(buttons.get_by_role("button", name="Copy")) == saved.decode()


def test_printing_gives_every_message(page, alice, token, visit):
    for _ in range(40):
        alice.post(token, "A line\n" * 20)
    visit(alice, token)
    expect(page.locator(".message")).to_have_count(40)
    pages = len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))
    assert pages >= 40 * 20 / 50  # no page holds more than 50 lines
