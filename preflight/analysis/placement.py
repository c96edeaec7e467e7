"""Split a host's GPUs into the best tensor-parallel groups."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations

from preflight.errors import InputError, Refused
from preflight.facts.enclosures import SWITCH, WHOLE_HOST, Enclosure, enclosures, pcie_enclosures
from preflight.facts.host import HostFacts
from preflight.facts.tree import Gpu
from preflight.model.gaps import maybe
from preflight.model.words import count

Exposed = Callable[[list[Gpu]], bool | None]  # to write collapse; None if that is not known


def _enclosures(gpu: Gpu) -> list[Enclosure]:
    """Return a GPU's distinct enclosures, tightest first; just the host if they are unknown."""
    return list(dict.fromkeys(maybe(lambda: enclosures(gpu)) or [WHOLE_HOST]))


def _uplink(gpu: Gpu) -> str:
    """Return a name for the link by which the GPU reaches the CPU."""
    if above := gpu.host.fabric.above(gpu.device):
        return above[0].address
    by_pcie = maybe(lambda: pcie_enclosures(gpu)) or ()
    return next((each.name for each in by_pcie if each.span == SWITCH), gpu.address)


def _candidates(gpus: list[Gpu], size: int) -> Iterator[list[Gpu]]:
    """Yield groups to try, best first. A group can have fewer than `size` GPUs.

    Neighbours come first. Next are the two ways to avoid write collapse: GPUs from at most two
    uplinks, or one GPU from each uplink. Last come the GPUs of each model.
    """
    yield gpus[:size]
    by_uplink: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in gpus:
        by_uplink[_uplink(gpu)].append(gpu)
    fullest = sorted(by_uplink.values(), key=len, reverse=True)
    yield [gpu for members in fullest[:2] for gpu in members][:size]
    yield [members[0] for members in fullest][:size]
    for model in dict.fromkeys(map(_model, gpus)):
        yield [gpu for gpu in gpus if _model(gpu) == model][:size]


def _model(gpu: Gpu) -> object:
    return gpu.device.device or gpu.nvml.name


def _has_a_drawback(gpus: list[Gpu]) -> bool:
    """Return whether the GPUs are of different models, or compete for an uplink."""
    models = {_model(gpu) for gpu in gpus} - {None}
    return len(models) > 1 or _competes_for_an_uplink(gpus)


def _competes_for_an_uplink(gpus: list[Gpu]) -> bool:
    """Return whether two GPUs send their data through host memory over the same uplink."""
    traffic = gpus[0].host.traffic
    return any(
        traffic.offered(a.address, b.address) == "host" and _uplink(a) == _uplink(b)
        for a, b in combinations(gpus, 2)
    )


def _next_group(
    gpus: list[Gpu], size: int, exposed: Exposed, allow_flaws: bool
) -> list[Gpu] | None:
    """Return the best group of `size` of these GPUs, or None if there is no acceptable one."""
    if len(gpus) < size:
        return None
    for group in _candidates(gpus, size):
        if len(group) == size and (allow_flaws or not (_has_a_drawback(group) or exposed(group))):
            return group
    return None


def place(host: HostFacts, size: int, exposed: Exposed) -> list[list[Gpu]]:
    """Return disjoint groups of `size` GPUs, each as tight as it can be without being exposed."""
    if doubt := host.selection.doubt:
        raise Refused(doubt.why, doubt.how)
    usable = [
        gpu for gpu in host.group.members if not (maybe(lambda: gpu.lost) or gpu.nvml.unpowered)
    ]
    if not 1 <= size <= len(usable):
        raise InputError(
            f"--tp {size} cannot be met: the host has {count(len(usable), 'usable GPU')}",
            f"Give at least 1 and at most {len(usable)}."
            if usable
            else "`preflight check` says why.",
        )
    gpus_in: dict[Enclosure, list[Gpu]] = defaultdict(list)
    # Sorting by the widest enclosure first puts neighbours next to each other.
    for gpu in sorted(usable, key=lambda gpu: _enclosures(gpu)[::-1]):
        for enclosure in _enclosures(gpu):
            gpus_in[enclosure].append(gpu)
    tightest_first = sorted(gpus_in, key=lambda each: (each.span, len(gpus_in[each])))
    free = set(usable)
    groups = []
    # Form the flawless groups first, and then groups of whatever is left.
    for allow_flaws in False, True:
        for enclosure in tightest_first:
            left = [gpu for gpu in gpus_in[enclosure] if gpu in free]
            while group := _next_group(left, size, exposed, allow_flaws):
                groups.append(sorted(group, key=usable.index))
                free -= set(group)
                left = [gpu for gpu in left if gpu in free]
    return sorted(groups, key=lambda group: usable.index(group[0]))
