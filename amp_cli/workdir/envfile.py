"""Reading .env and inherited variables: settings and identity."""

import io
import re
from collections.abc import Mapping

from msgspec import Struct, field

from amp_cli.errors import ConfigError
from amp_cli.workdir.source import FIELDS, Source, make_source, unwrap

# The variables for FIELDS: amp's own, then those of Agent Mailer's watcher.
_FAMILIES = (
    ("AMP_BROKER_URL", "AMP_AGENT_ID", "AMP_AGENT_ADDRESS", "AMP_API_KEY"),
    tuple(f"AGENT_MAILER_{name}" for name in ("BROKER_URL", "AGENT_ID", "ADDRESS", "API_KEY")),
)
# Passing over a line for one of these would change who answers, or where a prompt is sent.
_SETTINGS = {
    *("AMP_RUNTIME", "AMP_MODEL", "AMP_ALLOW_HTTP", "SSL_CERT_FILE"),
    *("OPENAI_BASE_URL", "OPENAI_API_KEY", "DISCORD_BOT_TOKEN"),
}
# A line, or several where a quoted value runs on.
_STATEMENT = r"""(?=\S)(?:[^\r\n=#]*=[ \t]*(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'))?[^\r\n]*"""
# As YAML, JSON, cmd and PowerShell write one, but not a shell's use of $NAME.
_ANY_ASSIGNMENT = r"""(?<![\w${])(\w+)["']?[ \t]*[=:：](.+)"""


class EnvFile(Struct):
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
    found, text = EnvFile(), text.replace("\ufeff", "")
    number, counted = 1, 0
    for statement in re.finditer(_STATEMENT, text, re.DOTALL):
        if statement[0].startswith("#"):
            continue
        key, raw = _parse_statement(statement[0])
        variable, value = unwrap(key), unwrap(raw or "")
        is_setting = variable.upper() in _SETTINGS
        # In double quotes, the \n of a Windows path is a line break.
        garbled = is_setting and ("\ufffd" in value or not value.isprintable())
        if variable.isidentifier() and raw is not None and not garbled:
            if value not in (f"${variable}", f"${{{variable}}}"):  # which leave it as inherited
                found.variables[variable.upper() if is_setting else variable] = value
        else:
            number += text.count("\n", counted, counted := statement.start())
            _note_faulty_line(found, name, number, statement[0])
    found.sources += variable_sources(name, found.variables)
    return found


def _parse_statement(statement: str) -> tuple[str, str | None]:
    """One at a time, because python-dotenv tells only its log which ones it passed over."""
    import logging

    from dotenv import dotenv_values

    def quiet(_: logging.LogRecord) -> bool:
        return False

    logging.getLogger("dotenv.main").addFilter(quiet)
    values = dotenv_values(stream=io.StringIO(statement), interpolate=False)
    logging.getLogger("dotenv.main").removeFilter(quiet)
    return next(iter(values.items()), ("", None))


def _note_faulty_line(found: EnvFile, name: str, number: int, line: str) -> None:
    def problem(variable: str) -> ConfigError:
        return ConfigError(
            f"Line {number} of {name} does not set {variable} in a form that amp can read.",
            hint=f"Write it as {variable}=value with no quotes, and save the file as UTF-8.",
        )

    for variable in (v for family in _FAMILIES for v in family if v in line.upper()):
        found.sources.append(Source(name, declared=True, problem=problem(variable)))
    for variable, value in re.findall(_ANY_ASSIGNMENT, line):
        found.unread[variable] = unwrap(value)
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
