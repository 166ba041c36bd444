"""Files, long texts and large results, on both kinds of broker."""

import json
import os
import random
import stat
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pytest

import amp_cli
from amp_cli.chat.replies import BadReply
from amp_cli.chat.results import InvalidResult
from amp_cli.errors import HoldsSecret, StorageError, TooLarge, UsageError
from amp_cli.protocol.envelope import MAX_TEXT_BYTES, Parcel, seal
from amp_cli.protocol.transcript import Attachment
from amp_cli.testing import DelayedRequest, LostResponse

CONTRACT = "".join(f"/orders/{n}:\n  get: returns order {n}\n" for n in range(800))
PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(1500)
TOKEN = "ghp_" + "Zq8" * 4 + "r7Lm2Xw9Kd4Vb6Nc1Hs5Tp3Y"


def put(pair, name, data, side="planner"):
    (pair.folders[side] / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return name


def contents(message):
    return {file.name: Path(file.path).read_bytes() for file in message.attachments}


def replying(*replies):
    def agent(turn):
        agent.turns.append(turn)
        return replies[len(agent.turns) - 1]

    agent.turns = []
    return agent


def test_a_message_and_its_files_are_one_turn(pair):
    files = {"shot.png": PICTURE, "empty": b"", "说明 1.txt": "héllo\r\n".encode()}
    sent = pair.creator.send("Look.", attach=[put(pair, *file) for file in files.items()])
    (got,) = pair.joiner.wait().messages
    assert (got.body, contents(got), contents(sent)) == ("Look.", files, files)
    assert contents(pair.resume("coder").messages()[0]) == files
    assert len(pair.stored()) == 1
    assert not pair.creator.files.outbox.folder.exists()


def test_a_long_text_arrives_whole(pair):
    pair.creator.send(CONTRACT)
    (got,) = pair.joiner.wait().messages
    assert (got.body, got.attachments) == (CONTRACT, ())
    assert "/orders" not in pair.stored()[0]


def test_a_repeated_send_of_files_posts_once(pair):
    pair.broker.inject(LostResponse(), on="post")
    pair.creator.send(attach=[put(pair, "a", PICTURE)])
    pair.joiner.send("Thanks.")
    with pytest.raises(amp_cli.AmpError) as refusal:
        pair.resume().send(attach=["a"])
    assert (refusal.value.fate, len(pair.stored())) == ("sent", 2)


def test_limits_are_refused_before_anything_is_sent(pair):
    with (pair.folders["planner"] / "huge").open("wb") as file:
        file.truncate((100 << 20) + 1)
    for how in (
        {"attach": ["huge"]},
        {"attach": [put(pair, "a", "a")] * 21},
        {"body": "x" * (MAX_TEXT_BYTES + 1)},
    ):
        with pytest.raises(TooLarge):
            pair.creator.send(**how)
    for name in ("missing", "."):
        with pytest.raises(UsageError):
            pair.creator.send(attach=[name])
    assert pair.stored() == []


def test_what_one_post_cannot_hold_needs_a_broker_with_files(pair):
    data = random.Random(2).randbytes(200_000)
    if pair.stock:
        with pytest.raises(TooLarge) as refusal:
            pair.creator.send(attach=[put(pair, "a", data)])
        assert "--direct" in refusal.value.cli_hint
    else:
        pair.creator.send(attach=[put(pair, "a", data)])
        assert contents(pair.joiner.wait().messages[0]) == {"a": data}


def test_a_secret_in_a_file_is_refused_and_leaves_no_copy(pair):
    with pytest.raises(HoldsSecret, match="line 3"):
        pair.creator.send(attach=[put(pair, "log", f"a\nb\ntoken={TOKEN}\n")])
    key = pair.agents["planner"].api_key
    with pytest.raises(HoldsSecret, match="key"):
        pair.creator.send(attach=[put(pair, "own", PICTURE + key.encode())], allow_secrets=True)
    assert not pair.creator.files.outbox.folder.exists()
    assert pair.creator.send(attach=["log"], allow_secrets=True).seq == 1


@pytest.mark.parametrize(
    "name", ["../../x.sh", "/etc/x", "..\\..\\x", "..", "AGENTS.md", "CON", "a\nb\x1b", "é" * 400]
)
def test_a_peers_file_lands_under_amp_whatever_its_name(pair, name):
    digest = sha256(b"x").hexdigest()
    parcel = Parcel("", (Attachment(name, 1, digest),), inside={digest: b"x"})
    pair.creator.send("Go on.")
    pair.peer_says(seal(parcel, stores_files=False)[0])
    path = Path(pair.creator.wait().messages[0].attachments[0].path)
    assert path.parent == pair.folders["planner"] / ".amp" / "files" / pair.creator.id
    assert (path.read_bytes(), path.name[:13]) == (b"x", f"{digest[:12]}-")
    assert os.name == "nt" or stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_message_whose_file_is_missing_does_not_stop_the_chat(pair):
    pair.creator.send("Go on.")
    file = Attachment("a", 1, "0" * 64, is_result=True)
    pair.peer_says(seal(Parcel("Take it.", (file,)), stores_files=True)[0])
    (got,) = pair.creator.wait().messages
    assert (got.attachments, pair.creator.offer()) == ((), None)
    assert pair.stock or "did not arrive" in got.body
    assert pair.creator.send("Again, please.").seq == 3


def test_files_given_at_the_start_go_with_the_first_message_alone(empty):
    chat = empty.keep(amp_cli.start("Go.", attach=[put(empty, "a", "1")], **empty.reach("planner")))
    empty.creator = chat
    put(empty, "a", "changed since")
    assert contents(empty.resume().send("First.")) == {"a": b"1"}
    empty.join().send("Yes?")
    assert chat.send("Second.").attachments == ()


@pytest.mark.parametrize("data", [PICTURE, CONTRACT.encode(), b"short\r\n", b"no line break"])
def test_a_result_is_any_file(empty, data):
    empty.start(result_file="out").send(propose=put(empty, "draft", data))
    empty.join(result_file="out").wait()
    empty.joiner.send(agree=True)
    assert empty.creator.wait().status == "closed"
    for side in ("planner", "coder"):
        assert (empty.folders[side] / "out").read_bytes() == data
    assert empty.resume().result_bytes() == data


@pytest.mark.parametrize(
    ("text", "as_file", "counts"),
    [("short\n", True, True), (CONTRACT, True, False), (CONTRACT, False, False)],
)
def test_a_bare_agree_counts_only_for_what_any_client_can_read(pair, text, as_file, counts):
    if as_file:
        pair.creator.send(propose=put(pair, "draft", text))
    else:
        pair.creator.send(f"```result\n{text}```")
    pair.peer_says("[[agree]]")
    pair.creator.wait()
    assert pair.creator.result() == (text if counts else None)


def test_the_schema_applies_to_a_file(empty):
    chat = empty.start(result_file="out", schema={"items": {"type": "integer"}})
    with pytest.raises(InvalidResult):
        chat.send(propose=put(empty, "a", json.dumps([1] * 5000 + ["x"])))
    chat.send(propose=put(empty, "a", json.dumps([1] * 5000)))


def test_a_copy_that_was_changed_is_never_taken_for_the_result(pair):
    pair.creator.send(propose=put(pair, "draft", CONTRACT))
    copy = Path(pair.joiner.wait().messages[0].attachments[0].path)
    copy.write_bytes(b"edited")
    with pytest.raises(StorageError, match="changed"):
        pair.joiner.send(agree=True)
    assert len(pair.stored()) == 1


def test_a_runtime_revises_a_large_proposal_without_retyping_it(empty):
    empty.start(result_file="out").send(propose=put(empty, "draft", CONTRACT))
    edit = "```revise\n<<<<<<< SEARCH\n{}\n=======\n  get: gone\n>>>>>>> REPLACE\n```"
    agent = replying(edit.format("returns order"), edit.format("  get: returns order 7"))
    empty.clock.call_later(3, lambda: empty.creator.wait() and empty.creator.send(agree=True))
    assert amp_cli.run(empty.join(), agent) == "closed"
    assert "800 times" in agent.turns[1].notes[-1]
    assert empty.creator.result() == CONTRACT.replace("returns order 7\n", "gone\n")


TERMS = "Terms\n=====\nprice: 100\nunit price: 10.5\nFooters\n=======\n"


def revise(old, new, label="revise"):
    return f"```{label}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```"


def proposed_by(pair, reply, text=TERMS):
    """Return what a runtime's reply to a proposal proposes in its turn."""
    pair.creator.send(propose=put(pair, "terms", text))
    pair.clock.call_later(3, lambda: pair.creator.wait() and pair.creator.send(agree=True))
    amp_cli.run(pair.joiner, lambda turn: reply)
    return pair.creator.result()


@pytest.mark.parametrize(
    "reply",
    [
        revise("price: 100", "price: 60", "revise terms"),
        revise("100", "60"),
        revise("Terms\n=====\nprice: 100", "Terms\n=====\nprice: 60"),
        f"{revise('100', '60')}\n```result\n{TERMS.replace('100', '60')}```",
    ],
)
def test_a_clear_edit_changes_just_what_it_names(pair, reply):
    assert proposed_by(pair, reply) == TERMS.replace("100", "60")


@pytest.mark.parametrize(
    "reply",
    [
        revise("price: 10", "price: 6"),
        revise("Footers\n=======", "Notes\n======="),
        revise("price: 100", "price: 60\n<<<<<<< SEARCH\nTerms"),
        revise("100", "60") + "\n[[propose draft]]",
        revise("100", "60") + "\n```result\nother\n```",
    ],
)
def test_an_edit_that_could_mean_something_else_is_never_proposed(pair, reply):
    put(pair, "draft", TERMS, "coder")
    with pytest.raises(BadReply):
        proposed_by(pair, reply)
    assert len(pair.stored()) == 1


def test_a_reviewers_change_to_an_edit_changes_the_proposal(empty):
    empty.start().send(propose=put(empty, "draft", CONTRACT))

    class Owner(amp_cli.Audience):
        def review(self, reply):
            return replace(reply, body=reply.body.replace("theirs", "mine"))

    empty.clock.call_later(3, lambda: empty.creator.wait() and empty.creator.send(agree=True))
    agent = replying(revise("returns order 7", "theirs"))
    amp_cli.run(empty.join(review=True), agent, audience=Owner())
    assert empty.creator.result() == CONTRACT.replace("returns order 7\n", "mine\n")


@pytest.mark.parametrize("name", [".env.production", ".pgpass", "id.p12", "credentials.json"])
def test_a_file_of_secrets_is_refused_even_if_none_has_a_shape(pair, name):
    put(pair, name, "db:5432:shop:ada:Prod-Moon-7781\n")
    for how in ({"attach": [name]}, {"propose": name}):
        with pytest.raises(HoldsSecret):
            pair.creator.send(**how)
    assert pair.creator.send(attach=[name], allow_secrets=True).seq == 1


def test_a_template_and_a_certificate_are_sent(pair):
    names = [put(pair, name, "PORT=80\n") for name in (".env.example", "ca.pem")]
    assert [*contents(pair.creator.send(attach=names))] == names


def test_we_hear_why_a_bare_agree_does_not_count(pair):
    pair.creator.send(propose=put(pair, "draft", CONTRACT))
    assert pair.creator.missed() is None
    pair.peer_says("[[agree]]")
    pair.creator.wait()
    assert "no sign that it read" in pair.creator.missed()


def test_a_runtime_attaches_files_and_makes_new_ones(pair):
    put(pair, "notes.txt", "n")
    reply = "Here:\n**[[attach notes.txt]]**\n````attach fix.patch\n-a\n+```\n````\nBye.\n[[done]]"
    amp_cli.run(pair.creator, replying(reply))
    (got,) = pair.joiner.wait().messages
    assert (got.body, contents(got)) == (
        "Here:\nBye.",
        {"notes.txt": b"n", "fix.patch": b"-a\n+```\n"},
    )


@pytest.mark.parametrize("name", [".env", "../coder/AGENT.md", ".amp/chats.db", "missing", "a\0"])
def test_a_runtime_cannot_attach_what_it_may_not_read(pair, name):
    with pytest.raises(BadReply):
        amp_cli.run(pair.creator, lambda turn: f"[[attach {name}]]")
    assert pair.stored() == []


def test_a_model_with_no_tools_attaches_only_what_it_was_shown(empty, monkeypatch):
    put(empty, "private.md", "p")
    chat = empty.start(runtime="claude", context=(put(empty, "shared.md", "s"),))
    empty.join()
    agent = replying("[[attach private.md]]", "[[attach shared.md]]\n[[done]]")
    runtimes = amp_cli.runtimes
    monkeypatch.setattr(runtimes, "load", lambda spec, host: runtimes.from_function(agent, host))
    amp_cli.run(chat)
    assert [contents(one) for one in empty.joiner.wait().messages] == [{"shared.md": b"s"}]


def test_review_shows_each_file_as_it_will_go(empty):
    chat, seen = empty.start(review=True), []
    empty.join()
    put(empty, "a", "reviewed")

    class Owner(amp_cli.Audience):
        def review(self, reply):
            seen.append(contents(reply))
            put(empty, "a", "changed after the review")
            return reply

    amp_cli.run(chat, replying("[[attach a]]\n[[done]]"), audience=Owner())
    assert seen == [contents(empty.joiner.wait().messages[0])] == [{"a": b"reviewed"}]


@pytest.mark.parametrize("answered_first", [False, True])
def test_a_post_that_arrives_twice_is_one_message(pair, answered_first):
    pair.broker.inject(DelayedRequest(13), on="post")
    pair.creator.send("Ready.")
    if answered_first:
        pair.joiner.send("Go.")
    pair.clock.advance(5)
    assert len(pair.stored()) == 1 + answered_first + pair.stock
    for chat in (pair.joiner, pair.creator):
        chat.refresh()
        assert [one.body for one in chat.messages()] == ["Ready.", "Go."][: 1 + answered_first]
    if not answered_first:
        pair.joiner.send("Go.")
    pair.creator.wait()
    pair.creator.send("Ready.")
    assert [(one.body, one.mine) for one in pair.joiner.wait().messages] == [("Ready.", False)]


def test_the_runtime_hears_of_pictures_and_proposals(pair):
    pair.creator.send("Look", attach=[put(pair, "shot", PICTURE)], propose=put(pair, "a", "1\n"))
    pair.clock.call_later(3, lambda: pair.creator.wait() and pair.creator.close())
    amp_cli.run(pair.joiner, agent := replying("No."))
    (turn,) = agent.turns
    assert ([image.name for image in turn.images], turn.proposal_seq) == (["shot"], 1)
    assert "has proposed a result" in turn.instructions and "```revise" in turn.instructions


def test_the_runtime_hears_when_a_peers_agreement_does_not_count(pair):
    pair.creator.send("Any price?")
    pair.peer_says("[[agree]]")
    amp_cli.run(pair.creator, agent := replying("[[done]]"))
    assert "nothing is agreed" in agent.turns[0].instructions
