"""Judge a host by one rule."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from preflight.facts.host import HostFacts
from preflight.model.gaps import Absent, Gap, Unknowable, Unknown, maybe
from preflight.model.report import RANK, Result, Severity
from preflight.model.rule import Advice
from preflight.model.words import commands_in
from preflight.repairs.advice import remedy_of
from preflight.rulebook.provider import ONLY_THE_PROVIDER, is_for_provider
from preflight.rulebook.rule import Rule
from preflight.rulebook.runtime import ExpressionError, Scope
from preflight.rulebook.subjects import SUBJECT_KINDS

_NOUNS = {"warn": "warning", "fail": "failure"}


def evaluate(rule: Rule, host: HostFacts, scope: Scope | None = None) -> list[Result]:
    """Return one result for each subject. A rule without subjects gives one, for the host."""
    with blaming(rule, "require"):
        return list(each_result(rule, host, scope or Scope()))


def each_result(rule: Rule, host: HostFacts, scope: Scope) -> Iterator[Result]:
    """Yield a rule's results. Until the next one is asked for, `scope` holds a result's subject."""
    scope.lets = rule.lets
    any_result = any_subject = False
    try:
        if rule.needs:
            scope.names = {"host": host}
            rule.needs(scope)
        for subject in SUBJECT_KINDS[rule.each].find(host):
            any_subject = True
            scope.names = {"host": host, "subject": subject}
            if result := _Judgement(rule, scope, str(subject)).result():
                any_result = True
                yield result
    except Gap as gap:  # there may be more subjects than were found
        scope.names = {"host": host, "subject": Unseen(gap)}
        rest = _Judgement(rule, scope, "host").for_unseen(gap)
        if rest.status != "skip" or not any_result:
            any_result = True
            yield rest
    if not any_result:
        why = rule.otherwise(scope) if any_subject else SUBJECT_KINDS[rule.each].when_none
        scope.names = {"host": host, "subject": Unseen(Absent(why))}
        yield Result(rule.id, "host", "skip", why, {}, "")


def launch_advice(rules: Iterable[Rule], host: HostFacts) -> Iterator[Advice]:
    """Yield the first advice of each rule that is known to hold for the host's group."""
    for rule in rules:
        scope = Scope(host=host, subject=host)
        scope.lets = rule.lets
        with blaming(rule, "launch"):
            holding = [advice for holds, advice in rule.launch if maybe(lambda: holds(scope))]
        yield from holding[:1]


@contextlib.contextmanager
def blaming(rule: Rule, part: str) -> Iterator[None]:
    """Report what goes wrong inside an expression as a mistake in this part of the rule."""
    try:
        yield
    except ExpressionError as error:
        raise rule.error((part,), error.message, error.hint) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise rule.error((part,), f"cannot be evaluated: {error}") from None


class Unseen:
    """A subject that could not be listed: each of its facts is the same gap."""

    def __init__(self, gap: Gap) -> None:
        self._gap = gap

    def __getattr__(self, name: str) -> Any:
        raise self._gap


