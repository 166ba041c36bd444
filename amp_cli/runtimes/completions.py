"""A client for the Chat Completions API: bounded in time and size, and stoppable."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, count
from threading import Event, Thread
from typing import Any

import httpx
import msgspec

from amp_cli.client.retry import Patience, Trouble, retry_after
from amp_cli.errors import AmpError, ConfigError, RuntimeFailed, Unreachable
from amp_cli.protocol.urls import is_loopback
from amp_cli.protocol.usage import Usage
from amp_cli.runtimes import process
from amp_cli.runtimes.answer import CONTEXT_HINT, cut_short, well_formed
from amp_cli.runtimes.base import Host, RuntimeSpec

DEFAULT_BASE_URL = "https://api.openai.com/v1"
MAX_ATTEMPTS = 5
RATE_LIMIT_SECONDS = 90  # providers count by the minute, so a 429 is retried for this long

Json = dict[str, Any]

_HINT = "Nothing was sent. Check OPENAI_BASE_URL, OPENAI_API_KEY and the model's name."
_MISDIRECTED = (*range(300, 400), 401, 403, 404, 405)
_BUSY_HINT = "Nothing was sent. Try again later."
_QUOTA_HINT = "Nothing was sent. Check the account's credit and limits."
_OVERFLOW = re.compile(
    r"context[ _-]?(length|size|window)|prompt is too long|too many tokens", re.I
)
# Servers name an early end in many ways, so only these count as a finished answer.
_WHOLE = ("stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "eos", "eos_token")
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
_SENT_IN_PIECES = ("content", "refusal", "arguments", "reasoning", "reasoning_content")


class CalledFunction(msgspec.Struct):
    """What a model wants called. `arguments` should be JSON text, but servers differ."""

    name: str
    arguments: Any = None


class ToolCall(msgspec.Struct):
    """One call, whose result must quote `id`."""

    function: CalledFunction
    id: str | None = None


@dataclass(frozen=True)
class Completion:
    """The model's words, or its calls."""

    text: str
    calls: list[ToolCall]
    message: Json  # whole, to be sent back: some endpoints sign their calls in fields of their own
    usage: Usage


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

    def complete(self, request: Json) -> Completion:
        """Return the model's next message, if it is whole."""
        answer = self._persist(request | _STREAMED if self._host.on_text else request)
        try:
            choice = answer["choices"][0]
            message, reason = choice["message"], choice.get("finish_reason")
            calls = msgspec.convert(message.get("tool_calls") or [], list[ToolCall])
            completion = Completion(_text(message.get("content")), calls, message, _usage(answer))
        except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
            raise self._failure("did not answer with a chat completion", repr(error)) from error
        if refusal := message.get("refusal"):
            hint = "Nothing was sent. Change the goal or the brief, or use another model."
            raise process.failure("The model refused", str(refusal), self._host, hint)
        if str(reason).lower() not in _WHOLE:
            raise cut_short(reason or "the server gave no finish_reason")
        return completion

    def count_tokens(self, request: Json) -> int | None:
        """Return how many tokens of a request the server reads, if it will say."""
        with suppress(RuntimeFailed):
            return _usage(self._persist(request | {"max_tokens": 1})).input_tokens
        return None

    def _persist(self, request: Json) -> Json:
        attempts = count(1)

        def attempt() -> Json:
            try:
                return self._post_interruptibly(request)
            except Trouble as trouble:
                if trouble.status == 429 or next(attempts) < MAX_ATTEMPTS:
                    raise
                raise Unreachable(trouble.message, hint=trouble.hint) from trouble

        seconds = min(self._deadline - time.monotonic(), RATE_LIMIT_SECONDS)
        try:
            return Patience(seconds=seconds, stop=self._host.stop).persist(attempt)
        except Unreachable as error:
            raise RuntimeFailed(error.message, hint=error.hint) from error

    def _post_interruptibly(self, request: Json) -> Json:
        """Post on a thread, because a blocked read would not notice the host's stop."""
        outcome: Future[Json] = Future()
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

    def _post(self, request: Json) -> Json:
        try:
            with self._client.stream("POST", self._url, json=request) as response:
                streamed = "text/event-stream" in response.headers.get("Content-Type", "")
                chunks = self._bounded(response)
                if streamed and response.is_success:
                    answer = self._gather(chunks)
                else:
                    answer = _parse("".join(chunks))
        except httpx.HTTPError as error:
            failure = self._failure("cannot be reached", str(error))
            raise Trouble(failure.message, hint=_HINT) from error
        except (LookupError, TypeError, AttributeError, msgspec.ValidationError) as error:
            raise self._failure("did not answer with a chat completion", repr(error)) from error
        # A gateway has answered 200 by the time that its provider fails.
        match answer:
            case {"error": problem} | {"choices": [{"error": problem}, *_]} if problem:
                raise self._refusal(response, problem)
        if not response.is_success:
            raise self._refusal(response, answer.get("text") or answer)
        return answer

    def _bounded(self, response: httpx.Response) -> Iterator[str]:
        room = process.MAX_OUTPUT_BYTES
        for chunk in response.iter_text():
            if (room := room - len(chunk)) < 0:
                raise self._failure(f"sent over {process.MAX_OUTPUT_BYTES >> 20} MiB")
            yield chunk

    def _gather(self, chunks: Iterator[str]) -> Json:
        """Make one answer of a stream's events, showing its text as it comes."""
        message: Json = {"role": "assistant", "content": ""}
        calls: dict[object, Json] = {}
        choice: Json = {"message": message}
        answer: Json = {"choices": [choice]}
        for event in _events(chunks):
            answer |= {key: event[key] for key in ("usage", "error") if event.get(key)}
            for piece in event.get("choices") or ():
                choice |= {key: piece[key] for key in ("finish_reason", "error") if piece.get(key)}
                delta = piece.get("delta") or {}
                for call in delta.pop("tool_calls", None) or ():
                    # Some servers send each call whole, with no index.
                    _extend(calls.setdefault(call.pop("index", len(calls)), {}), call)
                _extend(message, delta | {"content": _text(delta.get("content"))})
                if delta.get("content") and self._host.on_text and not self._client.is_closed:
                    self._host.on_text(well_formed(message["content"]))
        if calls:
            message["tool_calls"] = list(calls.values())
        return answer

    def _refusal(self, response: httpx.Response, error: Any) -> AmpError:
        details = error if isinstance(error, dict) else {}
        status = response.status_code
        if response.is_success and isinstance(details.get("code"), int):
            status = details["code"]
        message = self._failure(
            "reported an error" if status < 300 else f"answered {status}",
            str(details.get("message") or error),
        ).message
        if status == 402 or "insufficient_quota" in str(error):
            return RuntimeFailed(message, hint=_QUOTA_HINT)
        if status != 429 and (status == 413 or _OVERFLOW.search(str(error))):
            return RuntimeFailed(message, hint=CONTEXT_HINT)
        if status in (408, 429) or status >= 500:
            pause = retry_after(response.headers.get("Retry-After", ""), datetime.now(UTC))
            return Trouble(message, hint=_BUSY_HINT, status=status, retry_after_seconds=pause)
        return RuntimeFailed(message, hint=_HINT if status in _MISDIRECTED else "Nothing was sent.")

    def _failure(self, what: str, detail: str = "") -> RuntimeFailed:
        return process.failure(f"{self._name} {what}", detail, self._host, _HINT)


