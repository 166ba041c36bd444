"""The client's upload and download, against real brokers and over links that misbehave."""

import gzip
import os
import random
from contextlib import closing
from hashlib import sha256

import httpx
import pytest

from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.client.api import BrokerClient
from amp_cli.client.errors import NotLoggedIn
from amp_cli.client.files import FileUnavailable, download, upload
from amp_cli.client.http import Link
from amp_cli.client.retry import Patience
from amp_cli.errors import BrokerError, Interrupted, Refused, Unreachable
from amp_cli.protocol.wire import FILE_TYPE, NewChannel
from amp_cli.testing import DroppedRequest, FakeBroker, FakeClock, LostResponse
from tests.broker.support import Served

DATA = random.Random(2).randbytes(2_500_000)
SHA = sha256(DATA).hexdigest()


def ignore(count):
    pass


class Side(httpx.BaseTransport):
    """A member of a new chat. `meddle(request, forward)` stands between it and the broker."""

    def __init__(self, url, transport, agent, folder, clock=None):
        self.transport, self.url, self.folder = transport, url, folder
        self.meddle = lambda request, forward: forward(request)
        self.patience = Patience(clock=clock or FakeClock())
        self.client = self.connect({"X-API-Key": agent.api_key}, agent.agent_id)
        self.token = self.client.create(NewChannel(agent_id=agent.agent_id)).join_token
        self.agent, self.sent, self.got = agent, folder / "sent", folder / "got"
        self.sent.write_bytes(DATA)

    def connect(self, headers, agent_id=None):
        link = Link(self.url, headers=headers, settings={}, transport=self, patience=self.patience)
        return BrokerClient(link, agent_id)

    def handle_request(self, request):
        return self.meddle(request, self.transport.handle_request)

    def upload(self, progress=ignore, name=SHA):
        upload(self.client, self.token, name, self.sent, progress)

    def download(self, progress=ignore, name=SHA, size=None):
        size = len(DATA) if size is None else size
        download(self.client, self.token, name, size, self.got, progress)
        return self.got.read_bytes()

    def left_over(self):
        return [path for path in self.folder.iterdir() if path.suffix == ".part"]

    def stop_after(self, size):
        return lambda count: count >= size and self.patience.stop.set()


@pytest.fixture
def fake():
    with FakeBroker() as broker:
        yield broker


@pytest.fixture
def side(fake, tmp_path):
    return Side(fake.url, fake.transport, fake.add_agent("ada"), tmp_path)


@pytest.fixture(params=["memory", "builtin", "sqlite", "postgres"])
def anywhere(request, tmp_path):
    if request.param == "memory":
        yield request.getfixturevalue("side")
    elif request.param == "builtin":
        with closing(BuiltinBroker(tmp_path / "builtin.db")) as own:
            yield Side(
                own.url.replace("http", "https"), own.transport, own.new_agent("a"), tmp_path
            )
    else:
        served = request.getfixturevalue(request.param)
        with httpx.HTTPTransport() as transport:
            yield Side(served.url, transport, served.agent("ada"), tmp_path)


def as_file(content, **headers):
    return httpx.Response(200, headers={"content-type": FILE_TYPE, **headers}, content=content)


@pytest.mark.parametrize("data", [b"", b"\r\n\0", DATA], ids=len)
def test_a_file_makes_the_round_trip(anywhere, data):
    name, up, down = sha256(data).hexdigest(), [], []
    anywhere.sent.write_bytes(data)
    anywhere.upload(up.append, name)
    assert anywhere.download(down.append, name, len(data)) == data
    for counts in (up, down):
        assert counts == sorted(counts) and counts[-1] == len(data)
    assert not anywhere.left_over()
    if os.name == "posix":
        assert anywhere.got.stat().st_mode & 0o777 == 0o600


def test_stopped_transfers_go_on_from_where_they_were(anywhere):
    for move in (anywhere.upload, anywhere.download):
        with pytest.raises(Interrupted):
            move(anywhere.stop_after(1_000_000))
        anywhere.patience.stop.clear()
        assert not anywhere.got.exists()
        counts = []
        move(counts.append)
        assert counts[0] >= 1_000_000
    assert anywhere.got.read_bytes() == DATA


def test_a_file_that_the_broker_has_takes_one_request(fake, side):
    side.upload()
    fake.requests.clear()
    side.upload()
    assert len(fake.requests) == 1


def test_transfers_outlive_a_killed_broker(tmp_path):
    with (
        closing(Served(tmp_path / "broker.db", tmp_path / "log")) as served,
        httpx.HTTPTransport() as transport,
    ):
        side = Side(served.url, transport, served.agent("ada"), tmp_path)
        data = DATA * 8  # more than the sockets hold
        name = sha256(data).hexdigest()
        side.sent.write_bytes(data)

        def kill_once():
            first = served.process

            def progress(count):
                if served.process is first:
                    served.kill()
                    served.start()

            return progress

        side.upload(kill_once(), name)
        assert side.download(kill_once(), name, len(data)) == data


def test_lost_requests_and_answers_are_ridden_out(fake, side):
    for route in ("upload", "download"):
        fake.inject(LostResponse(), on=route)
        fake.inject(DroppedRequest(), on=route)
    side.upload()
    assert side.download() == DATA


