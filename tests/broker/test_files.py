"""Files over plain HTTP, on each back end."""

import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256

import pytest

from amp_cli.broker import files, limits
from amp_cli.protocol import wire
from amp_cli.testing import FakeBroker
from tests.broker.support import AMP, InMemory, Served, ok, scratch_database, seat_guest

DATA = random.Random(1).randbytes(1_300_000)


def name(data):
    return sha256(data).hexdigest()


def put(agent, token, data, of=None, **query):
    """Upload `data`, which is a part of `of` if that is given."""
    if of is not None:
        query = {"size": len(of), **query}
    path = f"/channels/{token}/files/{name(data if of is None else of)}"
    return agent.call("PUT", path, params={"agent_id": agent.agent_id, **query}, content=data)


def get(agent, token, data, **headers):
    path = f"/channels/{token}/files/{name(data)}"
    return agent.call("GET", path, params={"agent_id": agent.agent_id}, headers=headers)


def refusal(response):
    return response.status_code, response.json()["code"]


@pytest.mark.parametrize("data", [b"", b"\0", b"<script>alert(1)</script>", DATA], ids=len)
def test_any_bytes_come_back_as_a_download_even_after_the_close(broker, alice, bob, data):
    token = alice.open()
    assert ok(put(alice, token, data)) == {"size": len(data), "stored": len(data), "complete": True}
    assert "files" in ok(bob.join(token))["channel"]["features"]
    ok(alice.post(token, files=[name(data)], close_reason="done"))

    as_owner = broker.operator(bob).get(f"/admin/channels/{token}/files/{name(data)}")
    for got in (get(bob, token, data), as_owner):
        assert (got.status_code, got.content) == (200, data)
        assert got.headers["content-type"] == "application/octet-stream"
        assert got.headers["content-disposition"] == "attachment"
        assert got.headers["x-content-type-options"] == "nosniff"
        assert got.headers["content-length"] == str(len(data))
    ok(put(alice, token, data))  # as a client does that never heard that its post was stored
    assert refusal(put(alice, token, b"late")) == (409, "closed")


def test_only_members_and_their_owners_reach_a_chats_files(broker, http, alice):
    token, other, carol = alice.open(), alice.open(), broker.agent("carol")
    guest = seat_guest(http, token)
    ok(put(guest, token, b"ours"))
    assert get(alice, token, b"ours").content == get(guest, token, b"ours").content == b"ours"

    assert refusal(get(carol, token, b"ours")) == (403, "not_a_member")
    assert refusal(put(carol, token, b"ours")) == (403, "not_a_member")
    assert refusal(get(alice, other, b"ours")) == (404, "unknown_file")
    assert put(alice, other, b"", of=b"ours").status_code == 202  # knowing a hash gets nothing
    path = f"/channels/{token}/files/{name(b'ours')}"
    assert http.get(path, params={"agent_id": alice.agent_id}).status_code == 401
    assert broker.operator(carol).get(f"/admin{path}").status_code == 404
    assert alice.get(f"/admin{path}").status_code == 401


def test_parts_may_repeat_and_overlap_and_a_gap_stores_nothing(alice, bob, token):
    def stored(start, end):
        answer = put(alice, token, DATA[start:end], of=DATA, offset=start)
        assert (answer.status_code, answer.json()["complete"]) == (202, False)
        return answer.json()["stored"]

    steps = [(0, 0), (0, 10), (0, 10), (5, 11), (50, 60), (11, 700_000), (0, 0)]
    assert [stored(*step) for step in steps] == [0, 10, 10, 11, 11, 700_000, 700_000]
    assert refusal(get(bob, token, DATA)) == (404, "unknown_file")
    ok(put(alice, token, DATA[600_000:], offset=600_000, of=DATA))
    assert get(bob, token, DATA).content == DATA


