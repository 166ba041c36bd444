"""The one way to define a tool. A class gives its schema, its validation and its behaviour."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from amp_cli.errors import AmpError, Refused

Result = dict[str, Any]
Setting = TypeVar("Setting")

# Hosts cut or drop a longer result: Codex does above 10,000 bytes for a model it does not know.
MAX_RESULT_BYTES = 9_000


@dataclass(frozen=True, kw_only=True)
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON Schema
    read_only: bool = False


class Tool(msgspec.Struct, Generic[Setting], kw_only=True, forbid_unknown_fields=True):
    """A tool. Its fields are its arguments, and its docstring is what models are told."""

    tool: ClassVar[str]
    changes: ClassVar[bool] = True  # False if it only looks
    error: ClassVar[type[AmpError]] = Refused  # what a mistaken call raises

    def run(self, setting: Setting, /) -> Result:
        """Do it, or raise an AmpError, which the model is shown."""
        raise NotImplementedError

    @classmethod
    def among(cls, tools: Mapping[str, type[Self]], name: str) -> type[Self]:
        """Return the tool that a model named."""
        if name not in tools:
            raise cls.error(f"There is no tool {name[:40]!r}.", hint=f"Use {', '.join(tools)}.")
        return tools[name]

    @classmethod
    def parse(cls, arguments: Mapping[str, Any], hidden: tuple[str, ...] = ()) -> Self:
        """Validate a call. Models quote numbers, and send null for what they leave out."""
        given = {key: value for key, value in arguments.items() if value is not None}
        try:
            parsed = msgspec.convert(given, cls, strict=False)
            msgspec.json.encode(parsed)  # refuses half of a surrogate pair
        except (msgspec.ValidationError, UnicodeError) as error:
            problem = re.sub(r" - at `\$\.(.*)`$", r" at `\1`", str(error)[:300])
            names = ", ".join(name for name in cls.__struct_fields__ if name not in hidden)
            raise cls.error(
                f"Bad arguments for {cls.tool}: {problem}.", hint=f"It takes {names or 'none'}."
            ) from error
        if name := next(filter(given.__contains__, hidden), None):
            raise cls.error(f"Only the owner may set {name}.", hint="Leave it out.")
        return parsed

    @classmethod
    @cache
    def spec(cls, hidden: tuple[str, ...] = ()) -> ToolSpec:
        """Describe the tool, without its `hidden` arguments."""
        _, parts = msgspec.json.schema_components([cls], ref_template="{name}")
        schema = _plain(parts[cls.__name__], parts)
        del schema["description"]
        for name in hidden:
            del schema["properties"][name]
        text = " ".join(inspect.cleandoc(cls.__doc__ or "").split())
        return ToolSpec(
            name=cls.tool, description=text, parameters=schema, read_only=not cls.changes
        )


@dataclass(frozen=True, kw_only=True)
class Toolbox:
    """Tools for one turn. They run in amp's own process, whichever runtime calls them."""

    tools: Sequence[ToolSpec]
    call: Callable[[str, Mapping[str, Any]], Mapping[str, Any]]  # may raise AmpError
    env: Mapping[str, str] = field(default_factory=dict)  # how an --exec program reaches them

    @classmethod
    def of(cls, setting: Setting, *tools: type[Tool[Setting]]) -> "Toolbox":
        """Return a box of `tools` that run in `setting`."""
        named = {tool.tool: tool for tool in tools}
        return cls(
            tools=[tool.spec() for tool in tools],
            call=lambda name, arguments: Tool.among(named, name).parse(arguments).run(setting),
        )

    @classmethod
    def joined(cls, *boxes: "Toolbox | None") -> "Toolbox":
        """Return one box with the tools of all."""
        given = [box for box in boxes if box]
        owners = {tool.name: box for box in given for tool in box.tools}

        def call(name: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
            if name not in owners:
                raise Refused(f"There is no tool {name[:40]!r}.")
            return owners[name].call(name, arguments)

        return cls(
            tools=[tool for box in given for tool in box.tools],
            call=call,
            env={name: value for box in given for name, value in box.env.items()},
        )


def page(text: str, offset: int, room_bytes: int = MAX_RESULT_BYTES) -> Result:
    """Return as much of `text`, from `offset` on, as every host passes whole to its model."""
    start = max(offset, 0)
    part = text[start : start + room_bytes]
    while (size := json_size(part)) > room_bytes:
        part = part[: len(part) * room_bytes // size]
    end = start + len(part)
    return {"text": part, "next_offset": end if end < len(text) else None}


def fitting(name: str, items: Iterable[object], limit: int) -> Result:
    """Return the first `limit` items, or as many as fit in a result, and whether there are more."""
    kept: list[object] = []
    room = MAX_RESULT_BYTES
    for item in items:
        room -= json_size(item) + 2
        if room < 0 or len(kept) == limit:
            return {name: kept, "more": True}
        kept.append(item)
    return {name: kept, "more": False}


def json_size(value: object) -> int:
    """Return the bytes that a value takes in a result."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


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
