"""Reading .env and inherited variables: settings, identity, and which values are secret."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from amp_cli.errors import ConfigError
from amp_cli.workdir.source import FIELDS, Source, is_broker_key, make_source, unwrap

# The variables for FIELDS: amp's own, then those of Agent Mailer's watcher.
_FAMILIES = (
    ("AMP_BROKER_URL", "AMP_AGENT_ID", "AMP_AGENT_ADDRESS", "AMP_API_KEY"),
    tuple(f"AGENT_MAILER_{name}" for name in ("BROKER_URL", "AGENT_ID", "ADDRESS", "API_KEY")),
)
KEY_VARIABLES = (*(family[-1] for family in _FAMILIES), "DISCORD_BOT_TOKEN")
# Passing over a line for one of these would change who answers, or where a prompt is sent.
_SETTINGS = {
    *("AMP_RUNTIME", "AMP_MODEL", "AMP_ALLOW_HTTP", "SSL_CERT_FILE"),
    *("OPENAI_BASE_URL", "OPENAI_API_KEY", "DISCORD_BOT_TOKEN"),
}
# As YAML, JSON, cmd and PowerShell write one, but not a shell's use of $NAME.
_ANY_ASSIGNMENT = r"""(?<![\w${])(\w+)["']?[ \t]*[=:：](.+)"""

MIN_SECRET_CHARS = 6
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS")
_SHORT_SECRET_WORDS = {"PASS", "PWD", "PW", "PAT", "AUTH", "SALT", "COOKIE"}
_PUBLIC_WORDS = {"PUBLIC", "PUBLISHABLE", "SORT", "PARTITION", "PRIMARY", "CACHE", "PROJECT"}
_PLAIN_ENDINGS = {
    *("ID", "IDS", "NAME", "USER", "USERNAME", "EMAIL", "ADDRESS", "HOST", "PORT", "MODEL"),
    *("FILE", "PATH", "DIR", "SHA", "COMMIT", "VERSION", "REGION", "BUCKET", "HEADER", "TYPE"),
    *("TTL", "SECONDS", "MS", "EXPIRY", "TIMEOUT", "LIMIT", "LENGTH", "ALGORITHM", "PREFIX"),
}
# Values that protect nothing, and that honest text is full of.
_STOCK_VALUES = {
    *("password", "passwd", "pass", "pwd", "secret", "token", "changeme", "example", "dummy"),
    *("postgres", "mysql", "redis", "root", "admin", "guest", "user", "test", "default"),
    *("enabled", "disabled", "required", "optional", "ollama", "lm-studio", "not-needed"),
    *("redacted", "placeholder", "mypassword", "mysecretpassword", "development", "x-oauth-basic"),
    "tiger",  # of scott:tiger, in database manuals
}
# Digits and then punctuation are a port, and the @ belongs to whatever follows the URL.
_URL_PASSWORD = r"""://[^\s/:@"'\[]{0,200}:(?!\d+[?#,;)])([^\s/@"'`]{1,200})@[\w\[]"""


@dataclass
class EnvFile:
    """What a .env holds. Other programs share the file, so only amp's own lines must be right."""

    variables: dict[str, str] = field(default_factory=dict)  # with nothing expanded
    sources: list[Source] = field(default_factory=list)  # what it says about the identity
    unread: dict[str, str] = field(default_factory=dict)  # what faulty lines seem to set
    problem: ConfigError | None = None  # a faulty line that was meant as one of amp's settings

    @property
    def is_for_amp(self) -> bool:
        """Say whether it has any line that amp would use."""
        return bool(self.sources or self.problem) or not _SETTINGS.isdisjoint(self.variables)


def parse_env(name: str, text: str) -> EnvFile:
    """Read the text of a .env."""
    from dotenv.parser import parse_stream  # `dotenv_values` would log bad lines and go on

    found = EnvFile()
    for binding in parse_stream(io.StringIO(text.replace("\ufeff", ""))):
        variable, value = unwrap(binding.key or ""), unwrap(binding.value or "")
        is_setting = variable.upper() in _SETTINGS
        # In double quotes, the \n of a Windows path is a line break.
        garbled = is_setting and ("\ufffd" in value or not value.isprintable())
        if variable.isidentifier() and binding.value is not None and not garbled:
            if value not in (f"${variable}", f"${{{variable}}}"):  # which leave it as inherited
                found.variables[variable.upper() if is_setting else variable] = value
        elif binding.error or binding.key:
            line = binding.original.string
            number = binding.original.line + line[: len(line) - len(line.lstrip())].count("\n")
            _note_faulty_line(found, name, number, line)
    found.sources += variable_sources(name, found.variables)
    return found


def _note_faulty_line(found: EnvFile, name: str, number: int, line: str) -> None:
    def problem(variable: str) -> ConfigError:
        return ConfigError(
            f"Line {number} of {name} does not set {variable} in a form that amp can read.",
            hint=f"Write it as {variable}=value with no quotes, and save the file as UTF-8.",
        )

    for variable in (v for family in _FAMILIES for v in family if v in line.upper()):
        found.sources.append(Source(name, declared=True, problem=problem(variable)))
    for variable, value in re.findall(_ANY_ASSIGNMENT, line):
        found.unread[variable] = value
        if variable.upper() in _SETTINGS:
            found.problem = found.problem or problem(variable.upper())


def variable_sources(name: str, variables: Mapping[str, str]) -> list[Source]:
    """Return the identity that each family of variables gives."""
    upper = {variable.upper(): value for variable, value in variables.items()}
    return [
        make_source(name, dict(zip(FIELDS, map(upper.get, family), strict=True)))
        for family in _FAMILIES
        if not upper.keys().isdisjoint(family)
    ]


def secret_values(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield a label and the value of each secret. Ports, names, ids and plain URLs are not."""
    for name, raw in variables.items():
        value = unwrap(raw)
        if "://" in value:
            for password in url_passwords(value):
                for spelling in dict.fromkeys((password, unquote(password))):
                    if len(spelling) >= MIN_SECRET_CHARS:
                        yield f"the password of {name}", spelling
            for parameter, given in parse_qsl(value.partition("?")[2]):
                if len(given) >= MIN_SECRET_CHARS and _is_secret(parameter, given):
                    yield f"the {parameter} of {name}", given
            if "WEBHOOK" in name.upper() and _is_random(value.rpartition("/")[2]):
                yield name, value.rpartition("/")[2]
        elif len(value) >= MIN_SECRET_CHARS and _is_secret(name, value):
            yield name, value


def url_passwords(text: str) -> Iterator[str]:
    """Yield the passwords inside URLs, other than placeholders."""
    if "://" in text and "@" in text:
        for found in re.finditer(_URL_PASSWORD, text):
            if not is_placeholder(found[1]):
                yield found[1]


def is_placeholder(value: str) -> bool:
    """Say whether a value only stands in for a secret."""
    value = value.lower()
    return (
        value in _STOCK_VALUES
        or value.startswith(("${", "{", "<", "[", "%s", "%(", "#{", "your", "change"))
        or (value.startswith("$") and value[1:].replace("_", "").isalpha())
        or value.endswith(("...", "…", "_password", "-password", "_here", "-here"))
        or not value.strip("x*.•")
    )


def _is_secret(name: str, value: str) -> bool:
    words = name.upper().rstrip("_0123456789").split("_")
    if is_broker_key(value) and "<" not in value:
        return not is_placeholder(value)
    if words[-1] in _PLAIN_ENDINGS or _PUBLIC_WORDS.intersection(words) or is_placeholder(value):
        return False
    if _is_path(value):
        return False
    if any(word.endswith(_SECRET_WORDS) or word in _SHORT_SECRET_WORDS for word in words):
        named_last = words[-1].endswith(_SECRET_WORDS) or words[-1] in _SHORT_SECRET_WORDS
        return named_last or not (value.isdigit() or value.isalpha())
    return _is_random(value)


def _is_path(value: str) -> bool:
    return (
        value.startswith(("./", "../", "~/", "/Users/"))
        or (value.startswith("/") and value.islower())  # base64 can begin with a slash too
        or value.endswith((".json", ".pem", ".key"))
    )


def _is_random(value: str) -> bool:
    """Say whether a value has a long unbroken run that mixes letters and digits."""
    return len(value) >= 20 and any(
        not run.isalpha() and not run.isdigit() for run in re.findall("[0-9A-Za-z]{20,}", value)
    )
