"""`body_html`: Markdown rendered so that it is safe to show, and quick whatever it holds."""

import html
from collections.abc import Sequence

from amp_cli.broker.limits import MAX_RENDERED_CHARACTERS


def render_all(bodies: Sequence[str]) -> list[str]:
    """Render one answer's bodies, last first. Those past the limit become preformatted text."""
    room, rendered = MAX_RENDERED_CHARACTERS, []
    for body in reversed(bodies):
        room -= len(body)
        rendered.append(_render(body) if room >= 0 else f"<pre>{html.escape(body)}</pre>\n")
    return rendered[::-1]


def _render(body: str) -> str:
    """Return HTML in which raw HTML is escaped and links that could run code are emptied."""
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
