"""Collect what each start has shown, and say what that comes to."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from preflight.model.rates import Rate
from preflight.model.tuning import TOGETHER, Baseline, Change, TrialResult
from preflight.trials.answers import Answers, fault_in
from preflight.trials.changes import Trial, combined, conflict, contains, flag_values, masked
from preflight.trials.schedule import (
    MIN_GAIN,
    RULED_OUT_BELOW,
    Schedule,
    is_confirmed_winner,
    verdict,
)
from preflight.trials.statistics import BASELINE


class GivenUp(NamedTuple):
    """Why a trial has no figure, and is not started again."""

    outcome: Literal["failed", "not_applied"]
    reason: str


def _changes_speculation(change: Change) -> bool:
    names = *change.env, *flag_values(change.args), *change.without
    words = {word for name in names for word in re.split("[-_.]", name.lower())}
    return not words.isdisjoint({"spec", "speculative", "draft"})


class Results:
    """The trials of a run, and all that is known of them so far."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = {trial.name: trial for trial in trials}
        self.schedule = Schedule([*self.trials])
        self._baseline_rates: list[Rate] = []
        self._answers: dict[str, list[Answers]] = defaultdict(list)
        self._given_up: dict[str, GivenUp] = {}

    def record(self, name: str, rate: Rate, answers: Answers) -> None:
        """Note a measurement of a trial, or of the baseline."""
        if name == BASELINE:
            self._baseline_rates.append(rate)
        self._answers[name].append(answers)
        self.schedule.record(name, self._speed(name, rate))

    def _speed(self, name: str, rate: Rate) -> float:
        """Return tokens a second. Under speculation those vary with the text, so steps count."""
        reference = self._baseline_rates[0]
        if name != BASELINE and _changes_speculation(self.trials[name].change):
            return rate.tokens_per_second
        if reference.speculates and rate.speculates and reference.tokens_per_step and rate.step_ms:
            return reference.tokens_per_step * 1000 / rate.step_ms
        return rate.tokens_per_second

    def give_up(self, name: str, given_up: GivenUp) -> None:
        """Note that a trial has failed, or was not applied. It is not started again."""
        self._given_up[name] = given_up

    def given_up(self) -> dict[str, GivenUp]:
        """Return those trials, with the ones whose answers are unlike all of the baseline's."""
        given_up = dict(self._given_up)
        for name in self.trials:
            for answers in self._answers[name]:
                if fault := fault_in(answers, self._answers[BASELINE]):
                    given_up.setdefault(name, GivenUp("failed", fault))
        return given_up

    def _winners(self) -> dict[str, float]:
        """Return the ratio of each confirmed winner, in the order of the plan."""
        estimates, given_up = self.schedule.fit().estimates, self.given_up()
        return {
            name: estimates[name].ratio
            for name in self.trials
            if name in estimates and name not in given_up and is_confirmed_winner(estimates[name])
        }

    def _needed_winners(self) -> dict[str, float]:
        """Return the winners, without any that includes another's change and is no faster."""
        winners = self._winners()
        needed = dict(winners)
        for name, ratio in winners.items():
            change = self.trials[name].change
            if any(
                contains(change, self.trials[other].change) and ratio < needed[other] * MIN_GAIN
                for other in needed.keys() - {name}
            ):
                del needed[name]
        return needed

    def add_winners_together(self) -> bool:
        """Queue one trial with the changes of all the winners, and return whether there is one."""
        winners = self._needed_winners()
        parts: list[Trial] = []
        for name in sorted(winners, key=lambda name: -winners[name]):
            if not any(conflict(self.trials[name].change, part.change) for part in parts):
                parts.append(self.trials[name])
        if len(parts) < 2:
            return False
        self.trials[TOGETHER] = Trial(
            name=TOGETHER,
            title=f"{' and '.join(part.name for part in parts)} together",
            change=combined([part.change for part in parts]),
            devices=[device for part in parts for device in part.devices],
            repairable=[rule for part in parts for rule in part.repairable],
            takes_other_gpus=any(part.takes_other_gpus for part in parts),
            parts=[part.name for part in parts],
        )
        self.schedule.add_trial(TOGETHER)
        return True

    def best(self) -> tuple[Trial, float] | None:
        """Return the fastest trial and its ratio. Of about equal ones, the first in the plan."""
        winners = self._needed_winners()
        for name, ratio in winners.items():
            if ratio * MIN_GAIN > max(winners.values()):
                return self.trials[name], ratio
        return None

    def baseline(self) -> Baseline | None:
        """Return the figures of the server as it was found, once it has been measured."""
        if not (rates := self._baseline_rates):
            return None
        fit = self.schedule.fit()
        steps = [rate.step_ms for rate in rates if rate.step_ms]
        return Baseline(
            tokens_per_second=round(statistics.median(r.tokens_per_second for r in rates), 2),
            step_ms=round(statistics.median(steps), 2) if steps else None,
            runs=len(rates),
            noise=None if fit.noise is None else round(fit.noise, 4),
            drift=None if fit.drift is None else round(fit.drift, 4),
        )

    def of_each_trial(self) -> list[TrialResult]:
        """Return each trial with its outcome so far."""
        estimates, given_up = self.schedule.fit().estimates, self.given_up()
        results = []
        for name, trial in self.trials.items():
            result = TrialResult(
                name=name,
                title=trial.title,
                rules=trial.rules,
                change=masked(trial.change),
                devices=trial.devices,
            )
            results.append(result)
            if name in given_up:
                result.outcome, result.reason = given_up[name]
            elif estimate := estimates.get(name):
                result.outcome, result.runs = verdict(estimate), estimate.runs
                result.ratio = round(estimate.ratio, 3)
                result.interval = round(estimate.low, 3), round(estimate.high, 3)
                if trial.decides and is_confirmed_winner(estimate):
                    result.proves = "cause"
                elif trial.decides and is_ruled_out(result):
                    result.proves = "no_cause"
        return results


def is_ruled_out(result: TrialResult) -> bool:
    """Return whether a trial is known to gain little or nothing."""
    if result.interval is None or result.outcome == "faster":
        return False
    return result.interval[1] < RULED_OUT_BELOW
