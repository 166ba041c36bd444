"""iroh's Python binding: whether it is installed, and our one use of its private API."""

import ctypes
from importlib.util import find_spec
from typing import Any

from amp_cli.errors import ConfigError


def require_iroh() -> None:
    """Say what is missing, where iroh is."""
    if find_spec("iroh") is None:
        raise ConfigError(
            "Direct chats need the iroh package, which is not installed.",
            hint="Install amp with its `direct` extra: amp-chat[direct]. iroh is built for Linux "
            "with glibc (x86-64 or ARM), for Apple silicon and for Windows on x86-64. "
            "On other machines, use a broker.",
        )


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
