"""What a rule's `each` can range over.

The modules for measurements and for a baseline are imported only where the host has one.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import permutations

from msgspec import Struct

from preflight.facts.host import HostFacts
from preflight.facts.pair import Pair
from preflight.facts.switch import ChipFacts
from preflight.model import measured
from preflight.model.gaps import Absent, Unknowable
from preflight.model.pci import address_order


class SubjectKind(Struct, frozen=True):
    """One value that a rule's `each` can have.

    `find` yields the subjects that are known, and then raises a gap if there may be more.
    """

    type_name: str
    find: Callable[[HostFacts], Iterator[object]]
    when_none: str = ""  # why a rule is skipped where there is no subject


def _gpus(host: HostFacts) -> Iterator[object]:
    yield from host.group.members
    host.group.require_whole()


def _require_paths(host: HostFacts) -> None:
    """Raise a gap unless every bridge above the group's GPUs is known."""
    for gpu in host.group.gpus:
        host.fabric.path(gpu.device)


def _ports(host: HostFacts) -> Iterator[object]:
    for address in sorted(host.group.below, key=address_order):
        yield host.port(host.fabric.devices[address])
    _require_paths(host)


def _links(host: HostFacts) -> Iterator[object]:
    yield from host.links_of_group
    _require_paths(host)


def _chips(host: HostFacts) -> Iterator[object]:
    yield from (ChipFacts(host, chip) for chip in host.fabric.chips)
    _require_paths(host)


def _pairs(host: HostFacts) -> Iterator[Pair]:
    yield from (Pair(a, b) for a, b in permutations(host.group.members, 2))
    _ = host.group.gpus  # raises a gap if the group may have more GPUs


def _transfers(host: HostFacts) -> Iterator[object]:
    results = host.transfers  # raises a gap if nothing was measured
    from preflight.facts.probe import TransferFacts

    for source, target in permutations(host.group.members, 2):
        key = source.address, target.address
        # Traffic does not cross the links that lie above both GPUs.
        crossed = set(host.links_above(source)) ^ set(host.links_above(target))
        result = results.get(key) or measured.Transfer(*key)
        yield TransferFacts(Pair(source, target), result, sorted(crossed, key=str))


def _fanouts(host: HostFacts) -> Iterator[object]:
    yield from host.fanouts  # raises a gap if nothing was measured
    from preflight.facts.probe import untested

    tested = {fanout.uplink for fanout in host.fanouts}
    for uplink in host.group.shared_uplinks:
        if uplink not in tested and host.group.root_ports > 2 and host.group.chips > 1:
            raise untested(uplink)


def _rates(host: HostFacts) -> Iterator[object]:
    runs = Counter[tuple[str, int | None]]()
    has_single = any(rate.concurrency == 1 for rate in host.raw.rates)
    for rate in host.raw.rates:
        from preflight.facts.rate import RateFacts

        runs[rate.source, rate.concurrency] += 1
        yield RateFacts(rate, runs[rate.source, rate.concurrency], has_single)
    if "bench" in host.raw.unread:
        raise host.raw.unknown("bench")
    if partly := host.raw.unread.get("rates"):  # that is no fault, and leaves the verdict alone
        raise Unknowable(partly.why, host.raw.own_advice(partly.how))


def _drifts(host: HostFacts) -> Iterator[object]:
    if host.site.baseline is None:
        raise Absent("No baseline was given: that takes --baseline.")
    from preflight.analysis.drift import drifts

    yield from drifts(host, host.site.baseline)


_NO_SWITCH = "No GPU is behind a switch"
_NO_PAIR = "The group has fewer than two GPUs"
SUBJECT_KINDS = {
    "host": SubjectKind("Host", lambda host: iter([host])),
    "gpu": SubjectKind("Gpu", _gpus, "No GPU is in the group"),
    "port": SubjectKind("Port", _ports, "No GPU of the group has a port above it"),
    "link": SubjectKind("Link", _links, "No GPU of the group works over a PCIe link"),
    "switch": SubjectKind("Switch", lambda host: iter(host.switches), _NO_SWITCH),
    "chip": SubjectKind("Chip", _chips, _NO_SWITCH),
    "pair": SubjectKind("Pair", _pairs, _NO_PAIR),
    "transfer": SubjectKind("Transfer", _transfers, _NO_PAIR),
    "fanout": SubjectKind("Fanout", _fanouts, "The group has no shared uplink that could collapse"),
    "all_reduce": SubjectKind(
        "AllReduce", lambda host: iter(host.all_reduces), "No benchmark of all-reduces was given"
    ),
    "rate": SubjectKind("Rate", _rates, "No decoding rate was measured or given"),
    "drift": SubjectKind("Drift", _drifts),
}
