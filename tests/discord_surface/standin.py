"""A `World` served over loopback as Discord's HTTP API and gateway, with faults on demand."""

import asyncio
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import discord
import yarl
from aiohttp import web

from tests.discord_surface.world import ROUTES, TOKEN, Refusal, World, check

DISPATCH, HEARTBEAT, IDENTIFY, RESUME, INVALID_SESSION, HELLO, HEARTBEAT_ACK = 0, 1, 2, 6, 9, 10, 11
MESSAGE_CONTENT = 1 << 15
REQUESTS_PER_SECOND = 50


def point_at(url, assign=setattr):
    """Have discord.py talk to a stand-in, and to nothing else."""
    assert yarl.URL(url).host == "127.0.0.1"
    assign(discord.http.Route, "BASE", f"{url}/api/v10")
    gateway = yarl.URL(url).with_scheme("ws") / "gateway"
    assign(discord.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", gateway)


@dataclass
class Fault:
    """What happens to requests that match: a status, "drop" (the connection) or "hang"."""

    pattern: str
    outcome: int | str
    times: float = 1
    skip: int = 0
    lands: bool = False  # whether the request takes effect all the same
    code: int = 0
    hits: int = 0


@dataclass
class Session:
    events: list = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class StandIn:
    """Runs in a thread of its own. `with standin as world:` looks or acts between two requests."""

    def __init__(self):
        self.faults, self.requests, self.refusals, self.bugs = [], [], [], []
        self.intent_enabled, self.gateway_up = True, True
        self.sessions, self.identified, self.resumed = {}, 0, 0
        self._socket, self._lock, self._loop = None, threading.RLock(), asyncio.new_event_loop()
        self._second_ends, self._allowance = 0, 0
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        self.world = World(self._dispatch, f"{self.url}/files")

    def __enter__(self):
        self._lock.acquire()
        return self.world

    def __exit__(self, *error):
        self._lock.release()

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def fail(self, pattern, outcome, **how):
        """Add a fault for requests whose "METHOD /path" matches."""
        fault = Fault(pattern, outcome, **how)
        self.faults.append(fault)
        return fault

    def disconnect(self, *, resumable=True, code=4000):
        """Close the gateway, and keep the bot waiting there until `gateway_up` is set again."""
        self.gateway_up = False
        if not resumable:
            self.sessions = {}
        self._run(self._socket.close(code=code))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(20)

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/api/v10{path:.*}", self._api)
        app.router.add_get("/gateway", self._gateway)
        app.router.add_get("/files/{id}", self._file)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _file(self, request):
        content = self.world.files.get(request.match_info["id"])
        return web.Response(body=content, status=404 if content is None else 200)

    async def _api(self, request):
        line = f"{request.method} {request.match_info['path']}"
        body = {"body": await request.json(loads=_loads)} if request.can_read_body else {}
        if "Authorization" in request.headers and (wait_seconds := self._global_wait()):
            return _json({"message": "Slow down", "retry_after": wait_seconds, "global": True}, 429)
        self.requests.append(line)
        fault = self._fault_for(line)
        if not fault or fault.lands:
            with self._lock:
                response = self._answer(request, line, body)
        if not fault:
            return response
        fault.hits += 1
        if fault.outcome == "hang":
            await asyncio.Event().wait()
        if fault.outcome == "drop":
            request.transport.abort()
            return web.Response()
        if fault.outcome == 429:
            return _json({"message": "Slow down", "retry_after": 0.02, "global": False}, 429)
        return _json({"message": "Injected", "code": fault.code}, fault.outcome)

    def _global_wait(self):
        now = time.monotonic()
        if now >= self._second_ends:
            self._second_ends, self._allowance = now + 1, REQUESTS_PER_SECOND
        self._allowance -= 1
        return self._second_ends - now if self._allowance < 0 else 0

    def _fault_for(self, line):
        for fault in self.faults:
            if fault.hits < fault.times and re.search(fault.pattern, line):
                if not fault.skip:
                    return fault
                fault.skip -= 1
        return None

    def _answer(self, request, line, body):
        path = request.match_info["path"]
        try:
            signed = request.headers.get("Authorization") == f"Bot {TOKEN}"
            check(signed or path.startswith("/webhooks/"), 401, 0, "401: Unauthorized")
            for method, pattern, handler in ROUTES:
                if method == request.method and (found := pattern.fullmatch(path)):
                    result = handler(self.world, *found.groups(), **body, **request.query)
                    return web.Response(status=204) if result is None else _json(result)
            raise NotImplementedError(line)
        except Refusal as refusal:
            self.refusals.append((line, refusal.code))
            return _json({"message": refusal.message, "code": refusal.code}, refusal.status)
        except Exception as error:
            self.bugs.append(error)
            raise

    def _dispatch(self, event, data, only=None):
        for session in [only] if only else self.sessions.values():
            frame = {"op": DISPATCH, "t": event, "s": len(session.events) + 1, "d": data}
            session.events.append(json.dumps(frame))
            self._loop.call_soon_threadsafe(session.news.set)

    async def _gateway(self, request):
        while not self.gateway_up:
            await asyncio.sleep(0.01)
        self._socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": HELLO, "d": {"heartbeat_interval": 41250}})
        pump = None
        try:
            async for frame in socket:
                op, data = frame.json()["op"], frame.json()["d"]
                if op == HEARTBEAT:
                    await socket.send_json({"op": HEARTBEAT_ACK})
                elif data["token"] != TOKEN:
                    await socket.close(code=4004)
                elif op == IDENTIFY and data["intents"] & MESSAGE_CONTENT > self._intents():
                    await socket.close(code=4014)
                elif op == IDENTIFY:
                    pump = asyncio.create_task(_pump(self._identify(), socket, 0))
                elif op == RESUME and (session := self.sessions.get(data["session_id"])):
                    self.resumed += 1
                    with self._lock:
                        self._dispatch("RESUMED", {}, session)
                    pump = asyncio.create_task(_pump(session, socket, data["seq"]))
                else:
                    await socket.send_json({"op": INVALID_SESSION, "d": False})
        finally:
            if pump:
                pump.cancel()
        return socket

    def _intents(self):
        return MESSAGE_CONTENT if self.intent_enabled else 0

    def _identify(self):
        with self as world:
            self.identified += 1
            session = self.sessions[str(self.identified)] = Session()
            ready = {"user": world.get_me(), "session_id": str(self.identified)}
            ready["guilds"] = [{"id": id, "unavailable": True} for id in world.servers]
            ready["resume_gateway_url"] = self.url.replace("http", "ws") + "/gateway"
            self._dispatch("READY", ready, session)
            if world.id in world.servers:
                self._dispatch("GUILD_CREATE", world.snapshot(), session)
        return session


async def _pump(session, socket, sent):
    with suppress(ConnectionError):
        while True:
            session.news.clear()
            while sent < len(session.events):
                await socket.send_str(session.events[sent])
                sent += 1
            await session.news.wait()


def _json(value, status=200):
    # discord.py takes a 429 without Via for a ban, and any other content type for plain text.
    headers = {"Content-Type": "application/json", "Via": "1.1 google"}
    headers |= {"X-Ratelimit-Limit": "50", "X-Ratelimit-Remaining": "49"}
    headers |= {"X-Ratelimit-Reset-After": "0.02"}
    return web.Response(body=json.dumps(value).encode(), status=status, headers=headers)


def _loads(text):
    """Discord takes an id as a number or as a string."""
    return json.loads(text, parse_int=lambda digits: digits if len(digits) > 15 else int(digits))
