"""A client for the Chat Completions API: bounded in time and size, and stoppable."""

import json
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from threading import Event, Thread
from typing import Any

import httpx
import msgspec

from amp_cli.client.retry import Patience, Trouble, retry_after
from amp_cli.errors import ConfigError, RuntimeFailed, Unreachable
from amp_cli.protocol.urls import is_loopback
from amp_cli.runtimes import process
from amp_cli.runtimes.base import Host, RuntimeSpec

DEFAULT_BASE_URL = "https://api.openai.com/v1"
MAX_ATTEMPTS = 5

_HINT = "Nothing was sent. Check OPENAI_BASE_URL, OPENAI_API_KEY and the model's name."


class Function(msgspec.Struct):
    """What a model wants called; `arguments` is JSON."""

    name: str
    arguments: str = ""


class ToolCall(msgspec.Struct):
    """One call, whose result must quote `id`."""

    id: str
    function: Function


class ModelMessage(msgspec.Struct):
    """The model's words, or its calls."""

    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class _Choice(msgspec.Struct):
    # Kept whole, to be sent back: some endpoints sign their tool calls in fields of their own.
    message: dict[str, Any]
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


def check_settings(settings: Mapping[str, str]) -> None:
    """Refuse a URL or key that no request could succeed with."""
    key = _key(settings)
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(
            "OPENAI_API_KEY holds a character that no key has.", hint="Copy it again."
        )
    if _url(settings).host == "api.openai.com" and not key:
        raise ConfigError(
            "OPENAI_API_KEY is not set.",
            hint="Put it in .env, or set OPENAI_BASE_URL to your own endpoint, "
            "such as http://localhost:11434/v1 for Ollama.",
        )


class Endpoint:
    """One turn's connection. All its requests and retries share the turn's time limit."""

    def __init__(self, spec: RuntimeSpec, host: Host) -> None:
        self._host = host
        self._timeout_seconds = spec.timeout_seconds
        self._deadline = time.monotonic() + spec.timeout_seconds
        url, key = _url(host.settings), _key(host.settings)
        self._url = url.copy_with(path=url.path.rstrip("/") + "/chat/completions")
        self._name = f"The model endpoint at {url.netloc.decode()}"
        try:
            # A transport of our own keeps proxies out, and for plain HTTP loads no certificates.
            direct = (
                httpx.HTTPTransport(verify=url.scheme == "https") if is_loopback(str(url)) else None
            )
            self._client = httpx.Client(
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx.Timeout(spec.timeout_seconds + 1, connect=10),
                transport=direct,
            )
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            # The cause is not quoted: it may repeat a proxy's password.
            raise ConfigError(
                "Cannot use the proxy or certificate settings to reach the model.",
                hint="Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE. SOCKS needs httpx[socks].",
            ) from error

    def __enter__(self) -> "Endpoint":
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def complete(self, request: Mapping[str, Any]) -> tuple[dict[str, Any], ModelMessage]:
        """Return the model's next message, as it came and parsed."""
        attempts = count(1)

        def attempt() -> bytes:
            try:
                return self._post_interruptibly(request)
            except Trouble as trouble:
                if next(attempts) < MAX_ATTEMPTS:
                    raise
                raise Unreachable(trouble.message) from trouble

        patience = Patience(seconds=self._deadline - time.monotonic(), stop=self._host.stop)
        try:
            body = patience.persist(attempt)
            choice = msgspec.json.decode(body, type=_Completion).choices[0]
            message = msgspec.convert(choice.message, ModelMessage)
        except Unreachable as error:
            raise RuntimeFailed(error.message, hint=_HINT) from error
        except (msgspec.DecodeError, UnicodeError, IndexError) as error:
            raise self._failure("did not answer with a chat completion", str(error)) from error
        if choice.finish_reason in ("length", "content_filter"):
            raise process.failure(
                f"The model's reply was cut short ({choice.finish_reason})",
                "",
                self._host,
                "Nothing was sent. Give the model a larger context, or share less with it.",
            )
        return choice.message, message

    def _post_interruptibly(self, request: Mapping[str, Any]) -> bytes:
        """Post on a thread, because a blocked read would not notice the host's stop."""
        outcome: Future[bytes] = Future()
        ended = Event()

        def work() -> None:
            try:
                outcome.set_result(self._post(request))
            except Exception as error:
                outcome.set_exception(error)
            ended.set()

        Thread(target=work, daemon=True).start()
        if not process.wait(ended, self._host, self._deadline - time.monotonic()):
            raise self._failure(f"gave no reply in {self._timeout_seconds:g} s")
        return outcome.result()

    def _post(self, request: Mapping[str, Any]) -> bytes:
        body = bytearray()
        try:
            with self._client.stream("POST", self._url, json=request) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > process.MAX_OUTPUT_BYTES:
                        raise self._failure(f"sent over {process.MAX_OUTPUT_BYTES >> 20} MiB")
        except httpx.HTTPError as error:
            failure = self._failure("cannot be reached", str(error))
            raise Trouble(failure.message, hint=_HINT) from error
        if response.is_success:
            return bytes(body)
        status = response.status_code
        failure = self._failure(f"answered {status}", _reason(body))
        if status not in (408, 429) and status < 500:
            raise failure
        pause = retry_after(response.headers.get("Retry-After", ""), datetime.now(UTC))
        raise Trouble(failure.message, hint=_HINT, retry_after_seconds=pause)

    def _failure(self, what: str, detail: str = "") -> RuntimeFailed:
        return process.failure(f"{self._name} {what}", detail, self._host, _HINT)


def _reason(body: bytearray) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace")


def _key(settings: Mapping[str, str]) -> str:
    return settings.get("OPENAI_API_KEY", "").strip()


def _url(settings: Mapping[str, str]) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(settings.get("OPENAI_BASE_URL", "").strip() or DEFAULT_BASE_URL)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError(
        "OPENAI_BASE_URL is not an http or https URL.",
        hint="Write it in full, such as http://localhost:11434/v1.",
    )
