"""Find the lines of a text that belong to none of the formats that were read from it."""

import re

from preflight.sources.captures import formats
from preflight.sources.captures.formats import Format
from preflight.sources.captures.shown_files import GREPPED_LINE
from preflight.sources.parsers.sections import distinct_lines

# A blank line, or a ruler such as "+------+" or "______".
_NO_WORDS = r"[^\w\n]*$|_+$"
# This is kept out of the formats' pattern, which is compiled anew for each file.
_ALWAYS_CLAIMED = f"{GREPPED_LINE}|{_NO_WORDS}"
# _ERROR_MESSAGE is tried only on a text that has one of these.
_ERROR_MARKS = ("rror: ", "arning: ", "xception: ", "atal: ", "ERROR", "FATAL", "CRITICAL", "WARN")
# "RuntimeError: ...", "WARNING ...", "gpu01:812:812 [0] init.cc:96 NCCL WARN ..."
_ERROR_MESSAGE = (
    r"(?:[\w.]*(?:[Ee]rror|[Ww]arning|Exception|[Ff]atal)|CUDA error): "
    r"|(?:ERROR|FATAL|CRITICAL|WARN|WARNING)\b|\S+ \[\d+\] (?:\S+ )?NCCL WARN "
)


def unclaimed_lines(text: str, found: list[Format]) -> list[str]:
    """Return, in order, the lines that belong to none of the formats `found` in the text."""
    claimed = "|".join([*(kind.lines for kind in found), "$"])
    not_indented = "".join(f"(?!{kind.indent})" for kind in found if kind.indent)
    # With the indent inside the lookahead, a claimed line is dropped without any backtracking.
    pattern = rf"(?m)\n{not_indented}(?![ \t]*(?![ \t])(?:{claimed}))(.+)"
    by_position = {
        match.start(): match[1]
        for match in re.finditer(pattern, text)
        if not re.match(_ALWAYS_CLAIMED, match[1].lstrip(" \t"))
    }
    by_position.update(_error_messages(text, found))
    unclaimed = [by_position[position] for position in sorted(by_position)]
    if formats.KERNEL_LOG in found:
        from preflight.sources.parsers.kernel_faults import unexplained_lines

        unclaimed += unexplained_lines(text)
    return unclaimed


def _error_messages(text: str, found: list[Format]) -> dict[int, str]:
    """Return the error messages that no parser reads, keyed by their position in the text.

    They need a search of their own, because an error message can look like a row of CSV, a field of
    lscpu or an indented line, and so be claimed by mistake.
    """
    lines = distinct_lines(text)
    if not found or not any(mark in lines for mark in _ERROR_MARKS):
        return {}
    not_read = "".join(f"(?!{kind.lines})" for kind in found if kind.reads_errors)
    pattern = rf"(?m)\n([ \t]*(?={_ERROR_MESSAGE}){not_read}.+)"
    return {match.start(): match[1] for match in re.finditer(pattern, text)}
