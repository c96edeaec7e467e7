"""Work out, for each subject of each rule, what the rule says of it as a cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from preflight.analysis.causes import Clue, Lead, State
from preflight.facts.host import HostFacts
from preflight.facts.link import Link
from preflight.facts.servers import per_group
from preflight.facts.tree import Gpu, Port
from preflight.model.gaps import maybe
from preflight.model.report import RANK, Result, ends_of
from preflight.model.why import Symptom
from preflight.rulebook.cause import CompiledCause
from preflight.rulebook.evaluate import blaming, each_result
from preflight.rulebook.rule import Rule
from preflight.rulebook.runtime import Scope

ResultsByRule = dict[str, list[Result]]


def leads(
    host: HostFacts, rules: Sequence[Rule], results: list[Result], symptom: Symptom
) -> Iterator[Lead]:
    """Yield a lead for each subject of each rule that can cause the symptom.

    `results` are those of the check, which a cause's evidence can cite.
    """
    by_rule: ResultsByRule = defaultdict(list)
    for result in results:
        by_rule[result.rule].append(result)
    scope = Scope()
    groups = per_group(host)
    unmatched = [HostFacts(paste) for paste in host.raw.unmatched]
    for rule in rules:
        with blaming(rule, "causes"):
            cause = next((each for each in rule.causes if symptom in each.spec.symptoms), None)
            if cause is None:
                continue
            views = groups if rule.spec.per_group else [host]
            for view in *views, *unmatched:
                for result in each_result(rule, view, scope):
                    # A paste that cannot be matched with the host counts only if it shows a fault.
                    if view not in unmatched or result.status in ("fail", "warn"):
                        yield _lead(rule, cause, result, scope, by_rule)


def _state(rule: Rule, cause: CompiledCause, result: Result, scope: Scope) -> State:
    """Return what a result says of the cause."""
    if maybe(lambda: cause.applies(scope)) is False or result.status == "skip":
        return "skipped"
    if result.status == "unknown":
        return "unknown"
    # An `info` that meets `require` is only the rule's `note`.
    if result.status in RANK and not maybe(lambda: rule.require(scope)):
        return "found"
    return "cleared" if maybe(lambda: cause.settled(scope)) else "untested"


def _clues(cause: CompiledCause, scope: Scope, by_rule: ResultsByRule) -> list[Clue]:
    """Return a clue for each piece of the cause's evidence whose conditions all hold."""
    clues = []
    for evidence, holds, text in cause.evidence:
        findings = [
            result
            for result in by_rule.get(evidence.finding or "", ())
            if result.status in ("fail", "warn") and _concerns(result, scope.names)
        ]
        if evidence.finding and not findings:
            continue
        if evidence.passed and not _has_passed(by_rule.get(evidence.passed, [])):
            continue
        if evidence.reported and not _is_reported(evidence.reported, scope.names["host"]):
            continue
        if maybe(lambda: holds(scope)):
            message = text(scope) or findings[0].message
            clues.append(Clue(evidence.standing, message, evidence.finding))
    return clues


def _has_passed(results: list[Result]) -> bool:
    """Return whether a rule has passed for some subject, and has skipped all the others."""
    return {result.status for result in results} - {"skip"} == {"pass"}


def _lead(
    rule: Rule, cause: CompiledCause, result: Result, scope: Scope, by_rule: ResultsByRule
) -> Lead:
    spec = cause.spec
    clues = _clues(cause, scope, by_rule)
    sources = [spec.source, *(rule.spec.sources or ())]
    return Lead(
        result=result,
        state=_state(rule, cause, result, scope),
        root=spec.root or rule.id,
        title=cause.title(scope),
        blame=spec.blame,
        holds=rule.title,
        standing=spec.standing,
        factor=float(maybe(lambda: cause.factor(scope)) or 0),
        clues=clues,
        effect=cause.effect(scope),
        experiment=_experiment(rule, cause, result, scope),
        sources=[source for source in sources if source],
        asks=[ask for holds, ask in cause.asks if maybe(lambda: holds(scope))],
    )


def _experiment(rule: Rule, cause: CompiledCause, result: Result, scope: Scope) -> str:
    """Return a test that this user is able to run."""
    if result.for_provider and not cause.spec.anyone_can_test:
        return rule.workaround(scope) or "Ask the host's provider to change it, and compare."
    return cause.experiment(scope)


def _is_reported(glob: str, host: HostFacts) -> bool:
    values = host.raw.leftovers.reported if host.raw.leftovers else []
    return any(fnmatchcase(value, glob) for value in values)


def _concerns(finding: Result, names: dict[str, Any]) -> bool:
    """Return whether a finding is about one of the subject's GPUs, or about no GPU at all."""
    host, subject = names["host"], names["subject"]
    if isinstance(subject, Link | Port):
        subject_gpus = {subject.address, *map(str, host.below.get(subject.address, ()))}
    elif isinstance(subject, Gpu):
        subject_gpus = {str(subject)}
    else:
        subject_gpus = {str(gpu) for gpu in host.members}
    finding_gpus = set(ends_of(finding.subject)) & {str(gpu) for gpu in host.seen_gpus}
    return not finding_gpus or not finding_gpus.isdisjoint(subject_gpus)