def test_bytes_with_another_hash_are_dropped(alice, bob, token):
    assert refusal(put(bob, token, b"evil", of=b"good")) == (400, "wrong_hash")
    assert refusal(put(bob, token, b"", of=b"good", size=0)) == (400, "wrong_hash")
    assert put(bob, token, b"ev", of=b"good", size=9).status_code == 202
    ok(put(alice, token, b"good"))
    ok(put(bob, token, b"evil", of=b"good"))
    assert get(alice, token, b"good").content == b"good"


def test_a_post_needs_each_of_its_files_complete(alice, token):
    ok(put(alice, token, b"whole"))
    put(alice, token, b"ha", of=b"half")
    for missing in (b"half", b"never"):
        answer = alice.post(token, files=[name(b"whole"), name(missing)])
        assert refusal(answer) == (409, "unknown_file")
    assert refusal(alice.post(token, files=[name(b"whole")] * 21)) == (422, "invalid")
    assert ok(alice.post(token, files=[name(b"whole")] * 20))["seq"] == 1


def test_a_download_can_start_anywhere(alice, token):
    ok(put(alice, token, DATA))
    size = len(DATA)
    for asked, start, end in [
        ("300000-", 300_000, size),
        ("5-9", 5, 10),
        ("-7", size - 7, size),
        ("0-99999999", 0, size),
    ]:
        got = get(alice, token, DATA, Range=f"bytes={asked}")
        assert (got.status_code, got.content) == (206, DATA[start:end])
        assert got.headers["content-range"] == f"bytes {start}-{end - 1}/{size}"
    assert get(alice, token, DATA, Range=f"bytes={size}-").status_code == 416
    assert get(alice, token, DATA, Range="bytes=1-2,5-6").content == DATA


def test_faulty_uploads_are_named(alice, token):
    too_large = put(alice, token, b"x", size=wire.MAX_FILE_BYTES + 1)
    assert refusal(too_large) == (413, "file_too_large")
    assert put(alice, token, b"x", size=wire.MAX_FILE_BYTES).status_code == 202
    assert refusal(put(alice, token, b"xyz", size=2)) == (422, "invalid")
    assert refusal(put(alice, token, b"xyz", offset=-1)) == (422, "invalid")
    me = {"agent_id": alice.agent_id}
    by_name = alice.call("PUT", f"/channels/{token}/files/notes.txt", params=me, content=b"x")
    assert "SHA-256" in by_name.text
    path = f"/channels/{token}/files/{name(b'x')}"
    assert "Content-Length" in alice.call("PUT", path, params=me, content=iter([b"x"])).text


def test_a_chat_holds_4_gib(alice, token):
    answers = [put(alice, token, b"%d" % n, size=wire.MAX_FILE_BYTES) for n in range(41)]
    assert {answer.status_code for answer in answers[:40]} == {202}
    assert refusal(answers[40]) == (413, "chat_files_too_large")


def test_the_stock_fake_has_no_files():
    with FakeBroker(stock=True) as fake:
        alice = InMemory(fake).agent("alice")
        token = alice.open()
        assert put(alice, token, b"x").status_code == get(alice, token, b"x").status_code == 404
        ok(alice.post(token, files=[name(b"x")]))


def test_abandoned_uploads_go_and_posted_files_stay(monkeypatch):
    monkeypatch.setattr(files, "MAX_CHAT_FILE_BYTES", 20)
    with FakeBroker() as fake:
        alice = InMemory(fake).agent("alice")
        token = alice.open()
        for data in (b"posted", b"unsent"):
            ok(put(alice, token, data))
        put(alice, token, b"ha", of=b"halved")
        ok(alice.post(token, files=[name(b"posted")]))
        fake.clock.advance(limits.UNPOSTED_FILE_SECONDS - 1)
        assert put(alice, token, b"fourteen bytes").status_code == 413

        fake.clock.advance(2)
        ok(put(alice, token, b"fourteen bytes"))
        assert get(alice, token, b"posted").content == b"posted"
        assert get(alice, token, b"unsent").status_code == 404
        assert len(fake._db.run("SELECT 1 FROM file_blocks")) == 2