class _Judgement:
    """Judges the subject that `scope` holds by one rule."""

    def __init__(self, rule: Rule, scope: Scope, subject: str) -> None:
        self.rule = rule
        self.scope = scope
        self.subject = subject

    def result(self) -> Result | None:
        """Return the subject's result, or None if `where` leaves the subject out."""
        rule, scope = self.rule, self.scope
        doubt: Unknown | None = None  # why it is not known whether the rule applies
        try:
            if rule.where and not rule.where(scope):
                return None
        except Absent:
            return None
        except Unknown as gap:
            doubt = gap
        try:
            doubt = self._doubt_that_it_applies() or doubt
            met = rule.require(scope)
        except Gap as gap:
            return self._gap(gap)
        if doubt:
            result = self._gap(doubt)
            if met:  # it would be a pass or a skip, so the gap cannot hide a failure
                result.severity = None
            return result
        if met:
            return self._passed()
        return self._finding()

    def _finding(self) -> Result:
        """Return the result for a subject that does not meet `require`."""
        rule, scope = self.rule, self.scope
        host = scope.names["host"]
        message = rule.message(scope)
        remedy = rule.remedy(scope)
        proven, worst, gap = self._severities()
        result = Result(rule.id, self.subject, proven, message, self._observed(), remedy)
        if is_for_provider(rule, host):
            result.for_provider = True
            result.remedy = f"{ONLY_THE_PROVIDER} {rule.workaround(scope)}".strip()
        elif rule.repair and (settings := rule.repair.settings(scope)):
            lasting = remedy_of(rule.id, rule.repair.spec, settings, host.raw)
            result.brief_remedy = f"{remedy}\n{lasting.with_fix}".strip()
            result.remedy = f"{result.brief_remedy}\n{lasting.by_hand}".strip()
        result.reboot = bool(rule.spec.reboot) and not result.for_provider
        if pending := rule.pending:
            result.pending = bool(maybe(lambda: pending(scope)))
            result.reboot = result.reboot or result.pending
        if gap and RANK[worst] > RANK[proven]:
            result.severity = worst
            result.message = f"{message.rstrip('.')}. This could be a {_NOUNS[worst]}. {gap.why}"
        return result

    def for_unseen(self, gap: Gap) -> Result:
        """Return one result for the subjects that could not be listed.

        It is a skip if the rule would not apply to them anyway.
        """
        if isinstance(gap, Unknown):
            try:
                self._doubt_that_it_applies()
                self.rule.require(self.scope)
            except Absent as absent:
                return self._gap(absent)
            except Unknown:
                pass
        return self._gap(gap)

    def _doubt_that_it_applies(self) -> Unknown | None:
        """Return the gap that leaves `when` open, if any. Raise `Absent` if `when` is false."""
        doubt = None
        for term, holds in self.rule.when:
            try:
                if not holds(self.scope):
                    raise Absent(self.rule.unmet(term)(self.scope))
            except Unknown as gap:
                doubt = doubt or gap
        return doubt

    def _passed(self) -> Result:
        result = Result(self.rule.id, self.subject, "pass", self.rule.title, self._observed(), "")
        if self.rule.note:
            holds, message = self.rule.note
            with contextlib.suppress(Gap):
                if holds(self.scope):
                    result.message = message(self.scope)
                    result.status = "info"
        return result

    def _gap(self, gap: Gap) -> Result:
        """Return a skip for a fact that is absent, and an unknown for one that was not read."""
        commands = commands_in(gap.how) if gap.how else []
        if isinstance(gap, Absent):
            return Result(
                self.rule.id, self.subject, "skip", gap.why, {}, gap.how, commands=commands
            )
        harmless = isinstance(gap, Unknowable) or self.rule.spec.unknown_blocks is False
        worst = None
        if not harmless:
            _, worst, _ = self._severities()
        result = Result(self.rule.id, self.subject, "unknown", gap.why, {}, gap.how, worst)
        result.commands = commands
        if gap.lack:
            result.lack = gap.lack
        return result

    def _severities(self) -> tuple[Severity, Severity, Unknown | None]:
        """Return the proven severity, the worst possible one, and the gap between the two."""
        proven = self.rule.severity
        possible = {}
        for holds, severity in self.rule.escalate:
            try:
                if holds(self.scope):
                    proven = severity
                    break
            except (Absent, Unknowable):
                continue
            except Unknown as gap:
                possible[severity] = gap
        worst = max([proven, *possible], key=RANK.__getitem__)
        return proven, worst, possible.get(worst)

    def _observed(self) -> dict[str, Any]:
        """Return the values that the rule has judged by, for the report."""
        observed = {}
        for name, node in self.rule.observed.items():
            try:
                observed[name] = _plain(node.evaluate(self.scope))
            except Gap:
                continue
        return observed


def _plain(value: Any) -> Any:
    """Return a value in a form that JSON can hold, with long lists cut short."""
    if type(value) in (bool, int, float, str, dict):
        return value
    if isinstance(value, list):
        return [_plain(item) for item in value[:64]]
    return str(value)
