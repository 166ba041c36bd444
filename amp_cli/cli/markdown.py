"""Rendering one message for a terminal, so that nothing in it is hidden or can act."""

from collections import Counter
from functools import cache
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.segment import Segment, Segments
from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text

from amp_cli.protocol.text import is_awkward

MAX_WIDTH = 100
MAX_STYLED_CHARS = 32_000  # styling a megabyte would hold up the chat for many seconds
MAX_TABLE_CELLS = 1500  # short rows are padded, so a small message can hold a vast table
# The peer names the lexer, so only a few well-worn ones of Pygments' hundreds may run.
_LEXERS = {"diff", "json", "python", "yaml"}


class _LabelledCode(CodeBlock):
    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> CodeBlock:
        return cls(token.info.strip(), "ansi_dark")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        label, code = self.lexer_name, str(self.text).rstrip()
        if label:
            yield Text(label, "dim italic")
        lexer = label if label in _LEXERS else "text"
        yield Syntax(code, lexer, theme=self.theme, word_wrap=True, padding=(0, 0, 0, 2))


class _LeftHeading(Heading):
    LEVEL_ALIGN: ClassVar[dict[str, JustifyMethod]] = {}


class _ChatMarkdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "heading_open": _LeftHeading,
        "fence": _LabelledCode,
        "code_block": _LabelledCode,
    }

    def __init__(self, body: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _parser().parse(body)  # were rich to ignore this, `_lines` shows the source
        for token in self.parsed:
            if token.children:
                token.children = [kept for child in token.children for kept in _as_typed(child)]


def _as_typed(token: Token) -> list[Token]:
    """Keep a span's marks beside its style: they may be a glob's, a product's or `__init__`'s."""
    if token.type == "softbreak":
        token.type = "hardbreak"  # people in a chat mean their line breaks
    elif token.type == "code_inline":
        token.content = token.markup + token.content + token.markup
    elif token.nesting:
        mark = Token("text", "", 0, content=token.markup)
        return [token, mark] if token.nesting > 0 else [mark, token]
    return [token]


@cache
def _parser() -> MarkdownIt:
    # Each of these would hide text from the reader, or (entities) smuggle in a control code.
    hiding = ["html_block", "html_inline", "entity", "reference", "image", "link", "autolink"]
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable([*hiding, "escape"])


def _lines(console: Console, body: str) -> list[list[Segment]]:
    options = console.options.update_width(max(min(console.width, MAX_WIDTH) - 2, 10))
    rows = body.split("\n")
    most_cells = len(rows) * max(row.count("|") for row in rows)
    if len(body) <= MAX_STYLED_CHARS and most_cells <= MAX_TABLE_CELLS and not is_awkward(body):
        lines = console.render_lines(_ChatMarkdown(body), options, pad=False)
        shown = Counter("".join(segment.text for line in lines for segment in line))
        # Tables crop their cells, deep nesting is dropped, lists are renumbered, and a diff's `+`
        # becomes a bullet like its `-`. Then the source is shown instead.
        if Counter(one for one in body if one.isalnum() or one == "+") <= shown:
            return lines
    return console.render_lines(Text(body), options, pad=False)


def fold(line: str, width: int) -> list[str]:
    """Break a line of source between words, or inside one that is wider than the whole width."""
    return [part.plain.rstrip() for part in Text(line).wrap(Console(), max(width, 10))]


def render(author: str, body: str, *, mine: bool, detail: str) -> str:
    """Return a heading and the body behind a coloured bar. The text must already be harmless."""
    console = Console(markup=False, emoji=False, highlight=False)
    colour = "cyan" if mine else "magenta"
    bar = Segment("| " if console.options.ascii_only else "│ ", Style(color=colour))
    lines = _lines(console, body)
    gap = "\n" if detail and len(author) + 2 + len(detail) > console.width else "  "
    with console.capture() as capture:
        console.print(Text.assemble("\n", (author, f"bold {colour}"), (gap + detail, "dim")))
        console.print(Segments(s for line in lines for s in (bar, *line, Segment.line())), end="")
    return capture.get()
