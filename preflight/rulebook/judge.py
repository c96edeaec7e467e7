"""Judge a host by a rulebook, and reach the verdict."""

import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, cast

from msgspec import UNSET

from preflight import __version__
from preflight.analysis.remarks import remarks, unseen
from preflight.analysis.summary import bandwidth, contradictions, describe, engine_summary
from preflight.config.site import Waiver
from preflight.facts.host import HostFacts
from preflight.facts.servers import per_group
from preflight.facts.tree import Gpu
from preflight.model.gaps import maybe
from preflight.model.pci import address_order
from preflight.model.report import (
    RANK,
    SELECTION,
    Report,
    Result,
    RuleText,
    Severity,
    Status,
    Verdict,
    ends_of,
)
from preflight.model.system import format_cpu_list
from preflight.model.why import SYMPTOMS
from preflight.model.words import commands_in
from preflight.repairs.kinds import needs_reboot
from preflight.rulebook.evaluate import evaluate
from preflight.rulebook.provider import text_for_provider
from preflight.rulebook.rule import Rule
from preflight.rulebook.runtime import Scope

_SELECTION_TEXT = RuleText(
    "It is known which GPUs are meant",
    "CUDA counts only the GPUs that the driver has, so the server could start on other GPUs than "
    "it was given.",
    [],
)
_WHY_NOT = (
    "Something set later at boot has undone it, or it was refused. For what `fix` would change "
    "now, and what its unit has logged:\n"
    "$ sudo preflight fix --dry-run; journalctl -b -u preflight-fix"
)


def judge(
    host: HostFacts,
    rules: Sequence[Rule],
    waivers: Sequence[Waiver] = (),
    fail_on: Literal["warn", "fail"] = "fail",
) -> Report:
    """Evaluate every rule on the host, and return the results with their verdict."""
    scope = Scope()  # all rules share one budget of evaluation steps
    results = _evaluate_all(rules, host, scope)
    results += _faults_in_unmatched_pastes(rules, host, results, scope)
    _mark_repaired(results, rules, host)
    if host.container:
        _drop_sudo(results)
    for result in results:
        if result.remedy:
            result.commands = commands_in(result.remedy)
    notes = [note for waiver in waivers if (note := _waive(results, waiver, host))]
    _point_to_causes(results, rules)
    found = {result.rule for result in results if result.status not in ("pass", "skip")}
    engines = [engine_summary(host, engine) for engine in host.raw.engines]
    report = Report(
        verdict="pass",
        host=describe(host),
        kind=maybe(lambda: host.kind) or "",
        gpus=[gpu.address for gpu in host.group.members],
        results=results,
        hostname=host.raw.hostname or "",
        time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        version=__version__,
        rules={rule.id: _text(rule) for rule in rules if rule.id in found},
        unseen=unseen(host),
        inputs=host.raw.inputs,
        notes=[*notes, *contradictions(host), *remarks(host)],
        bandwidth=bandwidth(host),
        all_reduces=host.raw.all_reduces,
        rates=host.raw.rates,
        fail_on=fail_on,
        engines=engines,
        engine=engines[0] if engines else UNSET,
    )
    report.for_provider = text_for_provider(results, report.rules)
    if doubt := host.selection.doubt:
        message = f"{doubt.why}. Every GPU that could be meant is judged"
        status: Status = "fail" if doubt.fault else "unknown"
        results.insert(0, Result(SELECTION, "host", status, message, {}, doubt.how))
        report.rules[SELECTION] = _SELECTION_TEXT
    report.counts = {status: len(ids) for status, ids in report.rules_by_status().items()}
    report.verdict = _verdict(report)
    return report


def _verdict(report: Report) -> Verdict:
    not_passed = [result for result in report.results if result.status not in ("pass", "skip")]
    if any(map(report.fails, not_passed)):
        return "fail"
    nothing_judged = all(result.status in ("unknown", "skip") for result in report.results)
    if nothing_judged or any(map(report.blocks, not_passed)):
        return "incomplete"
    return "pass"


def _drop_sudo(results: list[Result]) -> None:
    """Take sudo off our own commands. In a container it gains nothing, and is seldom installed."""
    for result in results:
        result.remedy = result.remedy.replace("$ sudo preflight", "$ preflight")


def _evaluate_all(rules: Sequence[Rule], host: HostFacts, scope: Scope) -> list[Result]:
    groups = per_group(host)
    results = []
    for rule in rules:
        if rule.spec.per_group and groups != [host]:
            results += _for_each_group(rule, groups, host, scope)
        else:
            results += evaluate(rule, host, scope)
    return results


def _text(rule: Rule) -> RuleText:
    caused = {symptom for cause in rule.spec.causes or () for symptom in cause.symptoms}
    why, sources = (rule.spec.why or "").strip(), rule.spec.sources or []
    return RuleText(rule.title, why, sources, [s for s in SYMPTOMS if s in caused])


