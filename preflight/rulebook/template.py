"""Messages with `{expression}` and `{expression:format}` in them."""

import re
import shlex
from collections.abc import Callable

from msgspec import Struct

from preflight.model.gaps import Gap
from preflight.model.words import show
from preflight.rulebook.runtime import Evaluate, ExpressionError, Scope, Template

# `${name}` belongs to the shell commands in remedies.
_FIELD = re.compile(r"(\{\{|\}\}|\$\{[^{}]*\}|\{[^{}]*\}|[{}])")
_FORMAT = re.compile(r"(.*):(#?0?\d?(?:\.\d)?[xdfg%])", re.DOTALL)
# An escape, a closed quotation, or a quotation that is still open, whose quote is the group.
_SHELL_QUOTING = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(['"]).*"""


class _Field(Struct, frozen=True):
    """An expression in a template, with its format."""

    evaluate: Evaluate
    format: str


def compile_template(
    source: str,
    compile_field: Callable[[str], Evaluate],
    is_remedy: bool = False,
    strict: bool = False,
) -> Template:
    """Compile a message. In a remedy, a line that starts with `$ ` is a command.

    A missing fact is shown as "unknown". A strict template raises its gap instead.
    """
    parts = _compile_parts(source, compile_field)

    def render(scope: Scope) -> str:
        whole = ""
        line = ""  # the present line so far; a backslash in the template continues it
        for part in parts:
            if isinstance(part, str):
                text = part
            else:
                text = _escaped(_text_of(part, scope, strict), line.lstrip(), is_remedy)
            whole += text
            line = (line + text.replace("\\\n", " ")).rpartition("\n")[2]
        return whole

    return render


def _compile_parts(source: str, compile_field: Callable[[str], Evaluate]) -> list[str | _Field]:
    """Cut a template into its literal texts and its fields."""
    parts: list[str | _Field] = []
    for index, piece in enumerate(_FIELD.split(source.strip())):
        is_between_fields = index % 2 == 0
        if is_between_fields or piece.startswith("$"):
            parts.append(piece)
        elif piece in ("{{", "}}"):
            parts.append(piece[0])
        elif piece in ("{", "}", "{}"):
            raise ExpressionError(f"a stray {piece}", "Write {{ and }} for braces themselves.")
        else:
            field = piece[1:-1]
            formatted = _FORMAT.fullmatch(field)
            expression, format_spec = formatted.groups() if formatted else (field, "")
            parts.append(_Field(compile_field(expression), format_spec))
    return parts


def _text_of(field: _Field, scope: Scope, strict: bool) -> str:
    try:
        value = field.evaluate(scope)
        return format(value, field.format) if field.format else show(value)
    except Gap:
        if strict:
            raise
        return "unknown"


def _escaped(value: str, line_so_far: str, is_remedy: bool) -> str:
    """Escape a value so that it starts no line and no command, and is one word in a command."""
    value = " ".join(value.splitlines())
    if not is_remedy:
        return value
    if line_so_far.startswith("$ "):
        return _shell_word(value, line_so_far)
    if (line_so_far + value).startswith("$ "):
        return value.replace("$ ", "$", 1)
    return value


def _shell_word(value: str, command_so_far: str) -> str:
    """Quote a value for the shell. If the template has a quotation open, step out of it first."""
    quoted = shlex.quote(value)
    if quoted == value:
        return value
    last = re.sub(_SHELL_QUOTING, r"\1", command_so_far)[-1:]
    open_quote = last if last in ("'", '"') else ""
    return f"{open_quote}{quoted}{open_quote}"
