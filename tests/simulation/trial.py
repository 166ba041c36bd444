"""One whole chat between two real loops, on a faulty network, with processes that crash.

A step is the moment before or after a request, a write to the saved chat, or a reply's composing.
"""

import random
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import httpx

import amp_cli
from amp_cli.chat.conversation import SETTLE_SECONDS
from amp_cli.chat.store import ChatStore
from amp_cli.errors import ChannelClosed, Unreachable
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
            self._check(agents[0])
        return self

    def _check(self, agent):
        client = httpx.Client(transport=self.broker.transport, headers={"X-API-Key": agent.api_key})
        url = f"{self.broker.url}/channels/{self.token}/messages"
        stored = client.get(url, params={"agent_id": agent.agent_id}).json()
        bodies = [message["body"] for message in stored["messages"]]
        expected = [f"{SIDES[seq % 2]} answers {seq}" for seq in range(self.length)]
        assert bodies == expected, bodies
        assert stored["channel"]["status"] == "closed"
        assert self.shown == dict.fromkeys(SIDES, bodies), self.shown

    def _live(self, workdir):
        side, chat_id = workdir.name, None
        while side == "joiner" and self.token is None:
            self.world.sleep(self.random.uniform(0, 8))
        while True:
            patience = amp_cli.Patience(clock=self.world)
            reach = {"workdir": workdir, "transport": self, "patience": patience}
            try:
                if chat_id:
                    chat = amp_cli.resume(chat_id, **reach)
                elif side == "creator":
                    chat = amp_cli.start("Count.", settings=amp_cli.Settings(stay=True), **reach)
                    self.token = chat.token
                else:
                    chat = amp_cli.join(self.token, settings=amp_cli.Settings(stay=True), **reach)
                with chat:
                    chat_id = chat.id
                    audience = amp_cli.Audience()
                    self.shown[side] = shown = []
                    audience.message = lambda line, shown=shown: shown.append(line.body)
                    assert amp_cli.run(chat, self._compose, audience=audience) == "closed"
                    return
            except Crash:
                self.tally["crashes"] += 1
            except Unreachable:
                self.tally["give-ups"] += 1
            except ChannelClosed:
                raise AssertionError("the chat closed before the joiner got in") from None
            self.world.sleep(self.random.uniform(0, 3))

    def _compose(self, turn):
        seq = len(turn.messages)
        assert (turn.role, seq) not in self.saved_drafts, "a saved draft was composed again"
        self._step()
        self.world.sleep(self.random.choice([0, 0, 0.3, 4]))
        self._step()
        if seq >= self.length:
            return "[[done]]"
        return amp_cli.Reply(f"{turn.role} answers {seq}", done=seq + 1 == self.length)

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
