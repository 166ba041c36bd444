"""Checking a peer's JSON against the user's JSON Schema, with nothing fetched.

Patterns are JSON Schema's own (ECMA-262). They run in linear time, or, with a look-around or a
back-reference, for a bounded number of steps.
"""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from amp_cli.errors import ConfigError
from amp_cli.protocol.text import one_line
from amp_cli.workdir.textfile import parse_json, read_text

Schema: TypeAlias = dict[str, Any] | bool

MAX_DEPTH = 100
_NAMED_PARTS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_LITERALS = {"const", "enum", "default", "examples", "example"}
_CHECKS = set(
    """$ref $dynamicRef $recursiveRef type enum const format allOf anyOf oneOf not if required
    properties patternProperties additionalProperties unevaluatedProperties propertyNames
    minProperties maxProperties dependencies dependentRequired dependentSchemas items prefixItems
    additionalItems unevaluatedItems contains minItems maxItems uniqueItems pattern minLength
    maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf""".split()  # noqa: SIM905
)


def read_schema(path: Path) -> Schema:
    """Read a JSON or YAML schema with the parts it takes from other files, and check it now."""
    schema: Schema = _with_other_files(path.resolve(), _read(path))
    check_schema(schema)
    return schema


def _read(path: Path) -> Any:
    text, is_yaml = read_text(path), path.suffix.lower() in (".yaml", ".yml")
    try:
        if is_yaml:
            from amp_cli.workdir.yamlfile import parse_yaml

            return _shallow(parse_yaml(text))
        return _shallow(parse_json(text))
    except ValueError as error:
        kind = "YAML" if is_yaml else "JSON"
        raise ConfigError(
            f"{path} cannot be read as {kind}: {one_line(str(error))}.", hint="Correct it there."
        ) from error


def _with_other_files(root: Path, schema: Any) -> Any:
    """Copy what each `$ref` to a file names into `$defs`, so that the peer gets one document."""
    files, parts = {root: schema}, dict[str, Any]()
    names: dict[tuple[Path, str], str] = {}
    pending: list[tuple[Path, str]] = []

    def inward(reference: str, file: Path) -> str:
        name, _, pointer = unquote(reference).partition("#")
        if ":" in name or name.startswith(("/", "\\")) or "\0" in name:
            return reference
        target = (file.parent / name).resolve() if name else file
        if target == root:
            return "#" + reference.partition("#")[2]
        # The schema goes to the peer, so it must not be able to name just any file.
        if not (any(map(target.is_relative_to, (root.parent, Path.cwd()))) and target.is_file()):
            return reference
        if (target, pointer) not in names:
            stem = "".join(filter(str.isalnum, pointer.rpartition("/")[2] or target.stem))
            names[target, pointer] = f"{stem.encode('ascii', 'ignore').decode()}.{len(names) + 1}"
            pending.append((target, pointer))
        return f"#/$defs/{names[target, pointer]}"

    def copied(part: Any, file: Path, named: bool = False) -> Any:
        if isinstance(part, list):
            return [copied(item, file) for item in part]
        if not isinstance(part, dict):
            return part
        if named:
            return {name: copied(inner, file) for name, inner in part.items()}
        copy = {
            word: inner if word in _LITERALS else copied(inner, file, word in _NAMED_PARTS)
            for word, inner in part.items()
            if file == root or word not in ("$id", "$schema", "$defs", "definitions")
        }
        if isinstance(part.get("$ref"), str):
            copy["$ref"] = inward(part["$ref"], file)
        return copy

    whole = copied(schema, root)
    for file, pointer in pending:  # it grows as the parts are copied
        if file not in files:
            files[file] = _read(file)
        parts[names[file, pointer]] = copied(_part(files[file], file, pointer), file)
    if parts and isinstance(whole, dict) and isinstance(whole.setdefault("$defs", {}), dict):
        whole["$defs"] |= parts
    return whole


