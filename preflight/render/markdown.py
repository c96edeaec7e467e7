"""A report to paste into a help request."""

import re
from itertools import groupby

from preflight.model.rates import Rate
from preflight.model.report import Bandwidth, Report
from preflight.model.words import steps_in
from preflight.render import all_reduce, findings
from preflight.render.printable import printable
from preflight.render.rates import rate_line


def escape(text: str) -> str:
    """Escape text so that it cannot become markup, a link, a mention or HTML."""
    escaped = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", printable(text))
    for char, entity in ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;"):
        escaped = escaped.replace(char, entity)
    return escaped.replace("://", ":&#8203;//").replace("www.", "www&#8203;.")


def advice(remedy: str, label: str = "Fix") -> list[str]:
    """Return the lines of a remedy under a label, with its commands as code blocks."""
    if not remedy:
        return []
    lines = ["", f"**{label}:**"]
    runs = groupby(steps_in(remedy), lambda step: step.is_command)
    for index, (are_commands, steps) in enumerate(runs):
        texts = [step.text for step in steps]
        if are_commands:
            lines += ["", *(f"    {printable(text)}" for text in texts)]
        elif index == 0:
            lines[-1] += f" {escape(' '.join(texts))}"
        else:
            lines += ["", escape(" ".join(texts).strip())]
    return lines


def render_markdown(report: Report) -> str:
    """Return the findings, without the passes and without the host's name."""
    host = report.host.removeprefix(f"{report.hostname}: ")
    lines = [f"## preflight: {report.verdict.upper()}", "", f"Host: {escape(host)}", ""]
    for engine in report.engines:
        lines += [escape(findings.engine_line(engine)), ""]
    lines.append(f"Results: {findings.tally(report) or 'none'}")
    for status in "fail", "warn", "info", "waived":
        for rule, results in findings.by_rule(report, status).items():
            lines += ["", f"### {status.upper()} `{rule}`", ""]
            for message, label, subjects in findings.alike(results):
                line = f"- Seen: {escape(message)}"
                if subjects:
                    line += f". {label}" if label else ": "
                    line += f"`{findings.some(subjects, 24)}`"
                lines.append(line)
            if status in ("fail", "warn"):
                lines += ["", f"**Why:** {escape(report.rules[rule].why)}"]
                lines += advice(findings.remedy(results))
    if gaps := findings.gaps(report):
        lines += ["", "### UNKNOWN", ""]
        lines += [f"- `{findings.rule_ids(gap)}`: {escape(gap[0].message)}" for gap in gaps]
    if report.bandwidth:
        lines += _bandwidth_lines(report.bandwidth)
    for title, run in all_reduce.probed(report.all_reduces).items():
        heading, *rows = all_reduce.rows(run)
        table = (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
        lines += ["", f"### {escape(title)}", "", *table, "", all_reduce.LEGEND]
    lines += rate_lines(report.rates)
    for note in report.notes:
        lines += ["", f"Note: {escape(note)}"]
    lines += provider_text(report.for_provider)
    return "\n".join(lines) + "\n"


def _bandwidth_lines(bandwidth: Bandwidth) -> list[str]:
    gpus = bandwidth.gpus
    lines = ["", "### GB/s from row to column, one way / both ways", ""]
    lines += [f"| | {' | '.join(gpus)} |", "|---" * (len(gpus) + 1) + "|"]
    for gpu, one_way, both_ways in zip(gpus, bandwidth.one_way, bandwidth.both_ways, strict=True):
        pairs = zip(one_way, both_ways, strict=True)
        cells = [f"{one:.0f} / {both:.0f}" if one and both else "-" for one, both in pairs]
        lines.append(f"| {gpu} | {' | '.join(cells)} |")
    return lines


def provider_text(text: str) -> list[str]:
    """Return the lines that quote the message for a host's provider; none if there is none."""
    if not text:
        return []
    quoted = (f"> {escape(line)}\n>" for line in text.splitlines())
    return ["", "### For the host's provider", "", *quoted]


def rate_lines(rates: list[Rate]) -> list[str]:
    """Return a section on the decoding rates; none if there are none."""
    if not rates:
        return []
    return ["", "### Decoding rate", "", *(f"- {escape(rate_line(rate))}" for rate in rates)]
