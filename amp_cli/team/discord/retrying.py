"""Background work that is repeated until it succeeds, each piece apart from the others."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import discord

from amp_cli.team.discord.client import FAILURES, TWO_FACTOR_REQUIRED, reason
from amp_cli.team.discord.server import Report

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 60.0  # Discord bans an address that keeps sending refused requests

Work = Callable[[], Awaitable[None]]


class Retrier:
    """Runs one piece of work at a time under each name, so a stuck channel holds up no other."""

    def __init__(self, tasks: asyncio.TaskGroup, report: Report, invite: str) -> None:
        self._tasks, self._report, self._invite = tasks, report, invite
        self.open: dict[str, asyncio.Event] = {}  # set while one more run is wanted

    def ask(self, name: str, work: Work) -> None:
        """Have `work` run once more, from its start. `name` completes "Cannot ..."."""
        if name not in self.open:
            self.open[name] = asyncio.Event()
            self._tasks.create_task(self._keep_at(name, work))
        self.open[name].set()

    async def _keep_at(self, name: str, work: Work) -> None:
        asked, failures, pause_seconds = self.open[name], 0, 0.0
        while asked.is_set() or failures:
            asked.clear()
            try:
                await work()
            except FAILURES as error:
                failures += 1
                if failures == 2:  # a single failure is not worth a line
                    self._report(f"Cannot {name}: {reason(error)}. {self._next_step(error)}")
                # Always pause, so that a request which is still on its way lands before we look.
                await asyncio.sleep(FIRST_RETRY_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_seconds):
                        await asked.wait()
                pause_seconds = min(2 * pause_seconds + FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
            else:
                if failures >= 2:
                    self._report(f"Able to {name} again.")
                failures, pause_seconds = 0, 0.0
        del self.open[name]

    def _next_step(self, error: BaseException) -> str:
        if isinstance(error, discord.HTTPException) and error.code == TWO_FACTOR_REQUIRED:
            return (
                "amp keeps trying. This server requires two-factor authentication: "
                "turn it on for the Discord account that owns the bot's application."
            )
        if isinstance(error, discord.Forbidden):
            return (
                "amp keeps trying. Check the bot's permissions there, "
                f"or invite it again: {self._invite}"
            )
        return "amp keeps trying."
