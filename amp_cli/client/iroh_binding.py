"""iroh's binding: whether it is installed, its relay, and our one use of its private API."""

import ctypes
import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from amp_cli.errors import ConfigError
from amp_cli.protocol.urls import parse_broker_url

RELAY_VARIABLE = "AMP_DIRECT_RELAY"


def require_iroh() -> None:
    """Say what is missing, where iroh is."""
    if find_spec("iroh") is None:
        raise ConfigError(
            "Direct chats need the iroh package, which is not installed.",
            hint="Install amp with its `direct` extra: amp-chat[direct]. iroh is built for Linux "
            "with glibc (x86-64 or ARM), for Apple silicon and for Windows on x86-64. "
            "On other machines, use a broker.",
        )


def relay_choice(settings: Mapping[str, str]) -> str | None:
    """Return `off`, a relay's URL, or None for iroh's public relays.

    A relay sees who talks to whom, so a folder's .env can turn relays off but not name one.
    """
    exported = os.environ.get(RELAY_VARIABLE, "").strip()
    if not (text := exported or settings.get(RELAY_VARIABLE, "").strip()):
        return None
    if text.lower() == "off":
        return "off"
    if not exported:
        raise ConfigError(
            f"This folder's .env names a relay in {RELAY_VARIABLE}, where only `off` counts.",
            hint=f"If that relay is your choice, export {RELAY_VARIABLE}. If not, delete the line.",
        )
    try:
        return parse_broker_url(text, RELAY_VARIABLE)
    except ConfigError as error:
        raise ConfigError(
            f"{RELAY_VARIABLE} is neither `off` nor a URL.",
            hint="Set it to off or to https://relay.example. Unset, iroh's public relays are used.",
        ) from error


def copy_in_bulk() -> bool:
    """Make a large write as quick as a read, and say whether this iroh allowed it.

    The generated code hands bytes to Rust one at a time, in a Python loop.
    """
    import iroh

    binding: Any = iroh.iroh_ffi
    try:
        builder, fields = binding._UniffiRustBufferBuilder, binding._UniffiRustBuffer._fields_
        usual, reserve = builder.write, builder._reserve
    except AttributeError:
        return False
    if [name for name, _ in fields] != ["capacity", "len", "data"]:
        return False

    def write(self: Any, value: bytes) -> None:
        with reserve(self, len(value)):
            buffer = self.rbuf
            if buffer.len + len(value) > buffer.capacity:
                raise BufferError
            start = ctypes.cast(buffer.data, ctypes.c_void_p).value or 0
            ctypes.memmove(start + buffer.len, bytes(value), len(value))

    builder.write, sample = write, bytes(range(32))
    try:
        if iroh.SecretKey.from_bytes(sample).to_bytes() == sample:
            return True
    except Exception:  # whatever went wrong, the binding's own way still works
        pass
    builder.write = usual
    return False
