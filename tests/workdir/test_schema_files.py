"""A JSON Schema as people save it."""

import json

import pytest

from amp_cli.chat.schema import check_schema, describe, mismatch, read_schema
from amp_cli.errors import ConfigError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_unicode_gives_the_same_schema(workdir, encoding):
    (workdir / "s.json").write_bytes('{\r\n"const": "café"}\r\n'.encode(encoding))
    assert read_schema(workdir / "s.json") == {"const": "café"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{“type”: “object”}", "line 1, column 2 has a left double quotation mark"),
        ('{\n\xa0"type": "object"}', "line 2, column 1 has a no-break space"),
        ('{"type": "object",\n}', "comma"),
        ('// mine\n{"type": "object"}', "a comment"),
        ('{"type": "object"', "line 1, column 18"),
        ("\n", "it is empty"),
        ("[" * 100_000, "nested too deeply"),
        ('{"required": ["a"], "required": ["b"]}', "'required' twice"),
        ('{"maximum": NaN}', "NaN"),
        ('{"name": "Ada", "age": 36}', "checks nothing"),
        ('{"name": "person", "schema": {"type": "object"}}', "checks nothing"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_faulty_schema_is_refused_with_its_cause(workdir, text, cause):
    (workdir / "s.json").write_bytes(text.encode())
    with pytest.raises(ConfigError, match=cause):
        read_schema(workdir / "s.json")


def test_yaml_means_what_the_same_json_would(workdir):
    (workdir / "s.yaml").write_text(
        "properties:\n"
        "  on: &a {enum: [yes, no, 2027-01-05, '1', 1, 1e3, null, true]}\n"
        "  200: {<<: *a, title: Ok}\n"
    )
    values = {"enum": ["yes", "no", "2027-01-05", "1", 1, 1000.0, None, True]}
    expected = {"properties": {"on": values, "200": values | {"title": "Ok"}}}
    assert read_schema(workdir / "s.yaml") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("type: object\ntype: array", "'type' twice"),
        ("type: object\n\ttitle: x", "line 2"),
        ("&a {items: *a}", "nested too deeply"),
        ("maximum: 1e999", "not valid"),
        ("", "empty"),
    ],
)
def test_faulty_yaml_is_refused_with_its_cause(workdir, text, cause):
    (workdir / "s.yml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_schema(workdir / "s.yml")


def test_parts_in_other_files_are_copied_in_and_nothing_else_is(workdir):
    (workdir / "parts").mkdir()
    (workdir / "parts/common.yaml").write_text(
        "$id: https://example.com/common\n$defs:\n"
        "  unused: {title: private}\n"
        "  port: {type: integer}\n"
        "  host: {properties: {default: {$ref: '#/$defs/port'}, next: {$ref: ../s.json}}}\n"
    )
    root = {"$id": "https://example.com/s", "items": {"$ref": "parts/common.yaml#/$defs/host"}}
    (workdir / "s.json").write_text(json.dumps(root))
    schema = read_schema(workdir / "s.json")
    assert mismatch('[{"default": 1, "next": [{"default": 2}]}]', schema) is None
    assert "$[0].next[0].default" in mismatch('[{"next": [{"default": "x"}]}]', schema)
    assert "private" not in describe(schema) and str(workdir) not in describe(schema)


@pytest.mark.parametrize("reference", ["../outside.json", "data.json", "gone.json", "#/$defs/x"])
def test_a_reference_reaches_only_schemas_in_the_folder(workdir, reference):
    (workdir.parent / "outside.json").write_text('{"type": "string"}')
    (workdir / "data.json").write_text('{"salary": 1}')
    (workdir / "s.json").write_text(json.dumps({"properties": {"a": {"$ref": reference}}}))
    with pytest.raises(ConfigError, match="refers to"):
        read_schema(workdir / "s.json")


@pytest.mark.parametrize(
    ("schema", "text", "why"),
    [
        ({"pattern": r"^\p{L}+$"}, '"Zoë"', None),
        ({"pattern": r"^\p{L}+$"}, '"Zo3"', "does not match"),
        ({"pattern": r"^(?=.*\d)\w+$"}, '"a1"', None),
        ({"pattern": r"^\d+$"}, '"1\\n"', "does not match"),
        ({"pattern": "^([A-Za-z0-9]+ ?)*$"}, f'"{"so it goes " * 99}!"', "does not match"),
        ({"pattern": r"^(?!x)((a+)\2?)*$"}, f'"{"a" * 99}!"', "at $"),
        ({"patternProperties": {"^(a+)+$": False}}, f'{{"{"a" * 99}!": 1}}', None),
        ({"multipleOf": 0.5}, "1" * 400, None),
        ({"maximum": 10**400}, "1" * 402, "maximum"),
        ({"type": "number"}, "1e999", "not JSON"),
        ({"type": "string"}, '"\\ud83c"', "not JSON"),
        ({"type": "object"}, '{"price": 100, "price": 1}', "'price' twice"),
        ({"items": {"$ref": "#"}}, "[" * 150 + "]" * 150, "nested too deeply"),
        ({"$ref": "#"}, "1", None),
        ({"$schema": "https://example.com/own", "pattern": r"^a{,2}\Z"}, '"aaa"', "does not match"),
        ({"format": "date"}, '"soon"', "date"),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "items": [False]}, "[1]", "$[0]"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_answer_is_judged_in_bounded_time(schema, text, why):
    check_schema(schema)
    assert mismatch(text, schema) is None if why is None else why in mismatch(text, schema)


def test_a_schema_nested_past_the_limit_is_refused_up_front():
    with pytest.raises(ConfigError, match="100 levels"):
        check_schema(json.loads('{"items":' * 150 + "true" + "}" * 150))
