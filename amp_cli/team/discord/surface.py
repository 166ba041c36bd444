"""Running the team in a server: one connection, the team's runner, and the loop between them."""

import asyncio
import time
from asyncio import to_thread
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import discord

from amp_cli import runtimes
from amp_cli.errors import ConfigError, Unreachable
from amp_cli.runtimes import Host, Runtime, RuntimeSpec
from amp_cli.team.core import Team
from amp_cli.team.discord import login, reading
from amp_cli.team.discord.access import invite_url
from amp_cli.team.discord.channels import ServerLayout
from amp_cli.team.discord.client import FAILURES, DiscordClient, network_hint, reason
from amp_cli.team.discord.inbox import Inbox
from amp_cli.team.discord.outage import Outage
from amp_cli.team.discord.outbox import Outbox
from amp_cli.team.discord.retrying import Retrier
from amp_cli.team.discord.server import Report, Server
from amp_cli.team.history import SURFACE_TIMEOUT_SECONDS
from amp_cli.team.model import COORDINATOR, Layout, ReadRequest, TeamRefused
from amp_cli.team.rules import quoted
from amp_cli.team.runner import Runner

LOOK_SECONDS = 1.0
TYPING_SECONDS = 8.0  # Discord shows it for 10
_BAD_TOKEN = 4004  # the gateway's close code
_EVENTS = (
    *("message", "connect", "disconnect", "resumed", "socket_event_type", "guild_channel_update"),
    *("guild_available", "guild_unavailable", "guild_join", "guild_remove"),
)

Load = Callable[[RuntimeSpec, Host], Runtime]


async def serve(
    team: Team, options: login.DiscordOptions, report: Report, load: Load = runtimes.load
) -> None:
    """Run the team on Discord until cancelled."""
    with _explained():
        async with DiscordClient(login.ca_file(team)) as client:
            server = await login.join(client, team, options, report)
            async with asyncio.TaskGroup() as tasks:
                surface = Surface(server, tasks)
                for event in _EVENTS:
                    setattr(client, f"on_{event}", partial(surface.hear, event))
                tasks.create_task(_stay_connected(client))
                try:
                    await surface.run(load)
                finally:
                    surface.ended = True


@contextmanager
def _explained() -> Iterator[None]:
    try:
        try:
            yield
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None
    except discord.PrivilegedIntentsRequired as error:
        raise ConfigError(
            "The bot may not read what people write: its Message Content intent is off.",
            hint=f"Open your application at {login.PORTAL}, choose Bot, "
            "and turn on Message Content Intent.",
        ) from error
    except (discord.LoginFailure, discord.ConnectionClosed) as error:
        if isinstance(error, discord.ConnectionClosed) and error.code != _BAD_TOKEN:
            raise Unreachable(
                f"Discord closed the connection with code {error.code}.", hint="Start it again."
            ) from error
        raise ConfigError(
            f"Discord does not accept {login.TOKEN_VARIABLE}.", hint=login.TOKEN_HINT
        ) from error
    except FAILURES as error:
        raise Unreachable(f"Cannot start: {reason(error)}.", hint=network_hint(error)) from error


async def _stay_connected(client: DiscordClient) -> None:
    try:
        await client.connect()
    except AttributeError as error:
        if client.ws is not None:
            raise
        raise ConnectionError from error  # discord.py cannot retry its very first connection