def test_the_oldest_unposted_file_makes_way(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPOSTED_FILES", 2)
    with FakeBroker() as fake:
        alice = InMemory(fake).agent("alice")
        token = alice.open()
        for data in (b"a", b"b", b"a", b"c"):
            fake.clock.advance(1)
            ok(put(alice, token, data))
        found = [get(alice, token, data).status_code for data in (b"a", b"b", b"c")]
        assert found == [200, 404, 200]


def test_tiny_parts_do_not_become_tiny_rows():
    with FakeBroker() as fake:
        alice = InMemory(fake).agent("alice")
        token, data = alice.open(), DATA[:50]
        for at in range(50):
            put(alice, token, data[at : at + 1], of=data, offset=at)
        assert fake._db.run("SELECT data FROM file_blocks") == [(data,)]


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "broker.db"
    else:
        with scratch_database(request.getfixturevalue("postgres_server")) as url:
            yield url


def test_files_count_against_the_quota_until_prune_erases_them(database, tmp_path):
    with closing(Served(database, tmp_path / "log", "--quota", "2MB")) as served:
        alice = served.agent("alice")
        first, second = alice.open(), alice.open()
        ok(put(alice, first, DATA))
        ok(alice.post(first, files=[name(DATA)], close_reason="done"))
        assert refusal(put(alice, second, b"", of=DATA)) == (413, "over_quota")

        prune = [*AMP, "broker", "prune", "--older-than", "0", "--db", str(database)]
        subprocess.run(prune, check=True, capture_output=True)
        assert not list(tmp_path.glob("*-files/*"))
        for table in ("files", "file_blocks"):
            assert not served.services.db.run(f"SELECT 1 FROM {table}")
        ok(put(alice, second, DATA))


def test_two_processes_share_an_upload_and_a_kill_loses_nothing(database, tmp_path):
    with (
        closing(Served(database, tmp_path / "log")) as one,
        closing(Served(database, tmp_path / "log")) as two,
    ):
        alice = one.agent("alice")
        there = type(alice).of(two.http, alice)
        token = alice.open()
        put(alice, token, DATA[:500_000], of=DATA)
        one.kill()
        assert put(there, token, b"", of=DATA).json()["stored"] == 500_000
        one.start()
        with ThreadPoolExecutor() as threads:
            for answer in threads.map(lambda who: put(who, token, DATA), [alice, there] * 2):
                ok(answer)
        two.kill()
        assert get(alice, token, DATA).content == DATA


def test_a_database_restored_without_its_folder_takes_the_files_again(tmp_path):
    with closing(Served(tmp_path / "broker.db", tmp_path / "log")) as served:
        alice = served.agent("alice")
        token = alice.open()
        ok(put(alice, token, b"kept"))
        folder = tmp_path / "broker.db-files"
        if os.name == "posix":
            assert [p.stat().st_mode & 0o777 for p in (folder, *folder.iterdir())] == [0o700, 0o600]
        shutil.rmtree(folder)
        assert refusal(get(alice, token, b"kept")) == (404, "unknown_file")
        ok(put(alice, token, b"kept"))
        assert get(alice, token, b"kept").content == b"kept"


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl")
def test_curl_sends_a_whole_file_and_resumes_a_download(sqlite, tmp_path):
    alice, data = sqlite.agent("alice"), DATA * 4
    url = f"{sqlite.url}/channels/{alice.open()}/files/{name(data)}?agent_id={alice.agent_id}"
    curl = ["curl", "-qfsS", "--noproxy", "*", "-H", f"X-API-Key: {alice.api_key}", url]
    (tmp_path / "out").write_bytes(data)
    (tmp_path / "in").write_bytes(data[:1000])
    subprocess.run([*curl, "-T", tmp_path / "out"], check=True, capture_output=True)
    subprocess.run([*curl, "-C", "-", "-o", tmp_path / "in"], check=True)
    assert (tmp_path / "in").read_bytes() == data
