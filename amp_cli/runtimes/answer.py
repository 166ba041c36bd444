"""Only a model's whole, final answer is a reply: not its reasoning, nor a piece of it, nor its
answer to a prompt that a server cut."""

import re
from typing import Any

from amp_cli.errors import RuntimeFailed
from amp_cli.runtimes.base import Host
from amp_cli.runtimes.prompt import Prompt
from amp_cli.secrets import redact

_TAGS = "think|thinking|thought|thoughts|reasoning|seed:think|mm:think|longcat_think"
# What open models put around their reasoning, when a server passes it on as text.
_OPENS = re.compile(
    rf"<(?:{_TAGS})>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|begin_of_thought\|>|<\|think\|>"
    r"|<\|channel>(?:thought)?|<unused94>"  # Gemma
    r"|(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)"  # gpt-oss
    r"|Here are my reasoning steps:",  # Apriel
    re.IGNORECASE,
)
_CLOSES = re.compile(
    rf"</(?:{_TAGS})>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|<\|end_of_thought\|>|<\|content\|>"
    r"|<channel\|>|<unused95>|\[BEGIN FINAL RESPONSE\]"
    r"|(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>|assistantfinal",
    re.IGNORECASE,
)
_AROUND_ANSWER = re.compile(
    r"\A\s*(?:<answer>|<response>|<\|START_RESPONSE\|>|<\|begin_of_solution\|>)"
    r"|(?:</answer>|</response>|<\|END_RESPONSE\|>|<\|end_of_solution\|>|<\|return\|>|<\|end\|>"
    r"|\[END FINAL RESPONSE\])\s*\Z"
)
_QUOTED = re.compile(
    r"^ {0,3}(`{3,}|~{3,}).*?^ {0,3}\1[`~]*[ \t\r]*$|`[^`\n]+`|^(?: {4}|\t|> )[^\n]*", re.M | re.S
)
_AS_SUBJECT = re.compile(r"[,:]? (?:is|are|and|or|tags?|blocks?|marks|means|opens|closes|ends)\b")

# No tokenizer in use joins these pieces, so their number is at most that of the tokens.
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PIECE = re.compile(rf"[{_CJK}]{{1,3}}|[^\w\n]?[^\W\d{_CJK}]+|\d{{1,3}}|[^\s\w]+\n*|\n+")
_SMALLEST_CONTEXT_TOKENS = 1024

CONTEXT_HINT = (
    "Nothing was sent. Share less with the model, or ask it for less. Or give it a larger "
    "context: OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp."
)


def cut_short(why: object) -> RuntimeFailed:
    """Make the error for a reply that is not known to be whole."""
    no_room = re.search("length|tokens|context", str(why), re.IGNORECASE)
    hint = CONTEXT_HINT if no_room else "Nothing was sent. Try again."
    return RuntimeFailed(f"The model's reply was cut short ({why}).", hint=hint)


def well_formed(text: str) -> str:
    """Join the halves of surrogate pairs, which JSON can split, and replace any that is alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def cleaned(result: Any, host: Host) -> Any:
    """Return a tool's result without the host's secrets."""
    if isinstance(result, str):
        return redact(well_formed(result), host.secrets)
    if isinstance(result, dict):
        return {key: cleaned(value, host) for key, value in result.items()}
    return [cleaned(item, host) for item in result] if isinstance(result, list) else result


def without_reasoning(text: str) -> str:
    """Return the text without the model's reasoning. One that mentions a marker stays whole."""
    if not (_OPENS.search(text) or _CLOSES.search(text)):
        return text
    prose = _QUOTED.sub(lambda quoted: "`" * len(quoted[0]), text)
    kept, start = "", 0  # `start` is where the last reasoning ended
    for close in _CLOSES.finditer(prose):
        opened = _OPENS.search(prose, start, close.start())
        if opened is None:  # the chat template opened it
            if not _is_mention(prose, close):
                start = close.end()
        elif _begins_reasoning(prose, opened, start):
            kept, start = kept + text[start : opened.start()], close.end()
    opened = _OPENS.search(prose, start)
    if opened and _begins_reasoning(prose, opened, start):
        # Its end may look quoted, after a backtick that the reasoning left open.
        if not (end := _CLOSES.search(text, opened.end())):
            raise cut_short("it never stopped reasoning")
        kept, start = kept + text[start : opened.start()], end.end()
    return kept + _AROUND_ANSWER.sub("", text[start:]).lstrip(" ") if start else text


def _begins_reasoning(text: str, marker: re.Match[str], start: int) -> bool:
    """Say whether an opening marker starts its line, and is not the subject of a sentence."""
    before = text[start : marker.start()]
    first = not before.strip() or before.endswith("\n")
    return first and not _AS_SUBJECT.match(text, marker.end())


def _is_mention(text: str, marker: re.Match[str]) -> bool:
    """Say whether a closing marker with no opening one is a word in a sentence."""
    before = text[: marker.start()].rpartition("\n")[2]
    after = text[marker.end() :]
    if not before.strip():
        return _AS_SUBJECT.match(after) is not None
    if before[-1] in "\"'“(" and after[:1] in "\"'”)":
        return True
    if not before.endswith(" ") or before.rstrip()[-1] in ".!?":
        return False
    # Models leave an empty line after it. A writer goes on with the sentence, or ends it.
    return not (after.startswith("\n\n") and before.strip() not in "-*" and after.strip())


def check_read_whole(prompt: Prompt, input_tokens: int | None) -> None:
    """Refuse an answer if the server counted fewer tokens than the prompt must have.

    Ollama drops the start of a prompt that is too long, amp's rules included, and says nothing.
    """
    if not input_tokens or input_tokens < _SMALLEST_CONTEXT_TOKENS:
        return
    text = prompt.text
    if len(text) > 4 * input_tokens and input_tokens < 0.95 * len(_PIECE.findall(text)):
        raise prompt_cut(input_tokens)


def prompt_cut(input_tokens: int) -> RuntimeFailed:
    """Make the error for a prompt that the model saw only the end of."""
    return RuntimeFailed(
        f"The model's server cut the prompt to {input_tokens:,} tokens.", hint=CONTEXT_HINT
    )
