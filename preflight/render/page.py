"""Lines of styled text for a terminal. No text that is added is ever taken for markup."""

import io
import re
from typing import TYPE_CHECKING

from preflight.model.words import steps_in
from preflight.render.printable import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_NARROWEST = 40
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"

Span = tuple[str, str]  # text, and a style as rich names it

STYLES = {
    "fail": "bold red",
    "warn": "bold yellow",
    "unknown": "bold magenta",
    "incomplete": "bold magenta",
    "info": "bold cyan",
    "waived": "bold blue",
    "pass": "bold green",
    "skip": "dim",
}


def terminal_width() -> int:
    """Return $COLUMNS, or else the terminal's width, or else 80."""
    import shutil  # it is slow to import, and a report in JSON has no use for it

    return max(shutil.get_terminal_size().columns, _NARROWEST)


def wrap(text: str, width: int, most: int | None = None) -> list[str]:
    """Break text into lines of at most `width` characters, and cut it off after `most` lines.

    A long word, such as a path, and a command in backticks are never broken, since they are meant
    to be copied. They may run over the width.
    """
    import textwrap  # a report in JSON has no use for it

    words = " ".join(printable(text).split())
    words = re.sub(r"`[^`]*`", lambda quoted: quoted[0].replace(" ", _NO_BREAK_SPACE), words)
    lines = textwrap.wrap(
        words,
        max(width, _NARROWEST // 2),
        break_long_words=False,
        break_on_hyphens=False,
        max_lines=most,
        placeholder=" ...",
    )
    return [line.replace(_NO_BREAK_SPACE, " ") for line in lines] or [""]


class Page:
    """Lines of spans, which print with their styles or without."""

    def __init__(self) -> None:
        self.lines: list[list[Span]] = []
        self.width = terminal_width()

    def line(self, *spans: str | Span) -> None:
        """Add one line, which is not wrapped."""
        pairs = [(span, "") if isinstance(span, str) else span for span in spans]
        self.lines.append([(printable(text), style) for text, style in pairs])

    def gap(self) -> None:
        """Add a blank line, unless there is one."""
        if self.lines and self.lines[-1]:
            self.line()

    def paragraph(
        self,
        text: str,
        indent: int = 0,
        label: Span = ("", ""),
        style: str = "",
        most: int | None = None,
    ) -> None:
        """Add wrapped text, of at most `most` lines, with `label` hanging in front of it."""
        margin = indent + len(label[0])
        first, *others = wrap(text, self.width - margin, most)
        self.line(" " * indent, label, (first, style))
        for line in others:
            self.line(" " * margin, (line, style))

    def heading(self, text: str) -> None:
        """Start a section."""
        self.gap()
        self.paragraph(text, style="bold")

    def command(self, command: str, indent: int) -> None:
        """Add a shell command. It stays on one line, however long, so that it can be copied."""
        self.line(" " * indent, (command, "green"))

    def advice(self, text: str, indent: int, label: str) -> None:
        """Add the steps of a remedy, with `label` in front of the first."""
        steps = steps_in(text.strip())
        if steps and steps[0].is_command:
            self.line(" " * indent, (label, "dim"), "Run:")
        for number, step in enumerate(steps):
            if step.is_command:
                self.command(step.text, indent + len(label) + 2)
            elif number == 0:
                self.paragraph(step.text, indent, (label, "dim"))
            else:
                self.paragraph(step.text, indent + len(label))

    def draw(self, picture: "RenderableType", indent: int = 0) -> None:
        """Add what rich draws. It is slow to import, so a plain report does without it."""
        from rich.console import Console

        width = self.width - indent
        console = Console(
            width=width, file=io.StringIO(), markup=False, emoji=False, highlight=False
        )
        for line in console.render_lines(picture, pad=False):
            self.line(" " * indent, *((part.text, str(part.style or "")) for part in line))

    def table(self, rows: list[list[str]], indent: int = 0) -> None:
        """Add a table whose first row and column are headings. What does not fit goes on below."""
        from rich.table import Column, Table

        widest = max(len(cell) for row in rows for cell in row) + 1
        fit = max((self.width - indent) // widest - 1, 1)
        for start in range(1, len(rows[0]), fit):
            head, *body = ([row[0], *row[start : start + fit]] for row in rows)
            columns = Column(head[0], style="dim"), *(Column(h, justify="right") for h in head[1:])
            table = Table(
                *columns, box=None, header_style="dim", padding=(0, 0, 0, 1), pad_edge=False
            )
            for row in body:
                table.add_row(*row)
            if start > 1:
                self.gap()
            self.draw(table, indent)

    def plain(self) -> str:
        """Return the text without its styles."""
        return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in self.lines)