def _part(part: Any, file: Path, pointer: str) -> Any:
    for step in pointer.removeprefix("/").split("/") if pointer else ():
        inner = {str(n): item for n, item in enumerate(part)} if isinstance(part, list) else part
        key = step.replace("~1", "/").replace("~0", "~")
        part = inner.get(key) if isinstance(inner, dict) else None
    if not isinstance(part, dict | bool) or _checks_nothing(part):
        raise ConfigError(
            f"The schema refers to {one_line(f'{file.name}#{pointer}')}, where no schema stands.",
            hint="Correct that $ref.",
        )
    return part


def check_schema(schema: Schema) -> None:
    """Raise ConfigError unless this is a valid JSON Schema, whole in itself."""
    if not isinstance(schema, dict | bool):
        raise ConfigError("A schema must be a JSON object.", hint='Try {"type": "object"}.')
    if _checks_nothing(schema):
        raise ConfigError(
            "The schema checks nothing: its top level has no keyword such as type or properties.",
            hint="Give the JSON Schema itself, not a sample answer or an object around it.",
        )
    _validator(schema)


def _checks_nothing(schema: Schema) -> bool:
    # Unknown keywords are ignored, so a sample answer or a wrapped schema would pass anything.
    return isinstance(schema, dict) and bool(schema) and _CHECKS.isdisjoint(schema)


def mismatch(text: str, schema: Schema) -> str | None:
    """Say why `text` is not JSON that fits the schema, or return None if it is."""
    import msgspec
    from jsonschema_rs import ValidationError

    try:
        msgspec.json.decode(text)  # refuses numbers that overflow, and half a surrogate pair
        value = _shallow(parse_json(text))  # refuses a repeated key, which readers settle unalike
    except (msgspec.DecodeError, ValueError, RecursionError) as problem:
        return f"it is not JSON ({one_line(str(problem))})"
    try:
        _validator(schema).validate(value)
    except ValidationError as error:
        return _explained(error)
    return None


def describe(schema: Schema) -> str:
    """Return the schema as a fenced block, for a message or a prompt."""
    return f"```json\n{json.dumps(schema, ensure_ascii=False, separators=(',', ':'))}\n```"


def _validator(schema: Schema) -> Any:
    from jsonschema_rs import FancyRegexOptions, ValidationError, ValidationErrorKind, validator_for

    if isinstance(schema, dict) and not isinstance(dialect := schema.get("$schema", ""), str):
        raise ConfigError("The schema's $schema is not a URL.", hint="Correct it, or remove it.")
    if isinstance(schema, dict) and "json-schema.org" not in dialect:  # such as OpenAPI's own
        schema = {word: part for word, part in schema.items() if word != "$schema"}
    build = partial(validator_for, schema, validate_formats=True, offline=True)
    try:
        json.dumps(_shallow(schema), allow_nan=False)
        with suppress(ValidationError):
            return build()
        return build(pattern_options=FancyRegexOptions(syntax="engine"))  # has Python's \Z, {,3}
    except ValidationError as error:
        if isinstance(error.kind, ValidationErrorKind.Referencing):
            raise ConfigError(
                f"The schema refers to a part that is not inside it: {one_line(error.message)}.",
                hint="amp fetches nothing: copy that part into $defs, or to a file beside it.",
            ) from error
        raise ConfigError(
            f"The schema is not valid {_explained(error)}.", hint="Correct it there."
        ) from error
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"The schema is not valid: {one_line(str(error))}.", hint="Correct it."
        ) from error


def _explained(error: Any) -> str:
    path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in error.instance_path)
    value = json.dumps(error.instance, ensure_ascii=False, separators=(",", ":"))
    message = error.message.replace(value, one_line(value, 60), 1)  # or it would hide the rule
    return f"at ${one_line(path)}, {one_line(message)}"


def _shallow(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = (one for one in level if isinstance(one, dict | list))
        level = [x for one in nested for x in (one.values() if isinstance(one, dict) else one)]
        if not level:
            return value
    raise ValueError(f"it is nested too deeply (the limit is {MAX_DEPTH} levels)")
