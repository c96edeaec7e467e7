"""Group and word the results of a report, for every format that people read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from preflight.engines.registry import ENGINES
from preflight.model.report import EngineSummary, Report, Result, ends_of
from preflight.model.why import SYMPTOMS
from preflight.model.words import count, first_few

_INDEX = re.compile(r"(?<=GPU )\d+(?= \()")
_STATES = {True: "on", False: "off", None: "unknown"}
_BACKENDS = {
    "custom": "its own custom all-reduce",
    "one_shot": "one-shot all-reduce",
    "pcie_ipc": "FlashInfer's PCIe IPC all-reduce",
}
_NOUNS = {
    "fail": "failed",
    "warn": "warned",
    "unknown": "unknown",
    "info": "noted",
    "waived": "waived",
    "pass": "passed",
    "skip": "skipped",
}


def tally(report: Report) -> str:
    """Return how many rules have each status, such as "2 rules failed, 40 passed"."""
    parts: list[str] = []
    for status, rules in report.rules_by_status().items():
        if rules:
            number = str(len(rules)) if parts else count(len(rules), "rule")
            parts.append(f"{number} {_NOUNS[status]}")
    return ", ".join(parts)


def by_rule(report: Report, status: str) -> dict[str, list[Result]]:
    """Group the results with this status by rule. Rules with the gravest symptoms come first."""
    rules = defaultdict(list)
    for result in report.results:
        if result.status == status:
            rules[result.rule].append(result)

    def harm(rule: str) -> int:
        symptoms = report.rules[rule].symptoms if rule in report.rules else []
        return min(map(SYMPTOMS.index, symptoms), default=len(SYMPTOMS))

    return {rule: rules[rule] for rule in sorted(rules, key=harm)}


class Alike(NamedTuple):
    """Results whose messages differ only in the device that they name."""

    message: str  # that of the first result
    label: str  # the words in front of the subjects
    subjects: list[str]  # the devices that the message does not name


def names_its_subject(result: Result) -> bool:
    """Return whether the message says which device it is about. A site's own rule may not."""
    ends = ends_of(result.subject)
    return result.subject != "host" and all(end in result.message for end in ends)


def _message_without_subject(result: Result) -> str:
    message = _INDEX.sub("", result.message)
    for end in ends_of(result.subject):
        is_an_address = ":" in end
        message = message.replace(end if is_an_address else f"GPU {end}", "")
    return message


def alike(results: Iterable[Result]) -> list[Alike]:
    """Merge like results, so that eight GPUs with one fault are a message and seven addresses."""
    groups: dict[str, Alike] = {}
    for result in results:
        is_named = names_its_subject(result)
        key = _message_without_subject(result) if is_named else result.message
        if key not in groups and (is_named or result.subject == "host"):
            groups[key] = Alike(result.message, "Likewise: ", [])
        elif result.subject != "host":
            groups.setdefault(key, Alike(result.message, "", [])).subjects.append(result.subject)
    return list(groups.values())


def remedy(results: list[Result], by_hand: bool = True) -> str:
    """Merge the remedies of one rule's results, so that each distinct line comes once.

    Without `by_hand`, the steps that `fix` would take are left out.
    """
    if by_hand:
        remedies = [result.remedy for result in results]
    else:
        remedies = [result.brief_remedy or result.remedy for result in results]
    first, *others = (text.splitlines() for text in remedies)
    additional = dict.fromkeys(line for lines in others for line in lines if line not in first)
    # They go behind the last line that is particular to the first subject.
    position = 1
    for number, line in enumerate(first, 1):
        if any(line not in lines for lines in others):
            position = number
    return "\n".join([*first[:position], *additional, *first[position:]])


def pending_advice(result: Result) -> str:
    """Return what to do about a finding whose repair is configured, and not yet in effect."""
    if result.reboot:
        return "Its repair is pending, and takes a reboot."
    return (
        "Its repair is pending until the next reboot. With the GPUs idle, this applies it now:\n"
        f"$ sudo preflight fix {result.rule}"
    )


def gaps(report: Report) -> list[list[Result]]:
    """Group the unknown results by what is missing. Those that decide the verdict come first."""
    causes = defaultdict(list)
    for result in report.results:
        if result.status == "unknown":
            causes[result.message, result.remedy].append(result)
    return sorted(causes.values(), key=lambda results: not any(map(report.blocks, results)))


def rule_ids(results: list[Result]) -> str:
    """Return the rules of these results, each once."""
    return ", ".join(dict.fromkeys(result.rule for result in results))


def some(subjects: list[str], most: int) -> str:
    """Return the first few subjects, and how many more there are."""
    text = first_few(subjects, most, " ")
    are_indices = all(re.fullmatch(r"#?\d+", subject) for subject in subjects)
    return f"GPU {text}" if are_indices else text


def engine_line(engine: EngineSummary) -> str:
    """Return what is known of an engine, in a sentence or two."""
    parts = [ENGINES[engine.kind].title if engine.kind in ENGINES else "of an unknown kind"]
    if engine.tp:
        parts.append(f"tensor parallel {engine.tp}")
    for name, size in ("data", engine.dp), ("pipeline", engine.pp):
        if size and size > 1:
            parts.append(f"{name} parallel {size}")
    if backends := [_BACKENDS[kind] for kind in engine.all_reduce if kind in _BACKENDS]:
        parts += [f"{backend} on" for backend in backends]
    else:
        parts.append(f"one-shot all-reduce {_STATES[engine.one_shot]}")
    basis = ""
    if "one_shot" in engine.in_effect or ("env" in engine.in_effect and engine.source != "log"):
        basis = " (in effect)"
    elif {*engine.intended} & {"env", "one_shot", "tp"}:
        basis = " (as intended)"
    return f"Engine {engine.name}: {', '.join(parts)}{basis}. {engine.unseen or ''}".strip()
