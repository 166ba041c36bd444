"""Telling the terminal when the bot cannot hear the server, and when it can again."""

import asyncio

from amp_cli.team.discord.server import Report

GRACE_SECONDS = 5.0  # Discord asks for a brief reconnect every few hours, which is no news


class Outage:
    """Reports each outage that lasts, once, however many attempts it takes to end it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._timer: asyncio.TimerHandle | None = None
        self._reported = False

    def begin(self) -> None:
        """Note that the server's messages have stopped coming."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._announce)

    def end(self) -> None:
        """Note that they come again."""
        if self._timer:
            self._timer.cancel()
        if self._reported:
            self._report("Connected again.")
        self._timer, self._reported = None, False

    def _announce(self) -> None:
        self._reported = True
        self._report(
            "No connection to the server on Discord. "
            "amp keeps trying, and will answer what people write meanwhile."
        )
