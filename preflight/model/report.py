"""The outcome of a check."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from preflight.engines.spec import BackendKind
from preflight.model.engine import EngineSource
from preflight.model.gaps import Lack
from preflight.model.host import Input
from preflight.model.leftovers import KnownError, NotUnderstood
from preflight.model.measured import AllReduce
from preflight.model.rates import Rate
from preflight.model.why import Symptom

Severity = Literal["info", "warn", "fail"]
Status = Literal["pass", "fail", "warn", "info", "unknown", "skip", "waived"]
Verdict = Literal["pass", "fail", "incomplete"]

SELECTION = "gpu.selection"  # a result, but no rule: no skip or waiver can switch it off
RANK: dict[str, int] = {"info": 1, "warn": 2, "fail": 3}
STATUSES: tuple[Status, ...] = ("fail", "warn", "unknown", "info", "waived", "pass", "skip")


class Result(Struct):
    """What one rule found of one subject."""

    rule: str
    subject: str
    status: Status
    message: str
    observed: dict[str, Any]
    remedy: str
    # The worst that it could be, where an unread fact or a waiver leaves that open.
    severity: Severity | None = None
    # On a host with several groups of GPUs, the GPUs of the groups that this result is for.
    gpus: list[str] | UnsetType = UNSET
    commands: list[str] = []  # the commands in the remedy
    reboot: bool = False  # the remedy takes a reboot or a power cycle
    pending: bool = False  # the repair is configured, and is not yet in effect
    # True where only the provider of this guest or container can repair it.
    for_provider: bool | UnsetType = UNSET
    # The remedy without the steps that `fix` would take, where `fix` has a repair.
    brief_remedy: str | UnsetType = UNSET
    lack: Lack | UnsetType = UNSET  # why the result is unknown, where it is one of these reasons


def ends_of(subject: str) -> list[str]:
    """Return [A, B] for the subject of a pair, A->B, and [subject] for any other subject."""
    return subject.split("->")


class RuleText(Struct):
    """What a rule checks, why that matters, and who says so."""

    title: str
    why: str
    sources: list[str]
    symptoms: list[Symptom] = []  # what a finding of this rule can cause


class Bandwidth(Struct):
    """GB/s from each row's GPU to each column's; null where nothing was measured."""

    method: str
    gpus: list[str]
    one_way: list[list[float | None]]
    both_ways: list[list[float | None]]


class EngineSummary(Struct):
    """What is known of an engine. Each value is null where it is not."""

    name: str
    source: EngineSource | None
    kind: str  # the engine's name in lower case, or "unknown"
    one_shot: bool | None  # a kernel other than NCCL's does its all-reduces over peer access
    tp: int | None
    dp: int | None
    pp: int | None
    groups: list[list[str]] | None  # tensor-parallel
    in_effect: list[str]  # which of these were read from the running server
    intended: list[str]  # and which from how it is to be started
    unseen: str | None  # why others are not known
    all_reduce: list[BackendKind] = []  # the backends beside NCCL that are known to be on


class Report(Struct, kw_only=True):
    """The verdict on a host, and every result that led to it."""

    schema: Literal[1] = 1
    verdict: Verdict
    host: str  # a line that describes it
    kind: str = ""  # container, guest, nvlink, workstation, switches or direct; empty if unknown
    hostname: str = ""  # empty where it is not known
    time: str = ""  # of the check, in RFC 3339
    version: str = ""
    counts: dict[Status, int] = {}  # of rules, each under the worst status that it has
    gpus: list[str]  # the GPUs that were checked
    engine: EngineSummary | UnsetType = UNSET  # the first of `engines`, where there is one
    engines: list[EngineSummary] = []
    results: list[Result]
    rules: dict[str, RuleText]  # the rules that have a finding
    inputs: list[Input] = []
    errors: list[KnownError] = []  # known error lines in the captures, the first one first
    reported: list[str] = []  # values that were typed into sentences, each as NAME=VALUE
    not_understood: NotUnderstood | None = None
    notes: list[str] = []
    unseen: list[str] = []  # what no rule could judge, since it was not asked for or not offered
    for_provider: str = ""  # a text to send to the provider of a guest or a container
    next: str = ""  # the command to run now
    capture_command: str = ""  # on captures: one command that collects what unknown rules need
    bandwidth: Bandwidth | None = None
    all_reduces: list[AllReduce] = []  # all that was timed, by the probe or in a paste
    rates: list[Rate] = []  # how fast the server decodes
    fail_on: Literal["warn", "fail"] = "fail"

    def rules_by_status(self) -> dict[Status, list[str]]:
        """Return each rule once, under the worst status that it has."""
        worst: dict[str, Status] = {}
        for status in STATUSES:
            for result in self.results:
                if result.status == status:
                    worst.setdefault(result.rule, status)
        return {status: [rule for rule in worst if worst[rule] == status] for status in STATUSES}

    def fails(self, result: Result) -> bool:
        """Return whether this result makes the verdict a failure."""
        return RANK.get(result.status, 0) >= RANK[self.fail_on]

    def blocks(self, result: Result) -> bool:
        """Return whether this result keeps the verdict from being a pass: it fails, or it could."""
        if self.fails(result):
            return True
        if result.status == "waived" or result.severity is None:
            return False
        return RANK[result.severity] >= RANK[self.fail_on]
