"""Notice that a terminal may have wrapped a text, and join its lines again."""

import itertools
import re
from collections import Counter

from preflight.sources.captures import prefixes

_NARROWEST, _WIDEST = 40, 400
_USUAL_WIDTHS = (80, 100, 120, 132, 160)
# A title or a sentence that was typed around the copy can be longer than the terminal was wide.
_MOST_LONGER_LINES = 4
# The start of a Markdown fence, a prompt ("me@host:~$ "), a line of dmesg ("[   12.345678] ") or an
# exception ("RuntimeError: "). Such a line never continues the line before it.
_NEW_LINE = r"```|[$#] |\S+@\S+[:\s].*[$#] |\[ *\d+\.\d{6}\] |(?:\w+\.)*[A-Z]\w+Error: "


def unwrapped_forms(lines: list[str]) -> dict[int, list[str]]:
    """Return the lines joined again, for each width at which a terminal could have wrapped them.

    These are only candidates, because the rows of a table are also of equal length.
    """
    lengths = Counter(map(len, set(lines)))
    forms = {}
    if widths := _widths_of_whole_text(lengths):
        prefix_length = prefixes.shared_length(lines)
        forms = {width: _unwrapped(lines, width, prefix_length) for width in widths}
    # A post can have a wrapped copy beside paragraphs, or other copies, whose lines are longer.
    for width in _USUAL_WIDTHS:
        if width not in forms and _is_common(width, lengths, longest=width):
            forms[width] = _unwrapped_where_it_fits(lines, width)
    return {width: joined for width, joined in forms.items() if joined != lines}


def _widths_of_whole_text(lengths: Counter[int]) -> list[int]:
    """Return the widest and the commonest length that many lines have, and hardly any exceed."""
    candidates, longer = [], 0
    for width in sorted(lengths, reverse=True):
        if width < _NARROWEST or longer > _MOST_LONGER_LINES:
            break
        repeats = lengths[width] > 1 or is_usual(width)
        if width <= _WIDEST and repeats and _is_common(width, lengths, longest=max(lengths)):
            candidates.append(width)
        longer += lengths[width]
    if not candidates:
        return []
    widest = candidates[0]
    commonest = max(candidates, key=lambda width: lengths[width])
    return [widest] if widest == commonest else [widest, commonest]


def _is_common(width: int, lengths: Counter[int], longest: int) -> bool:
    """Return whether at least one in twenty of the long lines has exactly this width.

    Lines that are longer than `longest` are not counted.
    """
    if not lengths[width]:
        return False
    long_lines = sum(count for length, count in lengths.items() if _NARROWEST <= length <= longest)
    return lengths[width] * 20 >= long_lines


def _unwrapped_where_it_fits(lines: list[str], width: int) -> list[str]:
    """Join wrapped lines, but only in the blocks of text whose longest line has this width.

    Blocks are separated by blank lines or by Markdown fences.
    """
    joined = []
    for _, group in itertools.groupby(lines, lambda line: not line or line.startswith("```")):
        block = list(group)
        joined += _unwrapped(block, width) if max(map(len, block)) == width else block
    return joined


def is_usual(width: int) -> bool:
    """Return whether terminals are commonly this wide."""
    return width in _USUAL_WIDTHS


def _are_rows_of_a_table(first: str, second: str) -> bool:
    """Return whether two lines look like CSV rows: as many cells, and first cells of one form."""
    cells = first.count(",") + 1
    if cells == 1 or second.count(",") + 1 != cells:
        return False
    starts = (re.sub(r"[0-9A-Fa-f]+", "0", line.partition(",")[0]) for line in (first, second))
    return len(set(starts)) == 1


def _unwrapped(lines: list[str], width: int, prefix_length: int = 0) -> list[str]:
    """Join each line that fills the width to the one after it.

    `prefix_length` is that of a prefix which was put before every line after it had been wrapped.
    """
    joined: list[list[str]] = []
    previous_fills_width = False
    for line in lines:
        rest = line[prefix_length:]
        could_continue = rest and len(line) <= width and not re.match(_NEW_LINE, rest)
        if (
            previous_fills_width
            and could_continue
            and not _are_rows_of_a_table(joined[-1][0][prefix_length:], rest)
        ):
            joined[-1].append(rest)
        else:
            joined.append([line])
        previous_fills_width = width in (len(line), prefix_length + len(rest.expandtabs()))
    return ["".join(parts) for parts in joined]
