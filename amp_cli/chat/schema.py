"""Checking a peer's JSON against the user's JSON Schema, with nothing fetched."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from amp_cli.errors import ConfigError
from amp_cli.protocol.text import one_line
from amp_cli.workdir.textfile import parse_json, read_text

Schema: TypeAlias = dict[str, Any] | bool


def read_schema(path: Path) -> Schema:
    """Read a schema file, and refuse it now if it could not be used later."""
    try:
        schema: Schema = parse_json(read_text(path))
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON: {error}.", hint="Correct it there.") from error
    check_schema(schema)
    return schema


def check_schema(schema: Schema) -> None:
    """Raise ConfigError unless this is a valid JSON Schema."""
    from jsonschema import SchemaError
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict | bool):
        raise ConfigError("A schema must be a JSON object.", hint='Try {"type": "object"}.')
    if isinstance(schema, dict) and not isinstance(schema.get("$schema", ""), str):
        raise ConfigError("The schema's $schema is not a URL.", hint="Correct it, or remove it.")
    validator = _validator(schema)
    if isinstance(schema, dict) and schema and schema.keys().isdisjoint(validator.VALIDATORS):
        # Unknown keywords are ignored, so a sample answer or a wrapped schema would pass anything.
        raise ConfigError(
            "The schema checks nothing: its top level has no keyword such as type or properties.",
            hint="Give the JSON Schema itself, not a sample answer or an object around it.",
        )
    try:
        validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(
            f"The schema is not valid at {error.json_path}: {one_line(error.message)}.",
            hint="Correct it there.",
        ) from error
    root = Resource.from_contents(schema, DRAFT202012)
    _check_references(Registry().resolver_with_root(root), root)


def _check_references(resolver: Any, part: Any) -> None:
    from referencing.exceptions import Unresolvable

    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(part.contents, dict) and keyword in part.contents:
            try:
                resolver.lookup(part.contents[keyword])
            except Unresolvable as error:
                raise ConfigError(
                    f"The schema refers to {one_line(part.contents[keyword])}, "
                    "which is not inside it.",
                    hint="amp fetches nothing: copy that part into $defs.",
                ) from error
    for inner in part.subresources():
        _check_references(resolver.in_subresource(inner), inner)


def mismatch(text: str, schema: Schema) -> str | None:
    """Say why `text` is not JSON that fits the schema, or return None if it is."""
    import msgspec
    from jsonschema.exceptions import best_match

    try:
        # Unlike the standard parser, this one refuses NaN and numbers that overflow.
        error = best_match(_validator(schema).iter_errors(msgspec.json.decode(text)))
    except (msgspec.DecodeError, RecursionError) as problem:
        return f"it is not JSON ({one_line(str(problem))})"
    return None if error is None else f"at {one_line(error.json_path)}, {one_line(error.message)}"


def describe(schema: Schema) -> str:
    """Return the schema as a fenced block, for a message or a prompt."""
    return f"```json\n{json.dumps(schema, ensure_ascii=False, separators=(',', ':'))}\n```"


def _validator(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    kind = validators.validator_for(schema, default=Draft202012Validator)
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