class Surface:
    """Passes each change, on either side, to the part that mirrors it."""

    def __init__(self, server: Server, tasks: asyncio.TaskGroup) -> None:
        self._server, self._loop = server, asyncio.get_running_loop()
        self._invite = invite_url(server.client.application_id or 0)
        self._retrier = Retrier(tasks, server.report, self._invite)
        self._channels, self._inbox = ServerLayout(server), Inbox(server, self._retrier)
        self._available, self._changed = asyncio.Event(), asyncio.Event()
        self._layout = Layout({}, {}, ())
        self._entry: str | None = None
        self._typing: dict[str, float] = {}
        self._removed = self.ended = False
        self._outage = Outage(server.report)
        self._outage.begin()  # the first connection can keep us waiting too

    async def hear(self, event: str, *details: Any) -> None:
        """Take one of discord.py's events."""
        here = self._server.guild.id
        known = self._server.client.get_guild(here)
        match event, details:
            case _ if self.ended:
                pass
            case "message", [message]:
                self._inbox.arrive(message)
            case "connect" | "guild_remove", _ if known is None:
                self._removed = True
                self._changed.set()
            case "connect", _:  # a new session, whereas a resumed one replays what it missed
                self._inbox.doubt()
            case "disconnect", _:
                self._outage.begin()
            case "guild_unavailable", [guild] if guild.id == here:
                self._outage.begin()
            case "resumed", _ if known and not known.unavailable:
                self._outage.end()
            case "guild_available" | "guild_join", [guild] if guild.id == here:
                self._outage.end()
                self._available.set()
                self._inbox.catch_up()
                self._arrange()
            case "guild_channel_update", [_, channel]:  # the bot may have been shut out till now
                self._inbox.catch_up_in(channel.id)
            case "socket_event_type", ["CHANNEL_UPDATE" | "CHANNEL_DELETE"]:
                self._arrange()

    async def run(self, load: Load) -> NoReturn:
        """Take the team's turns and mirror them, from when the gateway has shown the server."""
        await self._available.wait()
        server, stack = self._server, ExitStack()
        runner = Runner(
            server.team, fire_schedules=True, on_change=self._wake, reader=self._read, load=load
        )
        earlier = await to_thread(server.team.cursor)  # before any turn can end
        stack.enter_context(runner)
        try:
            await self._move_in(earlier)
            outbox = Outbox(server, self._retrier, await server.recall("posted"))
            while not self._removed:
                self._changed.clear()
                runner.check()
                await self._mirror(outbox)
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOOK_SECONDS):
                        await self._changed.wait()
        finally:
            await to_thread(stack.close)  # its threads may be waiting for this loop
        raise ConfigError(
            f"The bot was removed from {quoted(server.guild.name)}.",
            hint=f"Invite it again: {self._invite}",
        )

    async def _move_in(self, earlier: int) -> None:
        """Start afresh in a server that is new to the team. Earlier messages are not posted."""
        server = self._server
        if await server.recall("server") != server.guild.id:
            layout = await to_thread(server.team.layout)
            for channel in (*layout.channels.values(), *layout.threads):
                await server.link(channel.id, None)
            await server.remember("arranged", (layout.arranged or (0,))[0])
            fresh = {"posted": earlier, "categories": {}, "deleted": [], "making": None}
            for key, value in {**fresh, "server": server.guild.id}.items():
                await server.remember(key, value)

    async def _mirror(self, outbox: Outbox) -> None:
        server, before = self._server, self._layout
        self._layout = layout = await to_thread(server.team.layout)
        moved = list(layout.categories.items()) != list(before.categories.items())
        if moved or layout.arranged != before.arranged:
            self._arrange()
        if layout.channels != before.channels:
            self._inbox.follow(layout.channels.values())
            outbox.resume()
        await outbox.collect()

        now, composing = time.monotonic(), await to_thread(server.team.composing)
        shown = {id: at for id, at in self._typing.items() if now - at < TYPING_SECONDS}
        busy = {one.channel.outside_id for one in composing}
        self._typing = {id: shown.get(id, now) for id in busy if id}
        for id in self._typing.keys() - shown.keys():
            self._retrier.ask(f"type in {id}", partial(self._type, id))

    def _arrange(self) -> None:
        if self._layout.channels:  # until then, this process is not yet the team's one surface
            self._retrier.ask("update the server's channels", self._reconcile)

    async def _reconcile(self) -> None:
        server = self._server
        await self._channels.reconcile()
        entry = (await to_thread(server.team.layout)).channels[COORDINATOR].outside_id
        if entry != self._entry:
            self._entry = entry
            server.report(
                f"The team is in {quoted(server.guild.name)}. Write in #{COORDINATOR}: "
                f"https://discord.com/channels/{server.guild.id}/{entry}"
            )

    async def _type(self, channel: str) -> None:
        with suppress(*FAILURES):
            await self._server.client.get_partial_messageable(int(channel)).typing()

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    def _read(self, request: ReadRequest) -> list[dict[str, Any]]:
        """Answer channel_read, from one of the runner's threads."""
        answer = asyncio.run_coroutine_threadsafe(reading.read(self._server, request), self._loop)
        try:
            return answer.result(SURFACE_TIMEOUT_SECONDS)
        except TimeoutError as error:
            # Not cancelled: inside a global rate limit, that leaves discord.py paused for good.
            raise TeamRefused("Discord did not answer in time.", hint="Try again.") from error