def _parse(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case dict(answer) | [dict(answer)]:  # Google puts its errors in a list
                return answer
    return {"text": text}


def _events(chunks: Iterator[str]) -> Iterator[Json]:
    # Not httpx's iter_lines, which also splits at the U+2028 that a JSON string may hold.
    rest = ""
    for chunk in chain(chunks, "\n"):
        *lines, rest = (rest + chunk).split("\n")
        yield from (_parse(line[5:]) for line in lines if line.startswith("data:"))


def _extend(whole: Json, piece: Json) -> None:
    for key, value in piece.items():
        if isinstance(value, dict) and isinstance(whole.get(key), dict):
            _extend(whole[key], value)
        elif isinstance(value, list) or (isinstance(value, str) and key in _SENT_IN_PIECES):
            whole[key] = whole[key] + value if whole.get(key) else value
        elif value:
            whole[key] = value


def _text(content: Any) -> str:
    """Return a message's words. In a list, the parts of other types are reasoning."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return msgspec.convert(content or "", str)


def _usage(answer: Json) -> Usage:
    with suppress(msgspec.ValidationError, AttributeError):
        used = answer.get("usage") or {}
        counts = {
            "input_tokens": used.get("prompt_tokens"),
            "cached_tokens": (used.get("prompt_tokens_details") or {}).get("cached_tokens"),
            "output_tokens": used.get("completion_tokens"),
            "cost_usd": used.get("cost"),  # OpenRouter
        }
        return msgspec.convert(counts, Usage)
    return Usage()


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
