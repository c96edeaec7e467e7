"""What a site says of its hosts, beside what can be read from them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

from msgspec import Meta, Struct, field

from preflight.errors import InputError, suggest
from preflight.model.host import Host
from preflight.model.pci import MAX_GPUS, parse_address

Positive = Annotated[int, Meta(ge=1, le=4096)]

# Why a change to ACS can be refused.
CAUSES = ("guest", "vfio", "vfs", "pasid", "translated", "busy")


class Expect(Struct, frozen=True, forbid_unknown_fields=True):
    """What the host should be. A profile is a named set of these."""

    gpus: Positive | None = None
    chips: Positive | None = None
    switches_per_chip: Positive | None = None
    gpus_per_switch: Positive | None = None
    gpus_per_node: Positive | None = None
    link_gen: Positive | None = None
    link_width: Positive | None = None
    # Of the server, with one request.
    tokens_per_second: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    step_ms: Annotated[float, Meta(gt=0, le=1e6)] | None = None


class Flag(Struct, frozen=True):
    """The flag for a field of `ApplyRequest`. With no `metavar`, it is a switch."""

    help: str
    metavar: str = ""
    convert: Callable[[str], object] = str


Clocks = str | int | tuple[int, int] | None
Watts = Annotated[float, Meta(gt=0, le=100_000)]


class ApplyRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """What `apply` is asked to change. Each field is a flag, and a key under `apply:`."""

    acs: Annotated[bool, Flag("Clear ACS redirect above the GPUs")] = False
    clocks: Annotated[Clocks, Flag("Lock the graphics clock, in MHz", "MIN,MAX|max")] = None
    mem_clocks: Annotated[Clocks, Flag("Lock the memory clock, as --clocks does", "...")] = None
    power_limit: Annotated[Watts | None, Flag("Set the power limit", "W", float)] = None
    persistence: Annotated[bool, Flag("Persistence mode on; clocks and power imply it")] = False
    host: Annotated[bool, Flag("Performance governor, NUMA balancing off")] = False
    governor: Annotated[bool, Flag("Only the performance governor")] = False
    numa: Annotated[bool, Flag("Only NUMA balancing off")] = False
    allow: list[str] = []

    def check(self) -> None:
        """Raise if a range of clocks is malformed, or a cause to allow does not exist."""
        for clocks in self.clocks, self.mem_clocks:
            if clocks is not None:
                clock_range(clocks)
        for cause in self.allow:
            if cause not in CAUSES:
                raise InputError(f"there is no cause {cause} to allow", suggest(cause, CAUSES))

    @property
    def tune_gpus(self) -> bool:
        """Whether a clock or a power limit is asked for."""
        return any(value is not None for value in (self.clocks, self.mem_clocks, self.power_limit))

    @property
    def sets_gpus(self) -> bool:
        """Whether any setting of the GPUs is asked for."""
        return self.persistence or self.tune_gpus

    @property
    def anything(self) -> bool:
        """Whether any change is asked for."""
        return self != ApplyRequest(allow=self.allow)


def clock_range(clocks: str | int | tuple[int, int]) -> tuple[int, int] | None:
    """Return the lowest and highest clock in MHz, or None for each GPU's own maximum."""
    text = ",".join(map(str, clocks)) if isinstance(clocks, tuple) else str(clocks)
    if text == "max":
        return None
    if match := re.fullmatch(r"([0-9]{1,6})(?:, ?([0-9]{1,6}))?", text):
        lowest = int(match[1])
        highest = int(match[2] or match[1])
        if 0 < lowest <= highest:
            return lowest, highest
    raise InputError(f"{text} is not a range of clocks", "Give max, or MIN,MAX in MHz.")


def _words(gpus: Iterable[int | str]) -> Iterator[tuple[str, range | None]]:
    """Yield each word of a list of GPUs, with its indices if it is a range such as 0-3."""
    for word in ",".join(map(str, gpus)).replace(",", " ").split():
        if span := re.fullmatch(r"([0-9]{1,4})-([0-9]{1,4})", word):
            yield word, range(int(span[1]), int(span[2]) + 1)
        else:
            yield word, None


def backward_ranges(gpus: Iterable[int | str]) -> list[str]:
    """Return the ranges in a list of GPUs that run backwards, such as 3-0."""
    return [word for word, span in _words(gpus) if span is not None and len(span) == 0]


def gpu_names(gpus: Iterable[int | str]) -> list[str]:
    """Return one name for each GPU of a list, in which `0-3` stands for four indices."""
    names: list[str] = []
    for word, span in _words(gpus):
        names += [word] if span is None else map(str, span)
        if len(names) > MAX_GPUS:
            raise InputError(f"more than {MAX_GPUS} GPUs are named, which is the limit")
    if not names:
        raise InputError("the list of GPUs is empty", "One looks like 0,1,2,3.")
    return names


class Site(Struct, frozen=True):
    """What the flags and the config say of a host."""

    gpus: list[str] | None = None  # the group under check: indices, UUIDs or addresses
    # `gpus` only says what a server is meant to use, so what its launch does use is added.
    with_launched: bool = False
    default_gpus: list[str] | None = None  # where neither those nor the engine name any
    ambiguous_gpus: bool = False  # `default_gpus` is one bare number, which may be meant as a count
    backward_range: str = ""  # one such as 3-0 in `default_gpus`, whose meaning is not guessed
    tolerate_missing: bool = False  # a GPU of `gpus` that is not there is a finding, not an error
    expect: Expect = field(default_factory=Expect)
    apply: ApplyRequest = field(default_factory=ApplyRequest)
    one_shot: bool | None = None
    layers: int | None = None  # of the model
    baseline: Host | None = None


def is_gpu_name(name: str) -> bool:
    """Return whether a name has the form of an index, a UUID or a PCI address."""
    return bool(re.fullmatch(r"-?[0-9]+|GPU-[\w-]+", name) or parse_address(name))
