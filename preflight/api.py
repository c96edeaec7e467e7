"""The Python interface. Its names, and the fields of what they return, are promised.

    from preflight import api

    api.check(["host.txt"], gpus="0-3").verdict

Nothing here prints or exits, and only `tune(yes=True)` changes a host, for as long as it runs. Bad
input raises `PreflightError`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from preflight.app.check import check as _check
from preflight.app.options import Options
from preflight.app.request import make_request
from preflight.app.snapshot import snapshot as _snapshot
from preflight.app.why import why as _why
from preflight.errors import InputError, PreflightError
from preflight.model.host import Snapshot
from preflight.model.report import Report, Result
from preflight.model.tuning import Tuning
from preflight.model.why import Cause, Explanation

__all__ = [
    "Cause",
    "Explanation",
    "PreflightError",
    "Report",
    "Result",
    "Snapshot",
    "Tuning",
    "check",
    "snapshot",
    "tune",
    "why",
]

_File = str | os.PathLike[str]


def check(
    captures: _File | Iterable[_File] | None = None,
    *,
    gpus: str | int | Iterable[str | int] | None = None,
    engine: str | int | None = None,
    config: _File | None = None,
    profile: _File | None = None,
    rules: _File | Iterable[_File] = (),
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    baseline: _File | None = None,
    fail_on: Literal["warn", "fail"] | None = None,
    sysroot: _File | None = None,
    nvml: bool | None = None,
    watch: float | None = None,
    probe: bool = False,
    bench: bool = False,
    url: str | None = None,
    seconds: float | None = None,
    concurrency: str | int | Iterable[int] | None = None,
) -> Report:
    """Judge captures or, with none, this host. Each keyword is the flag of `preflight check`."""
    return _check(make_request(_options(locals())))


def why(
    captures: _File | Iterable[_File] | None = None,
    *,
    symptom: Literal["slow", "hang", "corrupt", "lost"] = "slow",
    gpus: str | int | Iterable[str | int] | None = None,
    engine: str | int | None = None,
    config: _File | None = None,
    profile: _File | None = None,
    rules: _File | Iterable[_File] = (),
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    baseline: _File | None = None,
    sysroot: _File | None = None,
    nvml: bool | None = None,
    watch: float | None = None,
    probe: bool = False,
    bench: bool = False,
    url: str | None = None,
    seconds: float | None = None,
    concurrency: str | int | Iterable[int] | None = None,
) -> Explanation:
    """Return the causes of a symptom, likeliest first.

    Each keyword is the flag of `preflight why`.
    """
    return _why(make_request(_options(locals())), symptom)


def snapshot(
    captures: _File | Iterable[_File] | None = None,
    *,
    redact: bool = False,
    gpus: str | int | Iterable[str | int] | None = None,
    engine: str | int | None = None,
    config: _File | None = None,
    sysroot: _File | None = None,
    nvml: bool | None = None,
    watch: float | None = None,
    probe: bool = False,
    bench: bool = False,
    url: str | None = None,
    seconds: float | None = None,
    concurrency: str | int | Iterable[int] | None = None,
) -> Snapshot:
    """Return all that can be read of a host. Saved as JSON, it is itself a capture."""
    return _snapshot(make_request(_options(locals())), redact)


def tune(
    command: Sequence[_File] = (),
    *,
    engine: _File | None = None,
    tries: str | Iterable[str] = (),
    only: str | Iterable[str] = (),
    yes: bool = False,
    dry_run: bool = False,
    url: str | None = None,
    seconds: float | None = None,
    start_timeout: float = 1800,
    allow: str | Iterable[str] = (),
    gpus: str | int | Iterable[str | int] | None = None,
    config: _File | None = None,
    profile: _File | None = None,
    rules: _File | Iterable[_File] = (),
    skip: str | Iterable[str] = (),
    sysroot: _File | None = None,
    nvml: bool | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Tuning:
    """Return the plan of `preflight tune` or, with `yes`, run it and return the results.

    `tries` stands for --try, and `progress` is given a line for each step.
    """
    given = {name: value for name, value in locals().items() if name in Options._fields}
    # These bring in the HTTP client, which the other functions do without.
    from preflight.app.tune.entry import tune as run
    from preflight.app.tune.options import TuneOptions, make_tune_request

    if isinstance(command, str):
        raise InputError("command is a list of words, and not one text", "shlex.split makes one.")
    options = _options(given)
    tune_options = TuneOptions(
        command=[_text("command", word) for word in command],
        tries=[tries] if isinstance(tries, str) else [*tries],
        only=options.only,
        allow=[allow] if isinstance(allow, str) else [*allow],
        start_timeout=start_timeout,
        dry_run=dry_run or not yes,
    )
    tuning = run(make_tune_request(options, tune_options), lambda plan: True, progress)
    if tuning.outcome == "interrupted":  # everything is restored by now
        raise KeyboardInterrupt
    return tuning


def _options(arguments: dict[str, object]) -> Options:
    """Turn keywords into options: paths and numbers become text, and one item becomes a list."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            items = list(value)
        else:
            items = [value]
        if name in ("captures", "rules", "only", "skip"):
            if not items and isinstance(value, Iterator):
                # A search that has found no file must not turn into a check of this host. An
                # empty name is refused, as it is on the command line.
                items = [""]
            given[name] = [_text(name, item) for item in items]
        elif name in ("gpus", "engine", "config", "profile", "baseline", "sysroot", "concurrency"):
            given[name] = ",".join(_text(name, item) for item in items)
    return Options.of(given)


def _text(name: str, item: object) -> str:
    """Return a path, a number or text as text. `name` is the keyword, for the error."""
    if isinstance(item, str | bytes | os.PathLike):
        return os.fsdecode(item)
    if isinstance(item, int):
        return str(item)
    raise InputError(f"{name} cannot be a {type(item).__name__}", "Save it, and give the file.")
