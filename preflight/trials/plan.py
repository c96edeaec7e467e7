"""Choose the trials for a server: those of the open causes, the likeliest first."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from preflight.engines.changes import Spelling, switch_off, switch_on
from preflight.engines.registry import candidates
from preflight.errors import InputError, suggest
from preflight.facts.backends import backends_on
from preflight.facts.host import HostFacts
from preflight.model.engine import Engine
from preflight.model.report import Result, ends_of
from preflight.model.trials import TrialSpec
from preflight.model.tuning import Change, NotRun
from preflight.model.why import Cause
from preflight.rulebook.rule import Rule
from preflight.rulebook.trials import TrialRule
from preflight.trials.changes import Trial, combined
from preflight.trials.gpus import variables_for_gpus


class Planner:
    """Knows which causes are open on a host, and which rules the site has set aside."""

    def __init__(
        self,
        host: HostFacts,
        rules: Mapping[str, Rule],
        results: Sequence[Result],
        causes: Sequence[Cause],
    ) -> None:
        self._host, self._rules, self._causes = host, rules, causes
        self._findings = [result for result in results if result.status in ("fail", "warn")]
        found = [result.rule for result in self._findings]
        waived = {result.rule for result in results if result.status == "waived"}
        skipped = rules.keys() - {result.rule for result in results}
        self._set_aside = skipped | waived.difference(found)
        suspected = [rule for cause in causes for rule in cause.rules]
        self._open = [rule for rule in (*suspected, *found) if rule not in self._set_aside]
        self._results = results

    def trials(
        self, known: Sequence[TrialRule], users: Sequence[Trial], only: Sequence[str]
    ) -> list[Trial]:
        """Return the trials to run. One that `only` names runs even if its cause is not open."""
        chosen: list[Trial] = []
        for trial_rule in sorted(known, key=self._place):
            spec = trial_rule.spec
            is_wanted = _is_named(spec, only) if only else self._is_worth_trying(trial_rule)
            if is_wanted and (trial := self._trial(trial_rule)):
                chosen.append(trial)
        for glob in only:
            _require_a_match(glob, [each.spec for each in known], chosen, users)
        for trial in users:
            while any(trial.name == other.name for other in chosen):  # masking can make two alike
                trial.name += "'"
            chosen.append(trial)
        return chosen

    def _place(self, trial_rule: TrialRule) -> int:
        places = [self._open.index(rule) for rule in trial_rule.spec.rules if rule in self._open]
        return min(places, default=len(self._open))

    def _is_worth_trying(self, trial_rule: TrialRule) -> bool:
        rules = trial_rule.spec.rules
        if any(rule in self._open for rule in rules):
            return True
        return self._set_aside.isdisjoint(rules) and trial_rule.is_worth_it_anyway(self._host)

    def _trial(self, trial_rule: TrialRule) -> Trial | None:
        """Return the trial for this server, or None if it is impossible or would change nothing."""
        spec, engine = trial_rule.spec, self._host.raw.engine or Engine("")
        if not trial_rule.is_possible(self._host):
            return None
        env = {name: str(value) for name, value in spec.env.items()}
        if spec.gpus:
            own = (result for result in self._findings if result.rule in spec.rules)
            suspects = {end for result in own for end in ends_of(result.subject)}
            env |= variables_for_gpus(self._host, spec.gpus, suspects)
        own_change = Change(env, [*spec.args], {**spec.apply}, [*spec.unset])
        change = combined([own_change, *_as_the_engine_spells_it(spec, engine)])
        if _changes_nothing(change, engine):
            return None
        found = dict.fromkeys(result.rule for result in self._findings if result.rule in spec.rules)
        return Trial(
            name=spec.name,
            title=spec.title,
            change=change,
            rules=spec.rules,
            decides=trial_rule.decides(self._host),
            takes_other_gpus=spec.gpus in ("tightest", "others"),
            repairable=[rule for rule in found if self._rules[rule].spec.repair],
        )

    def needing_a_reboot(self) -> list[NotRun]:
        """Return the open causes whose repair takes a reboot, or a reload of the driver."""
        not_run = []
        reboots = {result.rule for result in self._results if result.reboot}
        for cause in self._causes:
            rules = [rule for rule in cause.rules if rule in reboots and rule in self._open]
            if rules:
                reason = f"This possible cause takes a reboot to test: {cause.title}."
                not_run.append(NotRun(rules[0], rules, reason, self._before_and_after(rules)))
        return not_run

    def _before_and_after(self, rules: Collection[str]) -> list[str]:
        if repairable := [rule for rule in rules if self._rules[rule].spec.repair]:
            repair = f"sudo preflight fix {shlex.join(repairable)}"
        else:
            repair = f"sudo preflight check --only {shlex.quote(min(rules))}  # says what to change"
        return [
            "sudo preflight snapshot --bench -o before.json",
            repair,
            "sudo reboot",
            "sudo preflight snapshot --bench -o after.json",
            "preflight diff before.json after.json",
        ]


def _is_named(trial: TrialSpec | Trial, globs: Sequence[str]) -> bool:
    """Return whether a glob matches the trial's name, or one of its rules."""
    names = trial.name, *trial.rules
    return any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs)


def _require_a_match(
    glob: str, known: Sequence[TrialSpec], chosen: Sequence[Trial], users: Sequence[Trial]
) -> None:
    if any(_is_named(trial, [glob]) for trial in (*chosen, *users)):
        return
    if names := [spec.name for spec in known if _is_named(spec, [glob])]:
        raise InputError(
            f"the trial {names[0]} does not apply to this server, or would change nothing",
            "Leave out --only, and --dry-run lists the trials that do.",
        )
    hint = suggest(glob, [*(spec.name for spec in known), *(trial.name for trial in users)])
    raise InputError("--only names no trial", hint)


def _as_the_engine_spells_it(spec: TrialSpec, engine: Engine) -> list[Change]:
    """Return the engine's own part of a trial. If a script hides it, use every engine's flags."""
    if engine.kind == "other":
        return []
    is_off_already = not engine.custom_all_reduce and {*spec.all_reduce_off}.isdisjoint(
        backends_on(engine)
    )
    spellings = []
    for known in candidates(engine.kind):
        if spec.all_reduce_off and not is_off_already:
            spellings.append(switch_off(known, spec.all_reduce_off))
        if spec.all_reduce_on:
            spellings.append(switch_on(known, spec.all_reduce_on))
        if spec.cuda_graphs:
            spellings.append(Spelling(env={}, args=[], without=[known.eager_flag]))
    return [Change(each.env, each.args, without=each.without) for each in spellings]


def _changes_nothing(change: Change, engine: Engine) -> bool:
    if change.args or change.without or change.apply:
        return False
    if engine.env is None or engine.some_env:  # its variables are known only in part, or not at all
        return not (change.env or change.unset)
    # Only the variables that bear on GPUs are on record, so another one may well be set.
    return change.env.items() <= engine.env.items() and not change.unset
