"""amp's only uses of typer's and httpx's internals. Each saves an import, and neither is needed.

If a release of either library moves what is used here, commands run the public way, only slower.
"""

import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# The settings of an option that check nothing, and the range, which `_plain` checks itself.
_UNDERSTOOD = {"default", "param_decls", "help", "metavar", "hidden", "show_default", "envvar"}
_UNDERSTOOD |= {"callback", "is_eager", "autocompletion", "min", "max"}


def skip_httpx_command() -> None:
    """Keep httpx from importing its own command line (click, pygments, rich): about 33 ms."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def skip_pydantic() -> None:
    """Keep typer from importing pydantic to check values that are plainly right: about 53 ms."""
    with suppress(ImportError, AttributeError):
        from typer import core
        from typer._coercion import build_runtime_param

        class Converter:
            def __init__(self, *described: Any, **more: Any) -> None:
                self.described, self.more = described, more

            def coerce(self, value: Any, *where: Any, **more: Any) -> Any:
                with suppress(ValueError, TypeError, AttributeError):
                    return _plain(value, *self.described)
                typers = build_runtime_param(*self.described, **self.more)
                return typers.coerce(value, *where, **more)

        core.build_runtime_param = Converter  # type: ignore[attr-defined,assignment]


def _plain(value: Any, option: Any) -> Any:
    """Convert a value. Raise ValueError to leave it, with its checks and messages, to typer."""
    if value is None:
        return None
    if isinstance(value, list | tuple) and option.is_variadic:
        return [_plain(item, option) for item in value]
    kind, info = option.item_type, option.parameter_info
    usual = vars(type(info)())
    if any(usual[name] != given for name, given in vars(info).items() if name not in _UNDERSTOOD):
        raise ValueError
    if kind in (str, Path) or (kind is bool and isinstance(value, bool)):
        return kind(value)
    low, high = (-math.inf if info.min is None else info.min), info.max
    if kind in (int, float) and low <= kind(value) <= (math.inf if high is None else high):
        return kind(value)
    raise ValueError
