"""A run of `tune`: the change that each trial makes, and what came of it."""

from typing import Literal

from msgspec import Struct

from preflight.model.trials import Outcome, Setting, Tried

RESULTS = "/var/lib/preflight/tune.json"
TOGETHER = "together"  # the name of the trial that makes the changes of all the winners

RunOutcome = Literal["planned", "declined", "refused", "running", "done", "stopped", "interrupted"]


class Change(Struct):
    """What a trial does to the server's launch, and to the host."""

    env: dict[str, str] = {}
    args: list[str] = []
    apply: dict[str, Setting] = {}
    unset: list[str] = []  # variables that are taken away
    without: list[str] = []  # switches that are taken off the command line

    def apply_flags(self) -> list[str]:
        """Return the flags with which `preflight apply` makes the same change to the host."""
        words = []
        for name, value in self.apply.items():
            flag = f"--{name.replace('_', '-')}"
            if value is True:
                words.append(flag)
            elif value is not False:
                words += [flag, str(value)]
        return words


class TrialResult(Struct, kw_only=True):
    """One trial of a run. A ratio above 1 is faster."""

    name: str
    title: str
    rules: list[str]
    change: Change  # with its secrets masked
    devices: list[str] = []  # what its `apply` changes: ports, GPUs and the like
    outcome: Outcome = "planned"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    runs: int = 0  # the starts after which it was measured
    reason: str = ""  # why it has failed, or was not applied
    proves: Literal["cause", "no_cause", "nothing"] = "nothing"  # of the cause of its rules


class NotRun(Struct):
    """A change that is worth trying, and that `tune` does not make."""

    name: str
    rules: list[str]
    reason: str
    commands: list[str] = []  # with which to compare by hand


class Baseline(Struct):
    """The server as it was found, for one request: the median of its starts."""

    tokens_per_second: float
    step_ms: float | None
    runs: int
    noise: float | None  # between restarts, as a share
    drift: float | None  # from the first start to the last, as a share


class Best(Struct):
    """The fastest change, and the lines that would keep it."""

    trials: list[str]
    ratio: float
    commands: list[str]


class Tuning(Struct, kw_only=True):
    """What `tune` would do, or has found so far."""

    schema: Literal[1] = 1
    document: Literal["tune"] = "tune"  # by which `why` knows it
    outcome: RunOutcome = "planned"
    error: str = ""  # why it was refused, or has stopped
    time: str = ""
    boot_id: str = ""
    host: str = ""  # a line that describes it, without its name
    server: str = ""  # in words
    was_running: bool = False
    restarts: tuple[int, int] = (0, 0)  # the fewest and the most that the plan takes
    baseline: Baseline | None = None
    trials: list[TrialResult] = []
    best: Best | None = None
    ruled_out: list[str] = []  # the names of the trials that are known to gain little or nothing
    not_run: list[NotRun] = []
    restored: bool = True  # the host and the server are as they were found
    notes: list[str] = []
    earlier: list[Tried] = []  # what earlier runs in this boot have measured of other trials
