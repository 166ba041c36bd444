"""A JSON Schema as people save it."""

import pytest

from amp_cli.chat.schema import read_schema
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
