"""The surface run against a stand-in: in a thread of the test, or as the real command."""

import asyncio
import sys
import threading

from amp_cli.team.discord import surface
from amp_cli.team.discord.login import DiscordOptions
from amp_cli.team.model import Tier
from tests.discord_surface.standin import point_at
from tests.discord_surface.world import THREAD
from tests.team.driver import PATIENCE_SECONDS, Driver, Thread, until


def history(standin, channel):
    """Return [(author, text)] of a channel, given as itself or by name."""
    with standin as world:
        channel = world.find(channel) if isinstance(channel, str) else channel
        return [
            (post["author"]["username"] if "webhook_id" in post else "human", post["content"])
            for post in world.messages[channel["id"]]
        ]


class Bot(Driver):
    """Drives the team as people in the server would."""

    def __init__(self, team, cast, standin, surfaces):
        super().__init__(team, None, cast)
        self.standin, self.reports, self._surfaces = standin, [], surfaces
        self._thread = self.error = None
        self.people = {Tier.OWNER: standin.world.owner}

    def start(self, **options):
        """Start the surface, and raise what stops it from coming up."""

        async def run():
            self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
            try:
                await surface.serve(
                    self.team, DiscordOptions(**options), self.reports.append, self.cast.load
                )
            except asyncio.CancelledError:
                pass
            except Exception as error:
                self.error = error

        self._surfaces.clear()
        self._thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
        self._thread.start()

    def up(self, **options):
        self.stop()
        self.start(**options)
        self.settle()

    def stop(self):
        if self._thread and self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join(PATIENCE_SECONDS)
            assert not self._thread.is_alive()
        self._thread = None
        self.check()

    def check(self):
        error, self.error = self.error, None
        if error:
            self._thread.join() if self._thread else None
            raise error

    def settle(self):
        if self._thread:
            until(lambda: self.check() or self._is_idle())

    def _is_idle(self):
        """Look in the surface's own thread, where nothing moves meanwhile."""
        looked, result = threading.Event(), []

        def look():
            shown, team = self._surfaces[0], self.team
            socket = shown._server.client.ws
            session = socket and self.standin.sessions.get(socket.session_id)
            result.append(
                session
                and socket.sequence == len(session.events)
                and not any("on_" in task.get_name() for task in asyncio.all_tasks())
                and not shown._retrier.open
                and not team.unfinished()
                and shown._layout == team.layout()
                and team.recall("discord:posted") == team.cursor()
            )
            looked.set()

        try:
            if self._surfaces:
                self._loop.call_soon_threadsafe(look)
        except RuntimeError:  # it has just stopped
            return False
        return bool(self._surfaces) and looked.wait(1) and result[0]

    def reported(self, words):
        return until(lambda: self.check() or [line for line in self.reports if words in line])

    def write(self, name, text, author=None, **how):
        with self.standin as world:
            return world.write(world.find(name), author or world.owner, text, **how)

    def post(self, name, text, *, tier=Tier.OWNER, files=None, replied_to=None):
        with self.standin as world:
            posts = world.messages[world.find(name)["id"]]
            theirs = [p for p in posts if p["author"]["username"].lower() == replied_to]
        how = {"files": files, "reply_to": theirs[-1] if replied_to else None}
        id = self.write(name, text, self.people[tier], **how)["id"]
        until(lambda: self.check() or id in [m.outside_id for m in self.team.feed(0, 10_000)])

    def command(self, name, line, tier=Tier.OWNER):
        id = self.write(name, line, self.people[tier])["id"]

        def answer():
            self.check()
            messages = self.team.feed(0, 10_000)
            typed = next((m for m in messages if m.outside_id == id), None)
            return typed and [m.text for m in messages if m.id > typed.id and m.chain is None]

        text = until(answer)[0]
        until(lambda: ("amp", text) in self.history(name))
        return text

    def categories(self):
        with self.standin as world:
            return world.tree()

    def history(self, name):
        return history(self.standin, name)

    def threads(self, name):
        with self.standin as world:
            return [
                Thread(thread["name"], thread["thread_metadata"]["archived"], self.history(thread))
                for thread in world.children(world.find(name)["id"], THREAD)
            ]


if __name__ == "__main__":  # python -m tests.discord_surface.bot URL ARGUMENTS
    from amp_cli.cli import main

    point_at(sys.argv.pop(1))
    main()
