"""The plan and the results of `tune`: for a terminal, and as a reply to post."""

import shlex

from preflight.model.pci import parse_address
from preflight.model.tuning import Baseline, Change, TrialResult, Tuning
from preflight.model.words import count
from preflight.render.markdown import escape
from preflight.render.page import STYLES, Page
from preflight.render.printable import printable

_STYLES = {"faster": "bold green", "slower": "yellow", "failed": "red", "not_applied": "magenta"}
_HEADING = "Trial", "Outcome", "Ratio", "Interval", "Runs"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _change_in_words(change: Change, devices: list[str]) -> str:
    words = [f"{name}={shlex.quote(value)}" for name, value in change.env.items()]
    parts = [" ".join([*words, *map(shlex.quote, change.args)])]
    if taken_away := [*change.unset, *change.without]:
        parts.append(f"without {' '.join(taken_away)}")
    if change.apply:
        text = f"as by `preflight apply {shlex.join(change.apply_flags())}`"
        if addresses := [device for device in devices if parse_address(device)]:
            text += f", on {' '.join(addresses)}"
        parts.append(text)
    return "; ".join(filter(None, parts))


def _downtime(tuning: Tuning) -> str:
    fewest, most = tuning.restarts
    starts = (
        f"It is started {fewest} times, and up to {most} times if results need confirming. "
        "Each start loads the model."
    )
    if tuning.was_running:
        return f"The server is stopped, and is down for its users until the end. {starts}"
    return f"The server is down for its users throughout, and is left stopped. {starts}"


def headline(tuning: Tuning) -> tuple[str, str]:
    """Return the outcome in a word, and in a sentence."""
    if tuning.outcome == "refused":
        return "REFUSED", f"{_sentence(tuning.error)} Nothing was changed."
    if tuning.outcome == "declined":
        return "DECLINED", "Nothing was changed."
    if not tuning.trials:
        return "NO TRIALS", "No open cause has a trial that can run. --try adds your own."
    if tuning.outcome == "planned":
        return "PLAN", f"{count(len(tuning.trials), 'trial')} for {tuning.server}."
    if tuning.outcome != "done":
        return tuning.outcome.upper(), _sentence(tuning.error) or "These are the results so far."
    if best := tuning.best:
        names = " and ".join(best.trials)
        return "FASTER", f"With {names}, the server decodes {best.ratio:.2f} times as fast."
    if all(trial.ratio is None for trial in tuning.trials):
        return "NO RESULT", "No trial could be measured, so nothing is ruled out."
    return "NO GAIN", "Nothing that was tried made the server faster."


def _baseline_in_words(baseline: Baseline) -> str:
    text = f"Baseline: {baseline.tokens_per_second:.1f} tokens/s for one request"
    if baseline.step_ms:
        text += f", {baseline.step_ms:.1f} ms a step"
    text += f", over {count(baseline.runs, 'start')}."
    if baseline.noise is not None and baseline.drift is not None:
        text += f" Restarts differ by {baseline.noise:.1%}, and the drift is {baseline.drift:+.1%}."
    return text


def _row(trial: TrialResult) -> tuple[str, ...]:
    outcome = "not run" if trial.outcome == "planned" else trial.outcome.replace("_", " ")
    if trial.ratio is None or trial.interval is None:
        return trial.name, outcome, "", "", ""
    interval = "{:.2f} to {:.2f}".format(*trial.interval)
    return trial.name, outcome, f"{trial.ratio:.2f}", interval, str(trial.runs)


def _remarks(tuning: Tuning) -> list[str]:
    """Return what the table cannot hold: why a trial has no figure, and what is ruled out."""
    remarks = []
    for trial in tuning.trials:
        if trial.reason:
            remarks.append(f"{trial.name}: {trial.reason}")
        elif trial.outcome == "faster" and trial.runs < 2:
            remarks.append(f"{trial.name}: No second start has confirmed this.")
        elif trial.outcome == "same" and trial.name not in tuning.ruled_out:
            remarks.append(f"{trial.name}: The restarts differ too much to rule out a gain.")
    if titles := [trial.title for trial in tuning.trials if trial.name in tuning.ruled_out]:
        remarks.append(f"Ruled out: {'; '.join(titles)}.")
    return remarks


def _has_begun(tuning: Tuning) -> bool:
    return bool(tuning.trials) and tuning.outcome not in ("planned", "declined", "refused")


