import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amp_cli.chat.wording import hand_off
from amp_cli.errors import UsageError
from amp_cli.protocol.invite import MAX_PASTE_CHARS, Invite, holds_token, parse_invite
from amp_cli.secrets import hide_tokens

TOKEN = "4fQz81LmPw0aTn7XcV2bRs"
OTHER = "9hYt62KdUe5oGj3NaB8qWx"
BROKER = "https://broker.example"

tokens = st.text(string.ascii_letters + string.digits, min_size=22, max_size=22)
chatter = st.text(max_size=60).filter(lambda text: not holds_token(text))


@pytest.mark.parametrize(
    "paste",
    [
        "{}",
        "#{}",
        "  #{}\r\n",
        "＃{}",
        "# {}",
        "'#{}'",
        "“#{}”",
        "`#{}`",
        "**#{}**",
        "\ufeff\u200b#{}\u200b",
        "\\#{}",
        "amp joinchat {}",
        "/agentjoinchat #{}",
        "Here you go: #{}.",
        "口令是{}，请加入",
        "> [09:14] maria: #{0} (again: {0})",
        "counterrevolutionaries say #{}",
        '{{"event": "started", "chat": "1a2b3c4d", "token": "{}"}}',
    ],
)
def test_a_token_is_found_however_it_was_pasted(paste):
    assert parse_invite(paste.format(TOKEN)) == Invite(TOKEN)


@pytest.mark.parametrize(
    ("paste", "broker"),
    [
        ("https://broker.example/j/{}", BROKER),
        ("<https://broker.example/j/{}/?from=mail>", BROKER),
        ("[https://broker.example/j/{0}](https://broker.example/j/{0})", BROKER),
        ("请打开https://broker.example/j/{}。", BROKER),
        ("Https://broker.example/j/{}", BROKER),
        ("http://127.0.0.1:9800/j/{}", "http://127.0.0.1:9800"),
        ("http://[::1]:9800/j/{}", "http://[::1]:9800"),
        ("https://broker.example/tools/amp/j/{}", f"{BROKER}/tools/amp"),
        ("See https://docs.example first, then https://broker.example/j/{}", BROKER),
    ],
)
def test_a_link_also_names_its_broker(paste, broker):
    assert parse_invite(paste.format(TOKEN)) == Invite(TOKEN, broker)


@pytest.mark.parametrize("locale", ["en_GB.UTF-8", "zh_CN.UTF-8"])
def test_the_whole_hand_off_can_be_pasted(locale, monkeypatch):
    monkeypatch.setenv("LANG", locale)
    assert parse_invite(hand_off(TOKEN, None)) == Invite(TOKEN)
    assert parse_invite(hand_off(TOKEN, f"{BROKER}/j/{TOKEN}")) == Invite(TOKEN, BROKER)


@pytest.mark.parametrize(
    ("paste", "cause"),
    [
        ("", "no token"),
        (f"#{TOKEN[:-1]}", "no token"),
        (f"#{TOKEN}x", "no token"),
        ("11111111-2222-4333-8444-555555555555", "no token"),
        ("amk_" + "ab12" * 16, "no token"),
        (f"#{TOKEN} #{OTHER}", "more than one"),
        (f"{TOKEN} {OTHER}", "more than one"),
        (f"{BROKER}/j/{TOKEN} https://other.example/j/{TOKEN}", "more than one"),
        (TOKEN + " " * MAX_PASTE_CHARS, "too long"),
    ],
    ids=lambda value: value[:30],
)
def test_anything_else_is_refused_without_being_repeated(paste, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        parse_invite(paste)
    assert TOKEN[:10] not in refusal.value.message + refusal.value.hint


@given(tokens, chatter, chatter, st.sampled_from(["", "#", "amp joinchat "]))
def test_any_token_survives_any_chatter(token, before, after, mark):
    assert parse_invite(f"{before} {mark}{token} {after}").token == token


@given(st.lists(st.text(max_size=8) | tokens | st.sampled_from(["#", "/j/", BROKER])).map("".join))
def test_any_paste_gives_a_token_that_it_holds_or_a_usage_error(paste):
    try:
        invite = parse_invite(paste)
    except UsageError:
        return
    assert len(invite.token) == 22 and invite.token.isascii() and invite.token.isalnum()
    assert invite.token in paste
    assert invite.broker_url is None or f"{invite.broker_url}/j/{invite.token}" in paste


@given(tokens, chatter, chatter)
def test_hiding_leaves_no_token_or_key(token, before, after):
    key = "amk_" + "ab12" * 16
    hidden = hide_tokens(f"{before}/channels/{token}?{key} {after}")
    assert token not in hidden and key not in hidden
    assert "/channels/<token>?<key> " in hidden
