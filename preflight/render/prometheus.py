"""A report as metrics, for node_exporter's textfile collector."""

from collections import Counter

from preflight.model.report import RANK, STATUSES, Report
from preflight.render.printable import printable


def _escaped(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')


def render_prometheus(report: Report, now: float) -> str:
    """Return the report as gauges, in the text exposition format."""
    counts = Counter((result.rule, result.status) for result in report.results)
    rules = dict.fromkeys(result.rule for result in report.results)
    # Every series but a finding's is always there, so that an alert can tell 0 from a gap.
    metrics: dict[str, tuple[str, dict[str, float]]] = {
        "verdict": (
            "1 for the verdict of the last check, 0 for the others.",
            {f'{{verdict="{v}"}}': v == report.verdict for v in ("pass", "fail", "incomplete")},
        ),
        "results": (
            "Subjects by rule and status.",
            {f'{{rule="{r}",status="{s}"}}': counts[r, s] for r in rules for s in STATUSES},
        ),
        "finding": (
            "1 for each subject of which a rule fails, warns or notes something.",
            {
                f'{{rule="{r.rule}",subject="{_escaped(r.subject)}",status="{r.status}"}}': 1
                for r in report.results
                if r.status in RANK
            },
        ),
        "gpus": ("GPUs that were checked.", {"": len(report.gpus)}),
        "last_run_timestamp_seconds": ("When the check ran.", {"": now}),
    }
    lines = []
    for name, (text, samples) in metrics.items():
        lines += [f"# HELP preflight_{name} {text}", f"# TYPE preflight_{name} gauge"]
        lines += [f"preflight_{name}{labels} {int(value)}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"
