"""The verdict in one line, for the reason of a drain or a taint."""

import textwrap

from preflight.model.report import Report
from preflight.render.printable import printable

_LONGEST = 200


def render_line(report: Report) -> str:
    """Return the verdict, the rules that decide it, and the first of their messages."""
    deciding = [*filter(report.fails, report.results)] or [*filter(report.blocks, report.results)]
    rules = ",".join([*dict.fromkeys(result.rule for result in deciding)][:4])
    why = f" {rules}: {deciding[0].message}" if deciding else ""
    return (
        textwrap.shorten(printable(report.verdict.upper() + why), _LONGEST, placeholder="...")
        + "\n"
    )
