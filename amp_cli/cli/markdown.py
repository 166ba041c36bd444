"""Rendering one message for a terminal, so that nothing in it is hidden or can act."""

from functools import cache

from markdown_it import MarkdownIt
from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from amp_cli.protocol.text import is_awkward

MAX_WIDTH = 100


@cache
def _parser() -> MarkdownIt:
    # Each of these would hide text from the reader, or (entities) smuggle in a control code.
    hiding = ["html_block", "html_inline", "entity", "reference", "image", "link", "autolink"]
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable(hiding)


def _body(body: str) -> RenderableType:
    if is_awkward(body):
        return Text(body)
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _parser().parse(body)
    for token in markdown.parsed:
        if token.level >= _parser().options.maxNesting - 2:
            return Text(body)  # the parser drops whatever lies deeper
        if token.type == "fence" and token.info.strip() not in _QUICK_LEXERS:
            token.info = "text"
        for child in token.children or ():
            if child.type == "softbreak":
                child.type = "hardbreak"  # people in a chat mean their line breaks
    return markdown


# The peer names the lexer, and some of Pygments' hundreds take minutes on crafted input.
_QUICK_LEXERS = {"diff", "json", "python", "py", "toml", "yaml"}


def render(author: str, body: str, *, mine: bool, detail: str) -> str:
    """Return a heading and the body behind a coloured bar. The text must already be harmless."""
    console = Console(markup=False, emoji=False, highlight=False)
    colour = "cyan" if mine else "magenta"
    bar = Segment("| " if console.options.ascii_only else "│ ", Style(color=colour))
    options = console.options.update_width(max(min(console.width, MAX_WIDTH) - 2, 10))
    lines = console.render_lines(_body(body), options, pad=False)
    with console.capture() as capture:
        console.print(Text.assemble("\n", (author, f"bold {colour}"), (f"  {detail}", "dim")))
        console.print(Segments(s for line in lines for s in (bar, *line, Segment.line())), end="")
    return capture.get()
