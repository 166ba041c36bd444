"""Reading YAML as the JSON that its writer meant: `no`, `on` and `2027-01-05` stay strings."""

import re
from itertools import count
from typing import Any

import yaml

from amp_cli.workdir.textfile import without_repeats

MAX_VALUES = 500_000  # aliases let a small file stand for a vast one
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = r"[-+]?\d+"
_DECIMAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def parse_yaml(text: str) -> Any:
    """Parse with YAML 1.2's types. A ValueError says what is wrong, and where."""
    counter = count()

    def value(node: yaml.Node | None) -> Any:
        if next(counter) > MAX_VALUES:
            raise ValueError(f"it holds over {MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [value(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            fields = without_repeats([(str(key.value), value(item)) for key, item in node.value])
            merged = fields.pop("<<", [])
            for base in merged if isinstance(merged, list) else [merged]:
                fields = dict(base) | fields
            return fields
        if not isinstance(node, yaml.ScalarNode):
            raise ValueError("it is empty")
        if node.style:
            return node.value
        if re.fullmatch(_DECIMAL, node.value, re.ASCII):
            return (int if re.fullmatch(_INTEGER, node.value) else float)(node.value)
        return _WORDS.get(node.value.lower(), node.value)

    try:
        return value(yaml.compose(text, yaml.BaseLoader))
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    except (yaml.YAMLError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error)
        ) from error
