"""`body_html`: Markdown rendered so that it is safe to show, and quick whatever it holds."""

import html
from importlib.util import find_spec

_HAS_COMRAK = find_spec("comrak") is not None  # it has no wheel for Windows on ARM


def render(body: str) -> str:
    """Return HTML in which raw HTML is escaped and links that could run code are emptied."""
    if not _HAS_COMRAK:
        return f"<pre>{html.escape(body)}</pre>\n"
    import comrak  # amp's own client never asks for HTML, so most processes never load this

    extensions, output = comrak.ExtensionOptions(), comrak.RenderOptions()
    extensions.strikethrough = True
    extensions.table = _most_cells(body) <= 2 * len(body)
    output.escape = True
    return comrak.render_markdown(body, extension_options=extensions, render_options=output)


def _most_cells(body: str) -> int:
    # Short rows are padded to the header's width, so 8 KB could make millions of cells.
    lines = body.replace("\r", "\n").split("\n")
    return len(lines) * max(line.count("|") for line in lines)