def _ending(tuning: Tuning) -> list[str]:
    if _has_begun(tuning) and tuning.restored:
        if not tuning.was_running:
            state = "is stopped"
        elif tuning.outcome == "done":
            state = "is running"
        else:
            state = "was started again. Check that it comes up"
        return [*tuning.notes, f"The host is as it was found, and the server {state}."]
    return tuning.notes


def render_tuning(tuning: Tuning) -> Page:
    """Return the plan, or the results with the lines that would keep the winner."""
    page = Page()
    word, text = headline(tuning)
    style = STYLES["pass" if tuning.outcome in ("planned", "done") else "fail"]
    page.paragraph(text, label=(f"{word}  ", style), style="bold")
    if tuning.outcome in ("refused", "declined"):
        return page
    if tuning.outcome == "planned":
        _add_plan(page, tuning)
    elif tuning.baseline:
        _add_results(page, tuning, tuning.baseline)
    _add_not_run(page, tuning)
    page.gap()
    if tuning.outcome == "planned" and tuning.trials:
        page.paragraph(_downtime(tuning), style="bold")
    for note in _ending(tuning):
        page.paragraph(note)
    if not page.lines[-1]:
        page.lines.pop()
    return page


def _add_plan(page: Page, tuning: Tuning) -> None:
    page.gap()
    for number, trial in enumerate(tuning.trials, 1):
        if trial.title == trial.name:
            page.paragraph(trial.name, label=(f"{number:2}. ", "bold"))
            continue
        page.paragraph(f"{trial.name}: {trial.title}", label=(f"{number:2}. ", "bold"))
        page.paragraph(_change_in_words(trial.change, trial.devices), 6, style="dim")


def _add_results(page: Page, tuning: Tuning, baseline: Baseline) -> None:
    page.paragraph(_baseline_in_words(baseline))
    page.gap()
    rows = [_HEADING, *map(_row, tuning.trials)]
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    styles = ["dim", *(_STYLES.get(trial.outcome, "") for trial in tuning.trials)]
    for row, style in zip(rows, styles, strict=True):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        page.line("  ", ("  ".join(cells), style))
    page.gap()
    for remark in _remarks(tuning):
        page.paragraph(remark)
    if tuning.best:
        page.gap()
        page.line((f"To keep {' and '.join(tuning.best.trials)}:", "bold"))
        for line in tuning.best.commands:
            page.line("  ", (line, "dim" if line.startswith("#") else "green"))


def _add_not_run(page: Page, tuning: Tuning) -> None:
    """List what was left out. The steps to compare by hand are left out once there is a winner."""
    if tuning.not_run:
        page.gap()
        page.line(("Not tried:", "bold"))
    for each in tuning.not_run:
        page.paragraph(each.reason, 1, ("- ", "dim"))
        if tuning.best is None:
            for command in each.commands:
                page.command(command, 5)


def _code(lines: list[str]) -> list[str]:
    return ["", *(f"    {printable(line)}" for line in lines)] if lines else []


def render_tuning_markdown(tuning: Tuning) -> str:
    """Return the same as a reply to post. It does not name the host."""
    word, text = headline(tuning)
    lines = [f"## preflight tune: {word}", "", f"**{escape(text)}**"]
    lines += ["", f"Host: {escape(tuning.host)}"]
    if tuning.baseline:
        lines += ["", escape(_baseline_in_words(tuning.baseline))]
    if tuning.trials:
        lines += ["", f"| {' | '.join(_HEADING)} | Change |", "|---" * (len(_HEADING) + 1) + "|"]
    for trial in tuning.trials:
        cells = *_row(trial), _change_in_words(trial.change, trial.devices)
        lines.append(f"| {' | '.join(map(escape, cells))} |")
    for remark in _remarks(tuning):
        lines += ["", escape(remark)]
    if tuning.best:
        lines += ["", "### To keep it", *_code(tuning.best.commands)]
    if tuning.not_run:
        lines += ["", "### Not tried"]
    for each in tuning.not_run:
        lines += ["", escape(each.reason), *_code(each.commands)]
    if tuning.outcome == "planned" and tuning.trials:
        lines += ["", _downtime(tuning)]
    for note in _ending(tuning):
        lines += ["", escape(note)]
    return "\n".join(lines) + "\n"