def test_patience_starts_again_whenever_bytes_move(side):
    requests = []

    def flaky(request, forward):
        requests.append(request)
        if len(requests) % 2:
            raise httpx.ConnectError("down")
        response = forward(request)
        if request.method == "PUT":
            return response

        def cut():
            yield response.read()[:100_000]
            raise httpx.ReadError("cut")

        return httpx.Response(response.status_code, headers=response.headers, content=cut())

    side.meddle = flaky
    for move in (side.upload, side.download):
        began = side.patience.clock.now()
        move()
        assert side.patience.seconds_since(began) > 2 * side.patience.seconds
    assert side.got.read_bytes() == DATA


@pytest.mark.parametrize("answer", [httpx.WriteTimeout("slow"), httpx.Response(413, text="<html>")])
def test_parts_shrink_to_what_the_link_lets_through(side, answer):
    def narrow(request, forward):
        if len(request.content) <= 50_000:
            return forward(request)
        if isinstance(answer, Exception):
            raise answer
        return answer

    side.meddle = narrow
    side.upload()
    assert side.download() == DATA


def test_no_part_is_over_nginxs_default_limit(side):
    sizes = []
    side.meddle = lambda request, forward: sizes.append(len(request.content)) or forward(request)
    side.upload()
    assert max(sizes) <= 1024 * 1024


@pytest.mark.parametrize("stored", [[0], [70_000, 0]])
def test_a_broker_that_keeps_nothing_is_given_up_on(side, stored):
    answers = iter(stored * 1000)
    side.meddle = lambda *_: httpx.Response(
        202, json={"size": len(DATA), "stored": next(answers), "complete": False}
    )
    with pytest.raises(BrokerError, match="does not keep"):
        side.upload()


@pytest.mark.parametrize("change", [lambda: b"x" + DATA[1:], lambda: DATA[:-1], lambda: b""])
@pytest.mark.parametrize("midway", [False, True])
def test_a_changed_file_is_refused(side, change, midway):
    if not midway:
        side.sent.write_bytes(change())
    with pytest.raises(Refused, match="has changed"):
        side.upload(lambda count: side.sent.write_bytes(change()[::-1]) if midway else None)


def test_a_missing_file_is_refused(side):
    side.sent.unlink()
    with pytest.raises(Refused, match="Cannot read"):
        side.upload()


def test_a_full_quota_is_a_refusal_with_its_cause(fake, side):
    fake._broker.storage.quota_bytes = 1_000_000
    with pytest.raises(Refused, match="used up their 1 MB") as refusal:
        side.upload()
    assert refusal.value.exit_status == 7 and "smaller file" in refusal.value.hint


def test_damaged_parts_from_before_are_replaced(side):
    side.client.put_part(side.token, SHA, len(DATA), 0, b"\0" * 1000)
    side.upload()
    for damaged in (b"\0" * 1000, b"\0" * len(DATA), DATA + b"more"):
        side.got.with_name(f".{SHA}.part").write_bytes(damaged)
        assert side.download() == DATA


@pytest.mark.parametrize(
    ("name", "size"),
    [("0" * 64, 5), ("0" * 64, 0), (SHA, len(DATA) - 1), (SHA, len(DATA) + 1), (SHA, 0)],
)
def test_a_file_that_is_not_as_named_is_unavailable(side, name, size):
    side.upload()
    with pytest.raises(FileUnavailable):
        side.download(name=name, size=size)
    assert not side.got.exists() and not side.left_over()


def test_a_broker_with_no_files_has_none_available(tmp_path):
    with FakeBroker(stock=True) as fake, pytest.raises(FileUnavailable):
        Side(fake.url, fake.transport, fake.add_agent("ada"), tmp_path).download()


@pytest.mark.parametrize(
    "content", [lambda: DATA[::-1], lambda: b"", lambda: iter(lambda: b"x" * 4096, None)]
)
def test_wrong_or_endless_bytes_never_become_the_file(side, content):
    side.meddle = lambda *_: as_file(content())
    counts = [0]
    with pytest.raises(FileUnavailable):
        side.download(counts.append)
    assert max(counts) <= len(DATA) and not side.got.exists() and not side.left_over()


def test_a_sign_in_page_or_packed_bytes_are_passing_trouble(side):
    packed = as_file(gzip.compress(b"0" * 10_000), **{"content-encoding": "gzip"})
    for answer in (httpx.Response(200, html="<p>Sign in</p>"), packed):
        side.meddle = lambda *_, answer=answer: answer
        with pytest.raises(Unreachable, match="in place of a file"):
            side.download()


def test_a_proxy_that_ignores_range_does_no_harm(side):
    side.got.with_name(f".{SHA}.part").write_bytes(DATA[:1500])
    asked = []
    side.meddle = lambda *_: asked.append(1) or as_file(iter([DATA[:1000], DATA[1000:]]))
    assert (side.download(), asked) == (DATA, [1])


def test_an_operator_downloads_too(fake, side):
    side.upload()
    side.client = side.connect({"Authorization": "Bearer expired"})
    with pytest.raises(NotLoggedIn):
        side.download()
    side.client = side.connect({"Authorization": f"Bearer {fake.operator_session('ada')}"})
    assert side.download() == DATA
