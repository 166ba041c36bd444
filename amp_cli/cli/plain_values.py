"""Accepting plain option values without pydantic, which typer would import to check them.

That import is a third of a one-step command's time. Only a value that is plainly right takes the
short way. Every other goes on to typer, so the checks and their messages stay typer's.
"""

import math
from pathlib import Path
from typing import Any

import typer.core
from typer._coercion import TypeDescriptor, build_runtime_param


class _ShortWay:
    def __init__(self, descriptor: TypeDescriptor) -> None:
        self._descriptor = descriptor

    def coerce(self, value: Any, **where: Any) -> Any:
        try:
            if isinstance(value, list | tuple):
                return [self._plain(item) for item in value]
            return None if value is None else self._plain(value)
        except ValueError:
            return build_runtime_param(self._descriptor).coerce(value, **where)

    def _plain(self, value: Any) -> Any:
        kind, limits = self._descriptor.item_type, self._descriptor.parameter_info
        if kind in (str, Path) or (kind is bool and isinstance(value, bool)):
            return kind(value)
        if kind in (int, float):
            low = -math.inf if limits.min is None else limits.min
            high = math.inf if limits.max is None else limits.max
            if low <= (number := kind(value)) <= high:
                return number
        raise ValueError


def take_short_way() -> None:
    """Do so from now on. amp's options have a type and a range, and no other checks of typer's."""
    typer.core.build_runtime_param = _ShortWay  # type: ignore[attr-defined,assignment]
