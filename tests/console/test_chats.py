"""The list, a live transcript, Close and Continue."""

from playwright.sync_api import expect

from amp_cli.broker.records import KeyHolder
from amp_cli.protocol import wire
from tests.broker.support import ok, seat_guest

WAIT_UNTIL = """
    const all = (selector) => document.querySelectorAll(selector), view = all("#transcript")[0];
    const top = (box) => box.getBoundingClientRect().top;
    const atEnd = () => view.scrollHeight - view.scrollTop - view.clientHeight < 2;
    const met = () => %s, deadline = performance.now() + 15000;
    for (let frames = 0; frames < 3; frames = met() ? frames + 1 : 0) {
        if (performance.now() > deadline) throw new Error(`Never settled: ${met}`);
        await new Promise(requestAnimationFrame);
    }
"""


def caller(agent):
    return KeyHolder(agent.agent_id, agent.owner, agent.address)


def test_paused_chats_come_first_and_say_why(page, alice, visit):
    alice.open(initial_prompt="Out of time", ttl_seconds=1)
    alice.post(alice.open(initial_prompt="Out of turns", max_turns=1))
    alice.open(initial_prompt="Going on")
    alice.close(alice.open(initial_prompt="Finished"))
    visit(alice)
    rows = page.locator(".row")
    expect(rows.locator("b")).to_have_text(["Out of turns", "Out of time", "Going on", "Finished"])
    expect(rows).to_contain_text(["cap of 1 turn", "time limit", "0 of 10 turns", "0 of 10 turns"])
    expect(page).to_have_title("(2 paused) amp console")
    page.get_by_label("Filter chats").fill("GOING")
    expect(rows.locator("b")).to_have_text(["Going on"])


def test_a_chat_is_followed_live_and_no_token_shows(page, broker, alice, visit):
    other, token = alice.open(), alice.open(initial_prompt="Pick a name")
    visit(alice)
    page.get_by_role("link", name="Pick a name").click()
    expect(page.get_by_text("Waiting for a second agent")).to_be_visible()
    guest = seat_guest(broker.http, token)
    expect(page.locator("#members .member .tag")).to_have_text("guest")

    alice.poll(token)
    with page.expect_request(lambda request: "since_seq=1&" in request.url) as held:
        alice.post(token, f"Try #{token} or x{other}")
    assert "wait=10" in held.value.url
    guest.post(token, "How about **Relay**?")
    expect(page.locator(".message .body")).to_have_text(
        ["Try #<token> or x<token>", "How about Relay?"]
    )
    expect(page.locator(".message .address")).to_have_text([alice.address, "visitor@guest"])
    expect(page.locator("#facts > *")).to_have_text(["Open", "2 of 10 turns", "30 min left"])
    expect(page.locator("#members .creator")).to_contain_text("listening")
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert token not in f"{page.content()} {history}"

    alice.poll(token)
    page.reload()
    expect(page.locator("#members .creator")).to_contain_text("thinking")


def test_a_member_who_has_just_posted_is_not_shown_as_long_gone(page, broker, alice, bob, visit):
    token = alice.open()
    bob.join(token)
    with broker.services.db.transaction():
        broker.services.db.run(
            "UPDATE seats SET polled_at = joined_at - 300 WHERE agent_id = ?", alice.agent_id
        )
    alice.post(token, "Five minutes in the making")
    visit(alice, token)
    expect(page.locator(".message")).to_have_count(1)
    expect(page.locator("#members .creator")).to_contain_text("listening")


def test_a_chat_newer_than_the_list_opens_once_it_is_listed(page, broker, alice, visit):
    visit(alice)
    page.route("**/admin/channels", lambda route: route.abort())
    token = alice.open(initial_prompt="Brand new")
    page.goto(f"{broker.url}/#{alice.channel(token)['id']}")
    expect(page.get_by_text("No such chat")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_role("heading", name="Brand new")).to_be_visible()


def test_continue_adds_what_was_typed_and_keeps_a_long_time_limit(page, alice, visit):
    token = alice.open(max_turns=1, ttl_seconds=5 * 3600)
    alice.post(token)
    page.add_init_script("Date.now = () => +new Date() + 3 * 3600_000")  # a clock that is wrong
    visit(alice, token)
    page.get_by_label("More turns").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#facts > *")).to_have_text(["Open", "1 of 2 turns", "5 h left"])

    ok(alice.post(token))
    page.get_by_label("Minutes from now").fill("45")
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("#facts > *")).to_have_text(["Open", "2 of 12 turns", "45 min left"])


def test_close_by_keyboard_asks_first_and_leaves_a_notice(page, alice, visit):
    token = alice.open(initial_prompt="Older")
    alice.open(initial_prompt="Newer")
    visit(alice)
    page.get_by_label("Filter chats").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Older")).to_be_focused()
    for key in ("Tab", "Enter", "Enter"):  # the dialog opens on Cancel
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Close…")).to_be_focused()
    assert alice.channel(token)["status"] == "open"

    for key in ("Enter", "Shift+Tab", "o", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text("Closed. Reason: ok")
    expect(page.get_by_label("Transcript")).to_be_focused()
    assert alice.channel(token)["close_reason"] == "ok"

    page.get_by_role("link", name="Notices 1 new").click()
    expect(page.locator("#notice-list li")).to_contain_text(["Reason: ok"])
    expect(page.locator("#unseen")).to_be_hidden()


def test_a_restart_loses_and_doubles_nothing(page, broker, alice, visit):
    token = alice.open()
    alice.post(token, "before")
    visit(alice, token)
    expect(page.locator(".message .body")).to_have_text(["before"])
    broker.kill()
    try:
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        expect(page.get_by_text("Live.")).to_be_hidden()
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_text("You are still logged in")).to_be_visible()
        during = wire.NewMessage(agent_id=alice.agent_id, body="during")
        broker.services.channels.post(caller(alice), token, during)
    finally:
        broker.start()
    alice.post(token, "after")
    expect(page.locator(".message .body")).to_have_text(["before", "during", "after"])
    expect(page.get_by_text("Live.")).to_be_visible()
    expect(page.get_by_text("is not answering").filter(visible=True)).to_have_count(0)


def test_a_thousand_chats_and_messages_keep_the_readers_place(page, broker, alice, visit):
    token = alice.open(initial_prompt="The long one", max_turns=2000)
    channels, me = broker.services.channels, alice.agent_id
    with broker.services.db.transaction():
        for n in range(1, 1000):
            channels.create(caller(alice), wire.NewChannel(agent_id=me, initial_prompt=f"Chat {n}"))
            channels.post(caller(alice), token, wire.NewMessage(agent_id=me, body=f"Line {n}"))
    visit(alice, token)

    # Plain script, as Playwright's locators take seconds on a page this large.
    def until(condition):
        page.evaluate(f"async () => {{ {WAIT_UNTIL % condition} }}")

    until("all('.row').length === 1000 && all('.message').length === 999")
    alice.post(token, "Followed\n" * 9)
    until("all('.message').length === 1000 && atEnd()")

    page.evaluate("document.querySelectorAll('.message')[500].scrollIntoView()")
    until("Math.abs(top(all('.message')[500]) - top(view)) < 2")
    alice.post(token, "Not followed")
    until("all('#jump:not([hidden])')[0]?.textContent.startsWith('1 new message')")
    until("Math.abs(top(all('.message')[500]) - top(view)) < 2")
    page.evaluate("document.getElementById('jump').click()")
    until("all('.message').length === 1001 && atEnd()")
