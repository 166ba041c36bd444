"""What a model's work took."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple


class Usage(Struct, frozen=True):
    """Tokens and cost, each None where a runtime does not say."""

    input_tokens: int | None = None  # with the cached ones
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Usage(*(b if a is None else a + (b or 0) for a, b in pairs))

    def __bool__(self) -> bool:
        return self != Usage()

    def __str__(self) -> str:
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        parts = [] if self.input_tokens is None else [f"{self.input_tokens:,} tokens in{cached}"]
        parts += [] if self.output_tokens is None else [f"{self.output_tokens:,} out"]
        parts += [] if self.cost_usd is None else [f"${self.cost_usd:.4f}"]
        return ", ".join(parts)

    def as_json(self) -> dict[str, Any]:
        """Return the public form."""
        return asdict(self) | {"cost_usd": self.cost_usd and round(self.cost_usd, 6)}
