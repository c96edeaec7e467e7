"""A trial of `tune`: as a rule file states it, and as a host's record keeps its result."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from preflight.engines.spec import BackendKind
from preflight.model.record import PUBLIC, SCRUBBED, Identifier, Record, VariableName

Outcome = Literal["faster", "slower", "same", "not_applied", "failed", "planned"]
Setting = bool | int | float | str
_Ratio = Annotated[float, Meta(ge=0, le=1e9)]


class TrialSpec(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A change that is worth trying, and when."""

    name: Identifier
    title: str
    rules: list[str] = []  # it is planned while the cause of one of these is open
    also_when: str | None = None  # it is planned where this is true, too
    when: str | None = None  # it is never planned where this is false
    # Whether its result proves or rules out the cause of its rules, or an expression that says so.
    # It is false for a workaround, which is only one way of many to get around that cause.
    decides: bool | str = True

    env: dict[VariableName, str | int] = {}
    unset: list[VariableName] = []
    args: list[str] = []
    # The engine's module says how it spells these.
    all_reduce_off: list[BackendKind] = []
    all_reduce_on: BackendKind | None = None
    cuda_graphs: bool = False
    gpus: Literal["tightest", "in_order", "others"] | None = None
    apply: dict[str, Setting] = {}  # as under `apply:` in the config


class Tried(Record):
    """What a host's record keeps of a trial that was measured."""

    title: Annotated[str, Meta(max_length=4096), SCRUBBED]
    rules: Annotated[list[Identifier], Meta(max_length=64), PUBLIC]
    outcome: Annotated[Outcome, PUBLIC]
    ratio: Annotated[_Ratio, PUBLIC]
    interval: Annotated[tuple[_Ratio, _Ratio], PUBLIC]
    runs: Annotated[int, PUBLIC]
    proves: Annotated[Literal["cause", "no_cause", "nothing"], PUBLIC]
