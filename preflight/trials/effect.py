"""Check that a trial's change has reached the server. Its log outranks its process."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from preflight.engines.registry import candidates
from preflight.engines.spec import Backend, EngineSpec
from preflight.facts.backends import backends_on, is_true, log_lists_them_all
from preflight.model.engine import Engine
from preflight.model.masking import mask_arguments, mask_setting
from preflight.model.tuning import Change
from preflight.sources.launch.log import read_server_log
from preflight.trials.changes import flag_values, is_flag


class Seen(NamedTuple):
    """What a running server shows of how it was started. It can hold secrets."""

    kind: str | None
    log: str
    argv: Sequence[str]
    env: Mapping[str, str] | None  # None if its process cannot be read


def why_not_applied(change: Change, seen: Seen) -> str:
    """Return what has overridden the change, or nothing if it is in effect."""
    logged = read_server_log(seen.log)
    proven: set[str] = set()  # the variables and flags whose effect the log shows
    for spec in candidates(seen.kind or logged.kind):
        for backend in spec.backends:
            if (wanted := _is_wanted(change, spec, backend)) is None:
                continue
            if reason := _against_the_log(backend, wanted, logged, seen):
                return reason
            if log_lists_them_all(logged):
                proven |= {backend.variable, backend.flag, spec.off_flag}
        if spec.eager_flag in change.without and "eager" in logged.slowdowns:
            return "The server's log says that it still runs without CUDA graphs."
    for name, value in change.env.items():
        # NCCL logs the value of each of its variables that it reads.
        pattern = rf"NCCL INFO {name} set by environment to (\S+)"
        values = [each.rstrip(".") for each in re.findall(pattern, seen.log)]
        if value.isdecimal():  # NCCL logs a level that was given as a number by its name
            values = [each for each in values if each.isdecimal()]
        if others := [each for each in values if each.lower() != value.lower()]:
            shown = mask_setting(name, others[0])[:40]
            return f"NCCL's log says that {name} is {shown}, so something has set it again."
        if values:
            proven.add(name)
    return _switch_logged_as_off(change, seen.log) or _against_the_process(change, seen, proven)


def _is_wanted(change: Change, spec: EngineSpec, backend: Backend) -> bool | None:
    """Return whether the change switches a backend on or off, or None if it does neither."""
    if backend.obeys_off_flag and any(is_flag(word, spec.off_flag) for word in change.args):
        return False
    if backend.flag and any(is_flag(word, backend.flag) for word in change.args):
        return True
    if backend.variable in change.env:
        return is_true(change.env[backend.variable])
    return None


def _against_the_log(backend: Backend, wanted: bool, logged: Engine, seen: Seen) -> str:
    is_on = backend.kind in backends_on(logged)
    if is_on and not wanted:
        names = ", ".join(logged.backends or backend.names[:1])
        reason = f"The server's log still shows the all-reduce that was switched off ({names})."
        value = (seen.env or {}).get(backend.variable, "")
        if is_true(value):
            shown = mask_setting(backend.variable, value)[:40]
            return f"{reason} Its launcher sets {backend.variable}={shown} again."
        return f"{reason} Its launcher, or the engine itself, overrides the change."
    would_show = log_lists_them_all(logged) or (logged.kind and backend.log_pattern)
    if wanted and not is_on and would_show:
        return (
            f"The server's log does not show the all-reduce {backend.names[0]}. This build may "
            "lack it, these GPUs may not allow it, or a launcher switches it off."
        )
    return ""


def _switch_logged_as_off(change: Change, log: str) -> str:
    """Both engines log their flags, as name=False or as 'name': False."""
    for word, following in zip(change.args, [*change.args[1:], "-"], strict=False):
        if re.fullmatch(r"--[\w-]+", word) and following.startswith("-"):
            name = word[2:].replace("-", "_")
            if re.findall(rf"\b{name}(?:=|': )(True|False)\b", log)[:1] == ["False"]:
                return f"The server's log has {name}=False, so {word} was dropped or overridden."
    return ""


def _against_the_process(change: Change, seen: Seen, proven: set[str]) -> str:
    variables = [name for name in (*change.env, *change.unset) if name not in proven]
    if variables and seen.env is None:
        return "Neither the server's log nor its process shows the change."
    for name in variables:
        value = (seen.env or {}).get(name)
        if value is None and name in change.env:
            return f"The server's process has no {name}, so its launcher does not pass that on."
        if value != change.env.get(name):
            shown = mask_setting(name, value or "")[:80]
            return f"The server's process has {name}={shown}, so its launcher sets that again."
    for flag in change.without:
        if flag not in proven and any(is_flag(word, flag) for word in seen.argv):
            return f"The server's command still has {flag}, so its launcher adds that."
    given, actual = flag_values(change.args), flag_values(seen.argv)
    for flag, values in given.items():
        if flag in proven:
            continue
        if flag not in actual:
            return f"The server's command has no {flag}, so its launcher does not pass that on."
        if actual[flag][: len(values)] != values:
            shown = " ".join(mask_arguments([flag, *actual[flag][:1]]))[:120]
            return f"The server's command has {shown}, which its launcher puts after the change."
    return ""
