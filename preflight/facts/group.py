"""Facts about the GPUs under check, taken together."""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations, permutations

from preflight.facts.enclosures import (
    CHIP,
    SOCKET,
    SPANS,
    SWITCH,
    Enclosure,
    enclosures,
    nvlink_island,
    pcie_enclosures,
    require_matrix,
)
from preflight.facts.fact import fact
from preflight.facts.pair import Pair
from preflight.facts.tree import Gpu, Tree, by_bridge
from preflight.model.gaps import Absent, any_of, maybe
from preflight.model.pci import Device
from preflight.model.system import format_cpu_list


class Group:
    """One tensor-parallel group: the GPUs that --gpus names, else the engine's, else all."""

    def __init__(self, host: Tree, members: list[Gpu], chosen: bool) -> None:
        self.host = host
        self.members = members
        self.chosen = chosen
        self.below = by_bridge(members)

    def require_whole(self) -> None:
        """Raise if the group may have more members than are known."""
        if self.chosen:
            self.host.require_choice()
        else:
            self.host.require_all_gpus()

    @fact
    def gpus(self) -> list[Gpu]:
        """The group's GPUs."""
        self.require_whole()
        return self.members

    @fact
    def seen(self) -> list[Gpu]:
        """The group's GPUs that were seen. Unlike `gpus`, it is known even if there may be more."""
        return self.members

    @fact
    def size(self) -> int:
        """The number of GPUs in the group."""
        return len(self.gpus)

    @fact
    def multi(self) -> bool:
        """Whether the group has two GPUs or more."""
        return len(self.members) > 1 or self.size > 1

    @fact
    def pinned(self) -> bool:
        """Whether the GPUs are named by UUID or address, so that losing another moves nothing."""
        return self.chosen and not (self.host.selection.by_index or self.host.selection.missing)

    @fact
    def lost(self) -> list[str]:
        """The addresses of the group's GPUs that are known to be lost, even if some are unseen."""
        return [gpu.address for gpu in self.members if maybe(lambda: gpu.lost)]

    @fact
    def lost_causes(self) -> list[str]:
        """The errors that the driver gave for the group's lost GPUs."""
        causes = (gpu.driver_error for gpu in self.members if gpu.address in self.lost)
        return list(dict.fromkeys(filter(None, causes)))

    @fact
    def pairs(self) -> list[Pair]:
        """Every ordered pair of the group's GPUs."""
        return [Pair(a, b) for a, b in permutations(self.gpus, 2)]

    @fact
    def distances_read(self) -> bool:
        """True if the group is one GPU or NVML's distances were read; otherwise unknown."""
        if not self.multi:
            return True
        return bool(require_matrix(self.host, self.host.raw.nvml.topology, "topology"))

    @fact
    def p2p_read(self) -> bool:
        """True if the group is one GPU or peer access was read or probed; otherwise unknown."""
        raw = self.host.raw
        if not self.multi or (raw.probe and raw.probe.transfers):
            return True
        return bool(require_matrix(self.host, raw.nvml.p2p, "p2p"))

    def _offered_routes(self) -> set[str]:
        pairs = combinations(map(str, self.members), 2)
        return {self.host.traffic.offered(a, b) for a, b in pairs}

    @fact
    def nvlink(self) -> bool:
        """Whether two of the group's GPUs are known to be joined by NVLink."""
        return "nvlink" in self._offered_routes()

    @fact
    def nvlink_only(self) -> bool:
        """Whether every two of the group's GPUs are known to be joined by NVLink."""
        return self._offered_routes() == {"nvlink"}

    @fact
    def pcie_traffic(self) -> bool:
        """Whether two of the group's GPUs have, or may have, PCIe peer access to each other."""
        if self._offered_routes() & {"peer", "unknown"}:
            return True
        self.require_whole()
        return False

    @fact
    def peer_traffic_in_doubt(self) -> bool:
        """Whether PCIe peer traffic is in doubt for each GPU of the group that could have any."""
        gpus = [gpu for gpu in self.members if maybe(lambda: gpu.pcie_peers)] or self.members
        return bool(gpus) and all(gpu.peer_traffic_in_doubt for gpu in gpus)

    @fact
    def staged_on_one_switch(self) -> list[str]:
        """For each switch, the indices of its GPUs that likely lack peer access, if two or more."""
        by_switch = defaultdict(list)
        for gpu in self.gpus:
            switches = [each.name for each in pcie_enclosures(gpu) if each.span == SWITCH]
            if switches and not nvlink_island(gpu) and (gpu.unread_geforce or not gpu.pcie_peers):
                by_switch[switches[0]].append(gpu.index)
        return [format_cpu_list(gpus) for gpus in by_switch.values() if len(gpus) > 1]

    @fact
    def all_reduce_probed(self) -> bool:
        """Whether the probe has run its all-reduces on exactly the group's GPUs."""
        members = {*map(str, self.members)}
        return any({*run.gpus} == members for run in self.host.raw.all_reduces if run.gpus)

    @fact
    def bad_transfers(self) -> bool:
        """Whether a probe of this host has found a corrupt or a stuck copy."""
        probe = self.host.raw.probe
        return bool(probe and any(t.data in ("corrupt", "stuck") for t in probe.transfers))

    @fact
    def root_ports(self) -> int:
        """The number of root ports that the group spans."""
        return len({gpu.path[0].address if gpu.path else gpu.address for gpu in self.gpus})

    def _top_switches(self) -> list[Device]:
        """Return the topmost switch of each GPU that has one. A shared switch is repeated."""
        tops = []
        for gpu in self.gpus:
            if gpu.path:
                tops += self.host.fabric.switches_above(gpu.device)[:1]
        return tops

    @fact
    def chips(self) -> int:
        """The number of switch chips that the group spans, counting the topmost on each path."""
        fabric = self.host.fabric
        tops = self._top_switches()
        if len({switch.address for switch in tops}) > 1:
            for switch in tops:
                fabric.require_serial(switch)
        return len({id(fabric.chip_of(switch)) for switch in tops})

    @fact
    def sockets(self) -> int:
        """The number of CPU sockets that the group spans."""
        return len({gpu.socket for gpu in self.gpus})

    @fact
    def numa_nodes(self) -> int:
        """The number of NUMA nodes that the group spans."""
        return len({gpu.numa_node for gpu in self.gpus})

    def _sharing(self, span: int) -> list[str]:
        """Return the indices of the GPUs in each enclosure of this span that has several."""
        indices = defaultdict(list)
        for gpu in self.gpus:
            nearest = next((each for each in enclosures(gpu) if each.span == span), None)
            indices[nearest].append(gpu.index)
        return [
            format_cpu_list(inside)
            for enclosure, inside in indices.items()
            if enclosure and len(inside) > 1
        ]

    @fact
    def on_one_switch(self) -> list[str]:
        """For each switch that has several of the group's GPUs, their indices, such as "0-1"."""
        return self._sharing(SWITCH)

    @fact
    def on_one_socket(self) -> list[str]:
        """For each socket that has several of the group's GPUs, their indices, such as "0-3"."""
        return self._sharing(SOCKET)

    @fact
    def shared_uplinks(self) -> list[str]:
        """The addresses of the topmost switches that carry two or more of the group's GPUs."""
        addresses = dict.fromkeys(switch.address for switch in self._top_switches())
        return [address for address in addresses if len(self.below[address]) > 1]

    @fact
    def shared_pex_uplinks(self) -> list[str]:
        """The addresses in `shared_uplinks` that are Broadcom PEX89xxx switches."""
        devices = [self.host.fabric.devices[address] for address in self.shared_uplinks]
        if any(device.vendor is None for device in devices):
            raise self.host.raw.unknown("pci")
        return [device.address for device in devices if device.is_pex89]

    @fact
    def beyond_one_switch(self) -> bool:
        """Whether some pair of the group's GPUs talks through the CPU."""
        if maybe(lambda: self.root_ports) is None and self.host.raw.nvml.topology:
            shared = set.intersection(*(set(pcie_enclosures(gpu)) for gpu in self.gpus))
            return min(shared).span > SWITCH
        return self.root_ports > 1

    @fact
    def flat(self) -> bool:
        """Whether no GPU's path shows a switch, and all the group's GPUs are on one NUMA node."""
        if any_of(lambda gpu: len(gpu.path) > 1, self.gpus):
            return False
        return len({gpu.numa_node for gpu in self.gpus}) == 1

    def span_index(self) -> int:
        """Return the group's `span` as an index into SPANS."""
        shared = set.intersection(*(set(enclosures(gpu)) for gpu in self.gpus))
        return min(shared).span

    @fact
    def span(self) -> str:
        """What the GPUs all share: NVLink, one switch, one chip, one socket or several sockets."""
        if not self.gpus:
            raise Absent("The group has no GPU.")
        return SPANS[self.span_index()]

    @fact
    def tightest(self) -> Group:
        """The group of this size with the tightest `span` on the host; itself if it has that."""
        gpus_in: dict[Enclosure, list[Gpu]] = defaultdict(list)
        candidates = [gpu for gpu in self.host.usable_gpus if gpu not in self.host.console_cards]
        for gpu in candidates:
            for enclosure in dict.fromkeys(enclosures(gpu)):
                gpus_in[enclosure].append(gpu)
        own_span = SPANS.index(self.span)
        tighter = [
            enclosure
            for enclosure, gpus in gpus_in.items()
            if enclosure.span < own_span and len(gpus) >= self.size
        ]
        if not tighter:
            if own_span > CHIP and self.size < len(candidates):
                self.root_ports  # noqa: B018 - it raises if a tighter chip could not have been seen
            return self

        def tightest_then_fewest_moves(enclosure: Enclosure) -> tuple[int, int]:
            staying = set(gpus_in[enclosure]) & set(self.members)
            return enclosure.span, -len(staying)

        best = min(tighter, key=tightest_then_fewest_moves)
        return Group(self.host, gpus_in[best][: self.size], chosen=True)
