"""Carry out a plan: start the server with each change, measure it, and stop it."""

import time
from collections.abc import Callable

from preflight.app.options import Say
from preflight.app.tune import settings
from preflight.app.tune.gpus import GpuWatch
from preflight.app.tune.plan import Planned
from preflight.app.tune.refusals import accepts_connections, port_of
from preflight.app.tune.restore import restore
from preflight.errors import ChangeError, PreflightError
from preflight.model.tuning import RESULTS, Best, Change, Tuning
from preflight.model.words import show_duration
from preflight.sources.captures.leftovers import first_error_in
from preflight.sources.launch.process import family
from preflight.sources.server.client import ServerFailed
from preflight.trials import journal
from preflight.trials.changes import Trial, masked
from preflight.trials.effect import why_not_applied
from preflight.trials.launchers.base import StartFailed
from preflight.trials.results import GivenUp, Results, is_ruled_out
from preflight.trials.server import Measured, OtherRequests, StartedServer
from preflight.trials.statistics import BASELINE

_AS_FOUND = Trial(name=BASELINE, title="The server as it was found", change=Change())
_PORT_SECONDS = 30  # for which a port may stay open after its server was stopped
_NO_METRICS = "The server has no metrics, so other people's requests would not have been noticed."


class Run:
    """One run of `tune`. `on_result` is given the results after each start."""

    def __init__(self, planned: Planned, say: Say, on_result: Callable[[Tuning], None]) -> None:
        self._planned, self._say, self._on_result = planned, say, on_result
        self._tune, self._launcher, self._tuning = planned.tune, planned.launcher, planned.tuning
        self._source = planned.tune.request.source
        self._allow_busy = "busy" in planned.tune.allow
        self._results = Results(planned.trials)
        self._not_run = planned.tuning.not_run
        self._baseline_failures = 0  # in a row
        users_pid = self._launcher.users_process()
        users_pids = [member.pid for member in family(users_pid)] if users_pid else []
        self._gpus = GpuWatch(self._source, planned.host.raw, users_pids)
        self._began = time.monotonic()

    def go(self) -> None:
        """Run the trials, and restore everything however that ends. The plan gets the results."""
        tuning = self._tuning
        journal.save(self._launcher)
        tuning.outcome, tuning.restored = "running", False
        try:
            self._launcher.take_over()
            self._launcher.found.was_stopped = True
            journal.save(self._launcher)
            self._run_until_settled()
            if self._results.add_winners_together():
                self._run_until_settled()
            tuning.outcome = "done"
        except KeyboardInterrupt:
            tuning.outcome, tuning.error = "interrupted", "The run was interrupted."
        except OtherRequests:
            tuning.outcome = "stopped"
            tuning.error = "Other people's requests arrived, and a trial could answer them wrongly."
        except PreflightError as error:
            tuning.outcome, tuning.error = "stopped", error.in_one_line()
        finally:
            self._restore()
        self._publish()
        if tuning.outcome == "done" and tuning.was_running:
            self._wait_for_the_users_server()

    def _run_until_settled(self) -> None:
        while name := self._results.schedule.next_start(self._results.given_up()):
            trial = self._results.trials.get(name, _AS_FOUND)
            self._say(self._progress(trial))
            outcome = self._one_start(trial)
            if isinstance(outcome, Measured):
                self._record(trial, outcome)
            elif trial is not _AS_FOUND:
                self._results.give_up(name, outcome)
                self._say(f"  {outcome.outcome.replace('_', ' ')}: {outcome.reason}")
            self._publish()
            self._clean_up(trial)
            if trial is _AS_FOUND and not isinstance(outcome, Measured):
                self._after_a_failed_baseline(outcome.reason)

    def _progress(self, trial: Trial) -> str:
        schedule = self._results.schedule
        left = len(schedule.queue) + 1
        line = f"start {schedule.starts} of at least {schedule.starts + left - 1}: {trial.name}"
        if schedule.starts == 1:
            return line
        seconds_each = (time.monotonic() - self._began) / (schedule.starts - 1)
        return f"{line} (at least {show_duration(seconds_each * left)} left)"

    def _record(self, trial: Trial, measured: Measured) -> None:
        self._results.record(trial.name, measured.rate, measured.answers)
        given_up = self._results.given_up().get(trial.name)
        remark = f". {given_up.reason}" if given_up else ""
        self._say(f"  {measured.rate.tokens_per_second:.1f} tokens/s{remark}")
        if trial is _AS_FOUND:
            self._baseline_failures = 0
        if measured.rate.shared is None and _NO_METRICS not in self._tuning.notes:
            self._tuning.notes.append(_NO_METRICS)

    def _after_a_failed_baseline(self, reason: str) -> None:
        self._baseline_failures += 1
        if self._results.baseline() is None or self._baseline_failures > 1:
            raise ChangeError(f"the server fails without any change. {reason}")
        self._tuning.notes.append(f"The server failed once without any change. {reason}")

    def _one_start(self, trial: Trial) -> Measured | GivenUp:
        """Make a trial's change, start the server, and measure it."""
        if self._results.schedule.starts == 1:
            self._wait_until_free()
        if trial.takes_other_gpus and self._gpus.has_a_newcomer():
            return GivenUp(
                "not_applied", "Another process has taken a GPU since the plan was made."
            )
        if trial.change.apply:
            self._gpus.wait_until_free(self._planned.gpus, until_idle=True)
            if reason := settings.apply_settings(trial, self._tune, self._say):
                return GivenUp("not_applied", reason)
        launcher, tune = self._launcher, self._tune
        server = StartedServer(launcher.first_process, tune.url, tune.own.start_timeout)
        words = [*trial.change.args, *tune.own.command]
        secrets = [*trial.change.env.values(), *words, *(word.partition("=")[2] for word in words)]
        try:
            launcher.start(trial.change, lambda: journal.save(launcher))
            server.wait_until_ready()
            if reason := why_not_applied(trial.change, server.seen(launcher.log())):
                return GivenUp("not_applied", reason)
            measured = server.measure(tune.seconds)
        except StartFailed as failure:
            return GivenUp("failed", _with_first_error(str(failure), failure.output, secrets))
        except ServerFailed as failure:
            secrets.append(server.endpoint.key)
            why = f"{failure.unread.why} {launcher.how_it_ended()}".strip()
            return GivenUp("failed", _with_first_error(why, launcher.log(), secrets))
        # NCCL reads some of its variables only at the first request, so the log is read again.
        reason = why_not_applied(trial.change, server.seen(launcher.log()))
        if trial.change.apply:
            reason = reason or settings.why_not_in_effect(self._source)
        return GivenUp("not_applied", reason) if reason else measured

    def _clean_up(self, trial: Trial) -> None:
        self._launcher.stop()
        self._wait_until_free()
        if trial.change.apply:
            settings.revert_settings(self._source, self._allow_busy, self._say)

    def _wait_until_free(self) -> None:
        """Wait for the GPUs and the port. What still answered there would be measured instead."""
        self._gpus.wait_until_free(self._planned.gpus)
        deadline, url = time.monotonic() + _PORT_SECONDS, self._tune.url
        while url and accepts_connections(url):
            if time.monotonic() > deadline:
                raise ChangeError(
                    f"port {port_of(url)} still answers with the server stopped",
                    "Give the server's own address with --url, and not that of a proxy.",
                )
            time.sleep(0.1)

    def _restore(self) -> None:
        def wait_until_free() -> None:
            self._gpus.wait_until_free(self._planned.gpus)

        plan = restore(self._launcher, self._source, self._allow_busy, self._say, wait_until_free)
        self._tuning.restored = plan.outcome == "done"
        if not self._tuning.restored:
            note = f"Not restored: {plan.error} `sudo preflight revert` tries again."
            self._tuning.notes.insert(0, note)

    def _wait_for_the_users_server(self) -> None:
        self._say(f"waiting for {self._launcher.title} to answer again")
        tune = self._tune
        try:
            server = StartedServer(self._launcher.users_process, tune.url, tune.own.start_timeout)
            server.wait_until_ready()
        except KeyboardInterrupt:
            self._tuning.notes.append("The server was started again, and may still be loading.")
        except ServerFailed as failure:
            self._tuning.restored = False
            self._tuning.notes.insert(0, f"The server has not come back. {failure.unread.why}")
            self._publish()

    def _publish(self) -> None:
        """Put the results so far into the plan, and save them."""
        tuning, results = self._tuning, self._results
        tuning.baseline, tuning.trials = results.baseline(), results.of_each_trial()
        tuning.ruled_out = [result.name for result in tuning.trials if is_ruled_out(result)]
        cleared = {rule for t in tuning.trials if t.proves == "no_cause" for rule in t.rules}
        tuning.not_run = [
            each for each in self._not_run if not (each.commands and cleared >= {*each.rules})
        ]
        tuning.best = None
        if best := results.best():
            trial, ratio = best
            tuning.best = Best(trial.parts or [trial.name], round(ratio, 3), self._to_keep(trial))
        if tuning.baseline:  # until this run has measured something, the earlier run's file stays
            journal.write_state(self._launcher.root, RESULTS, tuning)
            self._on_result(tuning)

    def _to_keep(self, trial: Trial) -> list[str]:
        change = masked(trial.change)
        lines = settings.lines_to_keep(trial)
        if change.env or change.args or change.unset or change.without:
            lines += self._launcher.lines_to_keep(change)
        return lines


def _with_first_error(why: str, log: str, secrets: list[str]) -> str:
    error = first_error_in(log, secrets)
    return f"{why} Its first error: {error}" if error else why
