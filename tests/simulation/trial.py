"""One whole chat between two real loops, on a faulty network, with processes that crash.

A step is the moment before or after a request, a write to the saved chat, or a reply's composing.
"""

import random
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from unittest import mock

import httpx

import amp_cli
from amp_cli.chat.conversation import SETTLE_SECONDS
from amp_cli.chat.store import ChatStore
from amp_cli.errors import ChannelClosed, Unreachable
from amp_cli.protocol.envelope import unseal
from amp_cli.testing import (
    DelayedRequest,
    DroppedRequest,
    FakeBroker,
    LostResponse,
    Status,
    SwallowedPost,
)
from tests.simulation.world import World

SIDES = ("creator", "joiner")
MAX_STEPS = 100_000


def digest(data):
    return sha256(data).hexdigest()


class Crash(BaseException):
    """Stands for kill -9: nothing in amp catches it."""


class Trial(httpx.BaseTransport):
    def __init__(self, seed, *, stock=None, crash_at=None):
        self.random = random.Random(seed)
        self.stock = self.random.random() < 0.6 if stock is None else stock
        self.length = self.random.randint(2, 10)
        self.fault_rate = self.random.choice([0.05, 0.15, 0.3])
        self.crash_rate = self.random.choice([0, 0.01, 0.04]) if crash_at is None else 0
        self.crash_at = crash_at
        # Half of the chats carry files and long texts, and end by agreeing on a large result.
        self.carries = random.Random(~seed).random() < 0.5
        self.world = World()
        self.broker = FakeBroker(stock=self.stock, clock=self.world)
        self.steps = 0
        self.tally = Counter()
        self.token = None
        self.saved_drafts = set()
        self.shown = {}

    def run(self):
        """Hold the chat, and check everything that amp promises about it."""
        with (
            tempfile.TemporaryDirectory() as folder,
            self.broker,
            mock.patch.object(ChatStore, "_writing", self._writing(ChatStore._writing)),
            mock.patch.object(ChatStore, "save_draft", self._saving(ChatStore.save_draft)),
            mock.patch("random.uniform", self.random.uniform),  # the retries' jitter
        ):
            agents = [self.broker.workdir(Path(folder, side), side) for side in SIDES]
            self.world.run(*(lambda side=side: self._live(Path(folder, side)) for side in SIDES))
            self.world.advance(600)  # whatever is still in flight lands
            self._check(agents[0], Path(folder))
        return self

    def _check(self, agent, folder):
        client = httpx.Client(transport=self.broker.transport, headers={"X-API-Key": agent.api_key})
        url = f"{self.broker.url}/channels/{self.token}/messages"
        stored = client.get(url, params={"agent_id": agent.agent_id}).json()
        parcels = [unseal(one["body"], stores_files=True) for one in stored["messages"]]
        bodies = [self._text(seq) for seq in range(self.length)]
        assert len(parcels) == self.length, parcels
        for seq, parcel in enumerate(parcels):
            text = parcel.text_file.sha256 if parcel.text_file else digest(parcel.text.encode())
            assert text == digest(bodies[seq].encode()), (seq, parcel.text)
            assert [one.sha256 for one in parcel.attachments] == [*map(digest, self._files(seq))]
        for side in SIDES if self.carries else ():
            assert (folder / side / "result").read_bytes() == self._files(self.length - 2)[-1]
        assert stored["channel"]["status"] == "closed"
        turns = [(body, self._files(seq)) for seq, body in enumerate(bodies)]
        assert self.shown == dict.fromkeys(SIDES, turns), self.shown

    def _live(self, workdir):
        side, chat_id = workdir.name, None
        settings = amp_cli.Settings(stay=True, result_file="result" if self.carries else None)
        while side == "joiner" and self.token is None:
            self.world.sleep(self.random.uniform(0, 8))
        while True:
            patience = amp_cli.Patience(clock=self.world)
            reach = {"workdir": workdir, "transport": self, "patience": patience}
            try:
                if chat_id:
                    chat = amp_cli.resume(chat_id, **reach)
                elif side == "creator":
                    chat = amp_cli.start("Count.", settings=settings, **reach)
                    self.token = chat.token
                else:
                    chat = amp_cli.join(self.token, settings=settings, **reach)
                with chat:
                    chat_id = chat.id
                    audience = amp_cli.Audience()
                    self.shown[side] = shown = []
                    audience.message = lambda line, shown=shown: shown.append(
                        (line.body, [Path(file.path).read_bytes() for file in line.attachments])
                    )
                    assert (
                        amp_cli.run(chat, partial(self._compose, workdir), audience=audience)
                        == "closed"
                    )
                    return
            except Crash:
                self.tally["crashes"] += 1
            except Unreachable:
                self.tally["give-ups"] += 1
            except ChannelClosed:
                raise AssertionError("the chat closed before the joiner got in") from None
            self.world.sleep(self.random.uniform(0, 3))

    def _compose(self, workdir, turn):
        seq = len(turn.messages)
        assert (turn.role, seq) not in self.saved_drafts, "a saved draft was composed again"
        self._step()
        self.world.sleep(self.random.choice([0, 0, 0.3, 4]))
        self._step()
        if seq >= self.length:
            return "[[done]]"
        lines = []
        for number, data in enumerate(self._files(seq)):
            (workdir / f"{seq}-{number}").write_bytes(data)
            verb = "propose" if seq + 2 == self.length else "attach"
            lines.append(f"[[{verb} {seq}-{number}]]\n")
        return amp_cli.Reply("".join(lines) + self._text(seq), done=seq + 1 == self.length)

    def _text(self, seq):
        text = f"{SIDES[seq % 2]} answers {seq}"
        if self.carries and seq % 3 == 1:
            text += ", at length" * 2000
        return f"{text}.\n[[agree]]" if self.carries and seq + 1 == self.length else text

    def _files(self, seq):
        if not self.carries or seq + 1 == self.length:
            return []
        if seq + 2 == self.length:
            return [b"a line of the result\n" * 3000]
        # On amp's broker the last is large enough to be uploaded in parts.
        sizes = [0, 300, 2000 if self.stock else 150_000][: seq % 4]
        return [random.Random(seq).randbytes(size) for size in sizes]

    def handle_request(self, request):
        self._step()
        self.world.sleep(self.random.uniform(0.001, 0.05))
        if self.random.random() < self.fault_rate:
            fault = self._fault(posting=request.url.path.endswith("/messages") and request.content)
            self.tally[type(fault).__name__] += 1
            self.broker.inject(fault)
        try:
            return self.broker.transport.handle_request(request)
        finally:
            self.world.sleep(self.random.uniform(0.001, 0.05))
            self._step()

    def _fault(self, *, posting):
        # Only the bundled broker can refuse a post that arrives after amp stopped expecting it.
        longest_delay = SETTLE_SECONDS - 0.1 if self.stock else 120
        return self.random.choice(
            [
                DroppedRequest(),
                LostResponse(),
                DelayedRequest(self.random.uniform(0, longest_delay)),
                Status(429, retry_after=self.random.choice([None, 1, 7])),
                Status(self.random.choice([500, 502, 503, 504])),
                *([SwallowedPost()] * 2 if posting else []),
            ]
        )

    def _step(self):
        self.steps += 1
        assert self.steps < MAX_STEPS, "the chat does not end"
        if self.steps == self.crash_at or self.random.random() < self.crash_rate:
            raise Crash

    def _writing(self, real):
        @contextmanager
        def writing(store, *, durable):
            self._step()
            with real(store, durable=False) as db:  # a crash here is not a power cut
                yield db
            self._step()

        return writing

    def _saving(self, real):
        def save_draft(store, chat, draft, **how):
            real(store, chat, draft, **how)
            if draft:
                self.saved_drafts.add((chat.seat.role, draft.answers_seq))

        return save_draft
