"""What all tools share: one definition that gives the schema, the validation and the behaviour."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec

from amp_cli.runtimes.base import Tool
from amp_cli.team.model import Author, Channel, Job, Person, TeamRefused, Tier
from amp_cli.team.store import Store

Result = dict[str, Any]


@dataclass
class Call:
    """The setting of one tool call."""

    store: Store
    workdir: Path
    person: Person  # on whose behalf
    agent: Channel | None = None  # None when the person calls it themselves
    job: Job | None = None
    started: int | None = None  # the chain that this call began, if it caused work outside a turn
    sent: int | None = None  # the request that this call sent

    @property
    def author(self) -> Author:
        """Whose name the call's messages appear under."""
        return Author.of(self.agent or self.person)

    @property
    def in_group(self) -> bool:
        """Whether the call comes from a turn in a group."""
        return self.job is not None and self.job.cause == "group"

    def chain(self) -> int:
        """Return the chain that new work joins: the turn's, or else a new one."""
        if self.job:
            return self.job.chain
        self.started = self.started or self.store.start_chain(self.person)
        return self.started


class TeamTool(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A tool. Its fields are its arguments, and its docstring is what models are told."""

    tool: ClassVar[str]
    tier: ClassVar[Tier] = Tier.OWNER
    changes: ClassVar[bool] = True
    # The argument that tells whether a restarted turn is repeating a call in other words.
    subject: ClassVar[str | None] = None
    owner_fields: ClassVar[tuple[str, ...]] = ()  # arguments that agents are not offered

    def run(self, call: Call) -> Result:
        """Do it. If `changes`, this runs in one transaction, which a refusal rolls back."""
        raise NotImplementedError

    @classmethod
    def refusal(cls, call: Call) -> str | None:
        """Say why this caller is not offered the tool, if it is not."""
        if call.person.tier < cls.tier:
            return f"it needs the {cls.tier.name.lower()} tier, and {call.person.name} is below it"
        return None

    @classmethod
    def parse(cls, arguments: Mapping[str, Any], call: Call) -> Self:
        """Validate the arguments."""
        hidden = cls.owner_fields if call.agent or call.person.tier < Tier.OWNER else ()
        try:
            parsed = msgspec.convert(arguments, cls)
            msgspec.json.encode(parsed)  # refuses half of a surrogate pair
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            problem = re.sub(r" - at `\$\.(.*)`$", r" at `\1`", str(error)[:300])
            names = ", ".join(name for name in cls.__struct_fields__ if name not in hidden)
            raise TeamRefused(
                f"Wrong arguments for {cls.tool}: {problem}.", hint=f"It takes {names or 'none'}."
            ) from error
        for name in hidden:
            if getattr(parsed, name) is not None:
                raise TeamRefused(f"Only the owner may set {name}.", hint="Leave it out.")
        return parsed

    @classmethod
    def describe(cls, for_owner: bool) -> Tool:
        """Return the tool as models see it."""
        _, parts = msgspec.json.schema_components([cls], ref_template="{name}")
        schema = _plain(parts[cls.__name__], parts)
        del schema["description"]
        for name in () if for_owner else cls.owner_fields:
            del schema["properties"][name]
        text = " ".join(inspect.cleandoc(cls.__doc__ or "").split())
        return Tool(name=cls.tool, description=text, parameters=schema)


def _plain(schema: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
    """Drop references and unions, which some model providers refuse. A union shows one type."""
    schema = {k: v for k, v in schema.items() if k != "title" and v is not None}
    if "anyOf" in schema:
        choices = [choice for choice in schema.pop("anyOf") if choice.get("type") != "null"]
        shown = next((c for c in choices if c.get("type") in ("string", "array")), choices[0])
        return _plain(shown | schema, parts)
    if "$ref" in schema:
        return _plain(parts[schema["$ref"]], parts)
    if "enum" in schema:
        schema["type"] = "string"
    if "items" in schema:
        schema["items"] = _plain(schema["items"], parts)
    if "properties" in schema:
        schema["properties"] = {k: _plain(v, parts) for k, v in schema["properties"].items()}
    return schema
