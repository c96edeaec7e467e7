"""Plan a run, ask, and carry it out."""

import contextlib
import time
from collections.abc import Callable

from preflight.app.options import Say
from preflight.app.read import live_root
from preflight.app.tune.options import TuneRequest
from preflight.app.tune.plan import make_plan
from preflight.app.tune.refusals import refuse_if_in_use, refuse_if_it_could_not_start
from preflight.app.tune.restore import only_run, restore
from preflight.app.tune.run import Run
from preflight.errors import ChangeError, Refused
from preflight.model.tuning import Tuning
from preflight.sources.server.client import ServerFailed
from preflight.sources.server.target import users_key
from preflight.trials import journal
from preflight.trials.server import StartedServer


def tune(
    request: TuneRequest,
    confirm: Callable[[Tuning], bool],
    say: Say,
    on_result: Callable[[Tuning], None] = lambda tuning: None,
) -> Tuning:
    """Return the plan of a dry run, or else the results. `confirm` is shown the plan first."""
    users_key()  # a key that cannot be sent should show before anything is stopped
    root = live_root(request.request.source)
    if request.own.dry_run:
        return _dry_run(request)
    if journal.unfinished(root):
        with only_run(root):
            _restore_an_unfinished_run(request, say)
    planned = make_plan(request)
    tuning = planned.tuning
    if not planned.trials:
        tuning.outcome = "done"
        return tuning
    try:
        refuse_if_it_could_not_start(planned)
        refuse_if_in_use(planned)
        asked_at, users_pid = time.monotonic(), planned.launcher.users_process()
        if not confirm(tuning):
            tuning.outcome = "declined"
            return tuning
        with only_run(root):
            if journal.unfinished(root):
                raise Refused("another run was cut off meanwhile", "Run this again.")
            if planned.launcher.users_process() != users_pid:
                raise Refused("the server was started or stopped meanwhile", "Run this again.")
            if time.monotonic() - asked_at > 1:  # requests may have arrived meanwhile
                refuse_if_in_use(planned)
            Run(planned, say, on_result).go()
    except Refused as refusal:
        tuning.outcome, tuning.error = "refused", refusal.in_one_line()
    return tuning


def _dry_run(request: TuneRequest) -> Tuning:
    planned = make_plan(request)
    notes = planned.tuning.notes
    if journal.unfinished(planned.launcher.root):
        notes.append("An earlier run has not finished. If it was killed, run `preflight revert`.")
    try:
        refuse_if_it_could_not_start(planned)
    except Refused as refusal:
        notes.append(f"A run would be refused: {refusal.in_one_line()}")
    return planned.tuning


def _restore_an_unfinished_run(request: TuneRequest, say: Say) -> None:
    source = request.request.source
    if launcher := journal.unfinished(live_root(source)):
        say("an earlier run was cut off, so its host and its server are restored first")
        plan = restore(launcher, source, "busy" in request.allow, say)
        if plan.error:
            raise ChangeError(f"the earlier run cannot be restored: {plan.error}")
        if launcher.found.running:
            say(f"waiting for {launcher.title} to answer again")
            with contextlib.suppress(ServerFailed):  # the refusals say what is wrong with it
                timeout = request.own.start_timeout
                StartedServer(launcher.users_process, request.url, timeout).wait_until_ready()
