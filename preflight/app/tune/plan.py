"""Read and judge the host, find how its server is launched, and plan the trials."""

import os
import time
from typing import NamedTuple

from preflight.analysis.causes import rank
from preflight.app.check import Judge
from preflight.app.engines import gpu_pids, put_engines
from preflight.app.read import live_root, read
from preflight.app.tune import settings
from preflight.app.tune.options import TuneRequest
from preflight.errors import InputError
from preflight.facts.host import HostFacts
from preflight.model.host import Host
from preflight.model.tuning import NotRun, Tuning
from preflight.rulebook.leads import leads
from preflight.rulebook.trials import load_trials
from preflight.sources.launch.command import read_command
from preflight.sources.launch.launch import Context, EngineUnread
from preflight.sources.sysfs.root import BOOT_ID
from preflight.trials.changes import Trial, users_trial
from preflight.trials.launchers.base import Launcher
from preflight.trials.launchers.registry import find_launcher
from preflight.trials.plan import Planner
from preflight.trials.results import Results
from preflight.trials.schedule import first_round, most_starts


class Planned(NamedTuple):
    """A run that has not begun. `tuning` is what the user is shown of it."""

    tune: TuneRequest
    host: HostFacts
    launcher: Launcher
    trials: list[Trial]
    tuning: Tuning

    @property
    def gpus(self) -> list[str]:
        """The addresses of the server's GPUs, or of all where it is not known which it takes."""
        return [gpu.address for gpu in self.host.members]


def make_plan(tune: TuneRequest) -> Planned:
    """Plan a run. This changes nothing, and sends the server nothing."""
    request, root = tune.request, live_root(tune.request.source)
    users = [users_trial(text) for text in dict.fromkeys(tune.own.tries)]
    judge = Judge(request)
    known = load_trials(request.rule_files, request.source.sysroot, judge.rulebook)
    raw, launcher = _find_the_server(tune)
    host, report = HostFacts(raw, judge.site), judge.report(raw)
    causes, _, _ = rank(leads(host, judge.rules, report.results, "slow"))
    planner = Planner(host, judge.rulebook, report.results, causes)

    trials, not_run = [], []
    for trial in planner.trials(known, users, tune.own.only):
        if not trial.change.apply:
            trials.append(trial)
            continue
        preview = settings.preview(trial, host, tune, is_running=bool(launcher.found.running))
        trial.devices = [*dict.fromkeys(action.target for action in preview.actions)]
        if preview.error:
            not_run.append(NotRun(trial.name, trial.rules, f"{trial.title}: {preview.error}"))
        elif preview.actions:
            trials.append(trial)
        elif tune.own.only:
            not_run.append(
                NotRun(
                    trial.name, trial.rules, f"{trial.title}: The host already has this setting."
                )
            )

    names = [trial.name for trial in trials]
    tuning = Tuning(
        time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        boot_id=root.read(BOOT_ID) or "",
        host=report.host.removeprefix(f"{report.hostname}: "),
        server=launcher.title,
        was_running=bool(launcher.found.running),
        restarts=(len(first_round(names)), most_starts(len(names))) if trials else (0, 0),
        trials=Results(trials).of_each_trial(),
        not_run=[*not_run, *planner.needing_a_reboot()],
        notes=[*request.config_file.notes, *launcher.warnings()],
        earlier=raw.trials,
    )
    if others := launcher.found.running[1:]:
        tuning.notes.append(f"These are stopped and started with it: {' '.join(others)}.")
    return Planned(tune, host, launcher, trials, tuning)


def _find_the_server(tune: TuneRequest) -> tuple[Host, Launcher]:
    """Return the host, with the server as its one engine, and the server's launcher."""
    source, command = tune.request.source, [*tune.own.command]
    root = live_root(source)
    if source.engine or command:  # a mistake in those should show before the host is read
        launcher = find_launcher(source.engine, command, [], root)
        host = read(tune.request)
    else:
        host = read(tune.request, engines=True)
        launcher = find_launcher(None, [], host.servers, root)
        put_engines(host, host.servers)
    if command:
        try:
            context = Context(root, gpu_pids(host), running=False)
            put_engines(host, read_command(command, dict(os.environ), context))
        except EngineUnread as error:
            raise InputError(error.unread.why, error.unread.how) from None
    if launcher.kind == "unit" and any(engine.container for engine in host.engines):
        raise InputError(
            f"{launcher.title} starts a container, which would get no variable of a trial",
            "Stop the unit, and give the container's compose file with --engine.",
        )
    return host, launcher
