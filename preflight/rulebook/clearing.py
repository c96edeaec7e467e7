"""What keeps a host from being cleared of a symptom, and what would settle it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from preflight.analysis.causes import Lead
from preflight.config.yaml_file import YamlFile
from preflight.facts.host import HostFacts
from preflight.files import shipped
from preflight.model.gaps import maybe
from preflight.model.report import Report
from preflight.model.rule import Proof, SymptomSpec
from preflight.model.why import Cause, Symptom
from preflight.model.words import count, first_few
from preflight.rulebook.compiler import compile_expression
from preflight.rulebook.rule import Rule
from preflight.rulebook.runtime import Scope

_MOST_NAMED = 6


class NotRun(NamedTuple):
    """A rule that could cause the symptom, and that the user has left out."""

    rule: str
    root: str


def symptom_spec(symptom: Symptom) -> SymptomSpec:
    """Return what the rulebook says of a symptom."""
    file = YamlFile(shipped("rules", "why", "symptoms.yaml"))
    return file.convert(dict[str, SymptomSpec])[symptom]


def missing_proofs(host: HostFacts, spec: SymptomSpec) -> list[Proof]:
    """Return what must be seen before this host is cleared, and has not been."""
    scope = Scope(host=host)
    missing = []
    for proof in spec.needs:
        holds = compile_expression(proof.holds).tree.evaluate
        if not maybe(lambda: holds(scope)):
            missing.append(proof)
    return missing


def rules_not_run(rulebook: Iterable[Rule], run: Sequence[Rule], symptom: Symptom) -> list[NotRun]:
    """Return the rules that --skip, --only or the config has left out."""
    return [
        NotRun(rule.id, cause.root or rule.id)
        for rule in rulebook
        if rule not in run
        for cause in rule.spec.causes or ()
        if symptom in cause.symptoms
    ]


def _named(ids: Iterable[str]) -> str:
    """Return the first few rule ids, and how many more there are."""
    return first_few(sorted(set(ids)), _MOST_NAMED)


def to_close(
    report: Report,
    causes: list[Cause],
    open_leads: list[Lead],
    not_run: list[NotRun],
    proofs: list[Proof],
) -> list[str]:
    """Return a sentence for each thing that keeps the case open. With none, the host is cleared."""
    reasons = []
    if suspects := [cause for cause in causes if cause.blame in ("host", "unclear")]:
        reasons.append(f"Run the test of {count(len(suspects), 'open cause')}, given above.")
    reasons += [proof.otherwise for proof in proofs]
    if not_run:
        reasons.append(f"Run the rules that were skipped: {_named(each.rule for each in not_run)}.")
    unknown = [lead.result for lead in open_leads if lead.state == "unknown"]
    if unread := [result.rule for result in unknown if result.lack != "hidden"]:
        reasons.append(f"Add what these rules could not read: {_named(unread)}.")
    if any(result.lack == "hidden" for result in unknown):
        reasons.append("Ask the provider for what a container cannot read, with the text below.")
    if report.not_understood and report.not_understood.first_error:
        reasons.append("Explain the line that looks like an error, and was not understood.")
    return reasons
