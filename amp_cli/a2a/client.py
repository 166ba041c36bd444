"""The official A2A client, made synchronous and held to one origin.

Every request goes to the origin that the user named, whatever the card says, and no redirect is
followed. So the token goes nowhere else.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import wait
from contextlib import ExitStack
from typing import TypeVar

import httpx
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.utils import errors as a2a_errors
from anyio.from_thread import BlockingPortal, start_blocking_portal

from amp_cli import __version__
from amp_cli.a2a.proxy import MAX_JSON_BYTES
from amp_cli.client.http import (
    ANSWER_TIMEOUT_SECONDS,
    CONNECT_TIMEOUT_SECONDS,
    NEVER_SENT,
    distrusted,
    http_client,
)
from amp_cli.client.retry import Patience, Trouble, retry_after
from amp_cli.errors import AmpError, BadKey, BrokerError
from amp_cli.protocol.text import one_line

T = TypeVar("T")

Answer = types.Task | types.Message

_STOP_SECONDS = 0.05  # between looks at whether amp was asked to stop
_AFTER_ACTING = (A2AClientError, a2a_errors.InternalError, a2a_errors.InvalidAgentResponseError)


class AgentRefused(BrokerError):
    """An A2A agent turned a request down, so it did nothing."""

    code = "agent_refused"


class TaskGone(AgentRefused):
    """It does not know the task."""


class RemoteAgent:
    """One A2A agent. Each method makes one try, and raises Trouble if another might help."""

    def __init__(
        self, url: str, token: str, settings: Mapping[str, str], patience: Patience
    ) -> None:
        self.url = url
        self._token = token
        self._patience = patience
        self._http = http_client(httpx.AsyncClient, url, settings)
        self._http.timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)
        self._http.event_hooks = {"response": [_limit_size]}
        self._http.headers["Accept-Encoding"] = "identity"
        self._http.headers["User-Agent"] = f"amp/{__version__}"
        if token:
            self._http.headers["Authorization"] = f"Bearer {token}"
        self._client: Client | None = None
        self._elsewhere = ""  # the other origin that its card names
        self._cleanup = ExitStack()
        # The SDK is asynchronous, and our caller's thread may already have an event loop.
        self._portal: BlockingPortal = self._cleanup.enter_context(start_blocking_portal())
        self._cleanup.callback(self._portal.call, self._http.aclose)

    def close(self) -> None:
        """Drop the connection."""
        self._cleanup.close()

    def connect(self) -> Client:
        """Read the card, unless that has been done."""
        if self._client is None:
            try:
                card = self._run(A2ACardResolver(self._http, self.url).get_agent_card)
            except Trouble as trouble:
                trouble.may_have_landed = False
                raise
            self._client = self._client_for(card)
        return self._client

    def send(self, message: types.Message, timeout_seconds: float) -> Answer:
        """Hand over a message. An agent that makes no task holds this until it has its reply."""
        client = self.connect()
        request = types.SendMessageRequest(message=message, configuration={"history_length": 0})

        async def sending() -> Answer:
            [event] = [one async for one in client.send_message(request)]
            return event.task if event.HasField("task") else event.message

        return self._run(sending, timeout_seconds)

    def task(self, task_id: str, *, history: bool = False) -> types.Task:
        """Return a task."""
        client = self.connect()
        request = types.GetTaskRequest(id=task_id, history_length=None if history else 0)
        return self._run(lambda: client.get_task(request))

    def latest_tasks(self, context_id: str) -> list[types.Task]:
        """Return the tasks that changed last, in one context if one is given."""
        client = self.connect()
        request = types.ListTasksRequest(context_id=context_id, page_size=20, history_length=100)
        return list(self._run(lambda: client.list_tasks(request)).tasks)

    def cancel(self, task_id: str) -> None:
        """End a task."""
        client, request = self.connect(), types.CancelTaskRequest(id=task_id)
        self._run(lambda: client.cancel_task(request), CONNECT_TIMEOUT_SECONDS)

    def quote(self, text: str) -> str:
        """Return the agent's words, fit to be part of an error."""
        return one_line(text.replace(self._token, "<token>") if self._token else text, 500)

    def _client_for(self, card: types.AgentCard) -> Client:
        bindings = ["JSONRPC", "HTTP+JSON"]
        config = ClientConfig(
            httpx_client=self._http,
            streaming=False,
            polling=True,
            supported_protocol_bindings=bindings,
        )
        ours = httpx.URL(self.url)
        try:
            for interface in card.supported_interfaces:
                if interface.protocol_binding in bindings:
                    named = ours.join(interface.url)
                    interface.url = str(ours.copy_with(raw_path=named.raw_path))
                    if (named.scheme, named.netloc) != (ours.scheme, ours.netloc):
                        self._elsewhere = self.quote(f"{named.scheme}://{named.netloc.decode()}")
            return ClientFactory(config).create(card)
        except (ValueError, httpx.InvalidURL) as error:
            raise BrokerError(
                f"The card at {self.url} offers neither JSON-RPC nor REST, in A2A 1.0 or 0.3.",
                hint="Check the URL. amp does not speak gRPC.",
            ) from error

    def _run(self, work: Callable[[], Awaitable[T]], seconds: float = ANSWER_TIMEOUT_SECONDS) -> T:
        async def working() -> T:
            return await work()

        future, deadline = self._portal.start_task_soon(working), time.monotonic() + seconds
        try:
            while not wait([future], _STOP_SECONDS).done:
                self._patience.sleep(0)  # raises if asked to stop
                if time.monotonic() > deadline:
                    raise Trouble(f"{self.url} gave no answer in {seconds:g} seconds.", hint="")
            return future.result()
        except AmpError:
            raise
        except Exception as error:  # the SDK lets whatever a strange answer causes through
            raise self._explain(error) from error
        finally:
            future.cancel()

    def _explain(self, error: Exception) -> AmpError:
        cause, said = error.__cause__, self.quote(str(error))
        if isinstance(cause, httpx.RequestError):
            why = self.quote(str(cause)).rstrip(".") or type(cause).__name__
            return distrusted(self.url, why) or Trouble(
                f"Cannot reach the agent at {self.url}: {why}.",
                hint="Check that it is running and that its URL is right.",
                may_have_landed=not isinstance(cause, NEVER_SENT),
            )
        if isinstance(error, a2a_errors.TaskNotFoundError):
            return TaskGone(f"{self.url} no longer has this task.", hint="Start a new chat.")
        is_refusal = isinstance(error, a2a_errors.A2AError) and not isinstance(error, _AFTER_ACTING)
        if is_refusal or isinstance(error, NotImplementedError):
            return AgentRefused(f"{self.url} refused: {said}", hint="Ask whoever runs the agent.")
        if isinstance(cause, httpx.HTTPStatusError) and isinstance(error, A2AClientError):
            return self._explain_status(cause.response)
        if self._client is None:
            return self._no_card("something else")
        return Trouble(f"{self.url} failed: {said}", hint="Tell whoever runs the agent.")

    def _explain_status(self, response: httpx.Response) -> AmpError:
        status = response.status_code
        if status in (401, 403):
            what = "does not accept this token" if self._token else "wants a token"
            return BadKey(
                f"The agent at {self.url} {what} (HTTP {status}).",
                hint="Get a bearer token from its owner, and save it with the URL as a contact.",
                cli_hint="Get a bearer token from its owner, and save it: "
                f"`amp contacts add NAME {self.url} --token`.",
            )
        if status in (408, 429) or status >= 500:
            pause = response.headers.get("Retry-After", "")
            return Trouble(
                f"The agent at {self.url} answered HTTP {status}.",
                hint="Try again in a while. If it lasts, tell whoever runs it.",
                may_have_landed=status != 429,
                retry_after_seconds=retry_after(pause, self._patience.clock.now()),
            )
        what = f"a redirect (HTTP {status})" if status < 400 else f"HTTP {status}"
        if self._client is None:
            return self._no_card(what)
        hint = "Ask whoever runs the agent."
        if self._elsewhere:
            hint = f"Its card names {self._elsewhere}. amp goes there only if you give that URL."
        return AgentRefused(f"{self.url} answered with {what}.", hint=hint)

    def _no_card(self, what: str) -> BrokerError:
        return BrokerError(
            f"{self.url}/.well-known/agent-card.json gave {what}, and not an A2A agent's card.",
            hint="Check the URL. amp follows no redirect.",
        )


class _Limited(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            if (size := size + len(piece)) > MAX_JSON_BYTES:
                raise httpx.ReadError(f"its answer is over {MAX_JSON_BYTES >> 20} MiB")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit_size(response: httpx.Response) -> None:
    # Packed bytes could unpack to any size, and we did not ask for them.
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise httpx.ReadError("its answer is compressed, which amp did not ask for")
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = _Limited(response.stream)
