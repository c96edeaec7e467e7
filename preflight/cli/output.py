"""Writing to the terminal, a pipe or a file."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from preflight.errors import InputError
from preflight.files import write_atomically
from preflight.render.printable import printable

if TYPE_CHECKING:
    from preflight.render.page import Page

_ASCII = str.maketrans("├└─│", "|`-|")


def add_output(parser: argparse.ArgumentParser, *formats: str) -> None:
    """Add --format and --output. The first of the formats is the default."""
    parser.add_argument(
        "--format", choices=formats, default=formats[0], help=f"default: {formats[0]}"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE, atomically")


def warn(message: str, hint: str = "") -> None:
    """Print to standard error, if that is still there."""
    with contextlib.suppress(OSError):
        print(f"preflight: {printable(message)}", file=sys.stderr, flush=True)
        if hint:
            print(f"  {printable(hint)}", file=sys.stderr, flush=True)


def emit(content: str | Page, path: str | None = None) -> None:
    """Write to a file atomically, or else to standard output."""
    text = content if isinstance(content, str) else content.plain()
    try:
        if path and is_stream(path):
            with open(path, "ab") as stream:
                stream.write(text.encode())
        elif path and path != "-":
            write_atomically(path, text.encode())
        elif sys.stdout is None:
            raise BrokenPipeError
        elif not isinstance(content, str) and _wants_color():
            _print_in_color(content)
        else:
            sys.stdout.write(_encodable(text))
            sys.stdout.flush()
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot write {path or 'the output'}: {error.strerror}") from None


def is_stream(path: str) -> bool:
    """Return whether the path is a pipe, a device or one of this process's own descriptors."""
    if re.fullmatch(r"/dev/std(out|err)|(/dev|/proc/self)/fd/\d+", path):
        return True
    mode = os.lstat(path).st_mode if os.path.lexists(path) else 0
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def emit_document(
    args: argparse.Namespace, document: object, draw: Callable[[], str | Page]
) -> None:
    """Write the document as JSON if that was asked for, and otherwise what `draw` returns."""
    if args.format == "json":
        from preflight.render.json import render_json

        emit(render_json(document), args.output)
    else:
        emit(draw(), args.output)


def emit_outcome(
    args: argparse.Namespace, document: object, draw: Callable[[], str | Page]
) -> None:
    """Emit the record of a change. If --output fails, print it, since it must not be lost."""
    try:
        emit_document(args, document, draw)
    except InputError:
        if args.output and not args.dry_run:
            args.output = None
            emit_document(args, document, draw)
        raise


def ask(
    args: argparse.Namespace,
    plan: object,
    draw: Callable[[], str | Page],
    page: Page,
    question: str,
) -> bool:
    """Show a plan, and return whether the user agrees. Without a terminal, emit it and raise."""
    if not (sys.stdin and sys.stdin.isatty()):
        emit_document(args, plan, draw)
        raise InputError("nothing was changed, since there is no terminal to ask on", "Add --yes.")
    if args.format == "text" and not args.output:
        emit(page)
    else:
        print(page.plain(), end="", file=sys.stderr)
    print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    if text.isascii() or encoding.lower().startswith("utf"):
        return text
    return text.translate(_ASCII).encode(encoding, "replace").decode(encoding)


def _wants_color() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain


def _print_in_color(page: Page) -> None:
    from rich.console import Console
    from rich.text import Text

    lines = (Text.assemble(*((_encodable(t), style) for t, style in line)) for line in page.lines)
    Console(soft_wrap=True, highlight=False).print(Text("\n").join(lines))


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that moves a progress bar to a share of 1. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, completed=share)