def _mark_repaired(results: list[Result], rules: Sequence[Rule], host: HostFacts) -> None:
    """Mark the findings that `fix` has a repair for. They are still judged by what is in effect."""
    repaired = {rule.id: rule for rule in rules if rule.id in host.raw.repairs}
    for result in results:
        if result.status not in RANK or not (rule := repaired.get(result.rule)):
            continue
        devices = host.raw.repaired_devices.get(rule.id)
        if devices and rule.each in ("port", "gpu") and result.subject not in devices:
            continue
        result.pending = host.raw.repairs[rule.id] == "pending"
        if result.pending:
            result.reboot = _takes_a_reboot(rule, host)
        else:
            result.message += ". The repair that `preflight fix` made did not take effect"
            result.remedy = f"{_WHY_NOT}\n{result.remedy}"
            if result.brief_remedy:
                result.brief_remedy = f"{_WHY_NOT}\n{result.brief_remedy}"


def _takes_a_reboot(rule: Rule, host: HostFacts) -> bool:
    """Return whether a pending repair cannot be applied sooner. ACS must wait for iommu=pt."""
    spec = rule.spec.repair
    if spec is None:
        return True
    translates = any(gpu.device.iommu_domain in ("DMA", "DMA-FQ") for gpu in host.members)
    if "--acs" in spec.boot and translates:
        return True
    return needs_reboot(spec)


def _faults_in_unmatched_pastes(
    rules: Sequence[Rule], host: HostFacts, results: list[Result], scope: Scope
) -> list[Result]:
    """Return the faults in pastes whose GPUs could not be matched with the host's.

    Such a paste can show a fault, but it cannot show that any GPU of the host is well.
    """
    if not host.raw.unmatched:
        return []
    seen = {(result.rule, result.subject) for result in results if result.status in RANK}
    found = []
    for apart in map(HostFacts, host.raw.unmatched):
        for result in _evaluate_all(rules, apart, scope):
            if result.status in ("fail", "warn") and (result.rule, result.subject) not in seen:
                seen.add((result.rule, result.subject))
                found.append(result)
    return found


def _for_each_group(
    rule: Rule, groups: list[HostFacts], host: HostFacts, scope: Scope
) -> list[Result]:
    """Evaluate a rule on each group of GPUs. Groups with the same outcome share one result."""
    shared: dict[tuple[str, str, str], tuple[Result, list[Gpu]]] = {}
    for group in groups:
        for result in evaluate(rule, group, scope):
            key = result.status, result.message, result.remedy
            shared.setdefault(key, (result, []))[1].extend(group.members)
    for result, gpus in shared.values():
        result.gpus = sorted({gpu.address for gpu in gpus}, key=address_order)
        if result.status in RANK:
            names = result.gpus if host.index_doubt else [format_cpu_list([g.index for g in gpus])]
            result.message += f" (GPUs {', '.join(names)})"
    return [result for result, _ in shared.values()]


def _waive(results: list[Result], waiver: Waiver, host: HostFacts) -> str | None:
    """Apply one waiver. If it has no effect, return a note that says why."""
    if waiver.has_expired:
        return f"The waiver of {waiver.rule} expired on {waiver.until}: {waiver.reason}"
    of_rule = [result for result in results if fnmatchcase(result.rule, waiver.rule)]
    named = [result for result in of_rule if waiver.subject in ("*", result.subject)]
    covered = [result for result in named if result.status not in ("pass", "skip")]
    for result in covered:
        if result.status != "waived":
            if result.status in RANK:
                result.severity = result.severity or cast(Severity, result.status)
            until = f", until {waiver.until}" if waiver.until else ""
            result.status = "waived"
            result.message = f"{result.message} (waived{until}: {waiver.reason})"
    if covered or not of_rule:  # a rule that did not run says nothing of its waiver
        return None
    subject = "" if waiver.subject == "*" else f" for {waiver.subject}"
    if named:
        return f"The waiver of {waiver.rule}{subject} matches nothing: there is no such finding."
    ends = ends_of(waiver.subject)
    if host.group.chosen and all(end in host.fabric.devices for end in ends):
        return None  # it is for a GPU outside the group
    return f"The waiver of {waiver.rule}{subject} matches nothing: the rule has no such subject."


def _point_to_causes(results: list[Result], rules: Sequence[Rule]) -> None:
    """Add to each finding the other findings that its rule's `explained_by` names."""
    found = dict.fromkeys(result.rule for result in results if result.status in ("fail", "warn"))
    for rule in rules:
        if rule.id not in found or not (globs := rule.spec.explained_by):
            continue
        causes = [name for name in found if any(fnmatchcase(name, glob) for glob in globs)]
        for result in results:
            if causes and result.rule == rule.id and result.status in ("fail", "warn"):
                result.message += f". Findings that could explain it: {', '.join(causes)}"
