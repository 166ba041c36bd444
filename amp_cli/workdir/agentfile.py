"""Reading AGENT.md and SOUL.md: the identity in the header, and the profile for the prompt.

A broker inserts the owner's system prompt raw, so nothing in that section is ever identity.
"""

import re
from collections.abc import Iterator

from amp_cli.errors import ConfigError
from amp_cli.secrets import KEY_PREFIX, KEY_SHAPE, UUID_SHAPE, hide_keys
from amp_cli.workdir.source import Source, make_source, tidy, unwrap
from amp_cli.workdir.textfile import plain_newlines

_LABELS = {
    "brokerurl": "broker_url",
    "agentid": "agent_id",
    "agentaddress": "address",
    "apikey": "api_key",
}
# Any document may use these words, so they count only before a value of the right shape.
_LOOSE_LABELS = {
    "broker": ("broker_url", "(?i)https?://"),
    "id": ("agent_id", UUID_SHAPE),
    "address": ("address", "[^@]*@"),
}
_PROMPT_TITLES = ("system prompt", "提示词")
_HEADER_TITLES = ("identity", "身份", "broker", "agent mailer", "connection")
_GENERATED_TITLES = ("security note / ", "邮箱协议", "auto-watch (claude code only)")
_GENERATED_ENDINGS = ("`agent-mailer --help`.", "dead-letter / doctor).", "\n```")
_ADDRESS_SHAPE = r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*"


def read_agent_file(name: str, text: str) -> tuple[Source, str]:
    """Return what the file says about the identity, and its profile."""
    text = plain_newlines(text).replace("\ufeff", "")
    profile, generated = _split_generated(text)
    profile = hide_keys(profile)
    try:
        return _source(name, _before_prompt(text), generated), profile
    except ConfigError as problem:
        return Source(name, declared=True, problem=problem), profile


def _source(name: str, lines: list[str], generated: str) -> Source:
    values: dict[str, str | None] = {}
    fields, prose = _header(lines), "\n".join(lines)
    if not _is_for_a_broker(fields, prose + generated):
        return Source(name)
    for field, text in fields:
        value = tidy(field, text, name)
        if value and values.get(field) not in (None, value):
            label = field.replace("_", " ").replace("url", "URL")
            raise ConfigError(
                f"{name} gives two different values for the {label}.",
                hint="Keep the right line in its header and delete the other.",
            )
        values[field] = value or values.get(field)
    declared = bool(values.keys() - {"api_key"})
    if KEY_PREFIX in prose:
        values["api_key"] = values.get("api_key") or _only(KEY_SHAPE, prose)
        if values["api_key"] and "agent_id" not in values:  # a SOUL.md in free prose
            values["agent_id"] = _only(UUID_SHAPE, prose)
            values.setdefault("address", _only(_ADDRESS_SHAPE, prose))
    elif KEY_PREFIX in generated:  # a console download has the key in its request samples
        values["api_key"] = _only(KEY_SHAPE, generated)
    elif not declared:
        return Source(name)
    return make_source(name, values, declared=declared)


def _is_for_a_broker(fields: list[tuple[str, str]], text: str) -> bool:
    """Other tools' profiles have ids, addresses and keys too, but none of a broker's shapes."""
    return KEY_PREFIX in text or any(
        field == "broker_url" or (field == "agent_id" and re.fullmatch(UUID_SHAPE, unwrap(value)))
        for field, value in fields
    )


def _only(shape: str, text: str) -> str | None:
    found: set[str] = set(re.findall(shape, text, re.ASCII))
    return found.pop() if len(found) == 1 else None


def _has_title(line: str, titles: tuple[str, ...]) -> bool:
    return any(title in line.lower() for title in titles)


def _before_prompt(text: str) -> list[str]:
    lines = []
    for line in text.split("\n"):
        opening = line.lstrip()
        titled = opening.startswith("#") or _label(line.partition(":")[0]) == "systemprompt"
        if titled and _has_title(opening, _PROMPT_TITLES):
            break
        lines.append(line)
    return lines


def _header(lines: list[str]) -> list[tuple[str, str]]:
    """Return the fields above the first `##`, or else those of a section titled like Identity."""
    section: list[str] = []
    reading = True
    for line in lines:
        if line.lstrip().startswith("##"):
            if fields := list(_fields(section)):
                return fields
            section, reading = [], _has_title(line, _HEADER_TITLES)
        elif reading:
            section.append(line)
    return list(_fields(section))


def _fields(lines: list[str]) -> Iterator[tuple[str, str]]:
    for line in _outside_blocks(lines):
        line = line.replace("：", ":").strip()
        if line.startswith("|"):
            line = line.strip("|").replace("|", ":", 1)
        label, colon, value = line.partition(":")
        label = _label(label)
        if colon and label in _LABELS:
            yield _LABELS[label], _value(_LABELS[label], value)
        elif colon and label in _LOOSE_LABELS:
            field, shape = _LOOSE_LABELS[label]
            if re.match(shape, value := _value(field, value)):
                yield field, value


def _label(text: str) -> str:
    return "" if len(text) > 60 else "".join(filter(str.isalpha, text)).lower()


def _value(field: str, text: str) -> str:
    text = unwrap(text.partition("<!--")[0].removeprefix("__ "))
    if field != "address":  # an address may hold spaces and brackets
        for remark in (" (", " #", "（"):
            text = text.partition(remark)[0]
        text = unwrap(text.rstrip(" .,;。"))
    if text.startswith("[") and text.endswith(")"):  # an editor made it a link
        text = text[:-1].partition("](")[2].removeprefix("mailto:")
    if text.startswith("<") and text.endswith(">") and field in ("broker_url", "address"):
        text = text[1:-1]
    return text


def _outside_blocks(lines: list[str]) -> list[str]:
    """Drop code fences and comments. One that never closes hides nothing."""
    kept: list[str] = []
    closer, opened_at = "", 0
    for line in lines:
        start = line.lstrip()
        kept.append(line)
        if not closer and start.startswith(("```", "~~~", "<!--")):
            closer, opened_at = "-->" if start[0] == "<" else start[:3], len(kept) - 1
            start = start.lstrip("`~")
        if closer and closer in start:
            del kept[opened_at:]
            closer = ""
    return kept


def _split_generated(text: str) -> tuple[str, str]:
    """Part the owner's text from the broker's instructions for mail, which a chat never needs."""
    own, generated = [], []
    in_generated = False
    for part in re.split(r"\n(?=###? )", text):
        title = part.partition("\n")[0]
        if title.startswith("## "):
            in_generated = _has_title(title, _GENERATED_TITLES)
        is_sample = "```" in part and _has_title(part, ("x-api-key", "/messages/", "/agents"))
        if in_generated and (title.startswith("## ") or is_sample):
            generated.append(part)
            own.append(_appended(part))
        else:
            own.append(part)
    return "\n".join(filter(None, own)).strip(), "\n".join(generated)


def _appended(part: str) -> str:
    """Return what the owner added after the last line of a generated section."""
    for ending in _GENERATED_ENDINGS:
        if ending in part:
            return part.rpartition(ending)[2].strip()
    return ""
