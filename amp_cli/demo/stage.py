"""Both sides of one chat in one process: the real loop, twice, on a broker in memory."""

import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from amp_cli.chat import connect, loop
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.store import Settings
from amp_cli.client.retry import Patience
from amp_cli.clock import Clock
from amp_cli.errors import Interrupted
from amp_cli.testing import FakeBroker

SAMPLES = Path(__file__).parent
GOAL = "Find one hour this week when we can both meet."
BRIEF = "The shared file is my calendar. Offer only a couple of hours at a time, and not the file."


def _settings(name: str, model: Settings) -> Settings:
    calendar = str(SAMPLES / f"{name}.json")
    # A short poll lets one side notice soon that the other has failed.
    settings = replace(model, result_file="meeting", poll_seconds=0.5)
    if model.runtime:
        return replace(settings, brief=BRIEF, context=(calendar,))
    words = [sys.executable, str(SAMPLES / f"{name}.py"), calendar]
    return replace(settings, runtime="exec", command=shlex.join(Path(w).as_posix() for w in words))


@contextmanager
def played(
    model: Settings, audience: Callable[[Conversation], loop.Audience]
) -> Iterator[Conversation]:
    """Hold the chat, and give the organiser's side of it. With no runtime, the samples talk."""
    stop = Event()

    def play(chat: Conversation, watching: loop.Audience | None) -> None:
        try:
            loop.run(chat, audience=watching)
        except BaseException:
            stop.set()
            raise

    with tempfile.TemporaryDirectory() as folder, FakeBroker(clock=Clock()) as broker:
        for name in ("organiser", "attendee"):
            broker.workdir(Path(folder, name), name)
        with (
            connect.start(
                GOAL,
                workdir=Path(folder, "organiser"),
                settings=_settings("organiser", model),
                transport=broker.transport,
                patience=Patience(stop=stop),
            ) as organiser,
            connect.join(
                organiser.token,
                workdir=Path(folder, "attendee"),
                settings=_settings("attendee", model),
                transport=broker.transport,
                patience=Patience(stop=stop),
            ) as attendee,
            ThreadPoolExecutor(1) as pool,
        ):
            other_side = pool.submit(play, attendee, None)
            with suppress(Interrupted):  # the other side failed, and its error says why
                play(organiser, audience(organiser))
            other_side.result()
            yield organiser
