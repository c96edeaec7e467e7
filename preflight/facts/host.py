"""Facts about the whole host. Rules reach all other facts from here.

Many hosts have no server, measurement or logged error. The modules for those facts are imported
only where there is one, so that a check starts quickly.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from preflight.engines.spec import PULLING
from preflight.facts.backends import how_to_switch_off, one_shot, proof_of_off, pulls
from preflight.facts.declared import Declared
from preflight.facts.evidence import NO_PROBE
from preflight.facts.fact import fact
from preflight.facts.group import Group
from preflight.facts.link import Link
from preflight.facts.switch import ChipFacts, Switch
from preflight.facts.tree import Gpu, Tree
from preflight.model.engine import Engine
from preflight.model.gaps import Absent, maybe
from preflight.model.host import Host
from preflight.model.pci import ACS_REDIRECT, Device, address_order
from preflight.model.site import Site

if TYPE_CHECKING:
    from preflight.facts.all_reduce import AllReduceFacts
    from preflight.facts.engine import EngineFacts
    from preflight.facts.logged import PcieErrorFacts
    from preflight.facts.probe import FanoutFacts

_MOST_LISTED = 64  # a damaged host can log faults for any number of functions


class HostFacts(Tree):
    """The host."""

    def __init__(self, raw: Host, site: Site | None = None) -> None:
        super().__init__(raw, site)
        self._links: dict[str, Link] = {}

    def __str__(self) -> str:
        return "host"

    def _link(self, lower: Device, gpu: Gpu | None = None) -> Link:
        """Return the `Link` above a device, creating it once so that its facts are cached."""
        if lower.address not in self._links:
            self._links[lower.address] = Link(self, lower, gpu)
        return self._links[lower.address]

    def links_above(self, gpu: Gpu) -> list[Link]:
        """Return the links that are known to lie between a GPU and the CPU, top first."""
        uplinks = [b for b in self.fabric.above(gpu.device) if self.fabric.role(b) == "upstream"]
        return [*map(self._link, uplinks), self._link(gpu.device, gpu)]

    @cached_property
    def links_of_group(self) -> list[Link]:
        """The known PCIe links above the group's GPUs, in address order."""
        gpus = [gpu for gpu in self.group.members if not gpu.c2c]
        links = {link.address: link for gpu in gpus for link in self.links_above(gpu)}
        return [links[address] for address in sorted(links, key=address_order)]

    @fact
    def group(self) -> Group:
        """The GPUs under check."""
        return Group(self, self.members, self.selection.addresses is not None)

    @fact
    def kind(self) -> str:
        """The first that fits the host: container, guest, nvlink, workstation, switches, direct."""
        if self.container:
            return "container"
        if maybe(lambda: self.guest):
            return "guest"
        if self.group.nvlink:
            return "nvlink"
        if self.members and all(maybe(lambda: gpu.geforce) for gpu in self.members):
            return "workstation"
        if self.fabric.chips:
            return "switches"
        if not self.gpus:
            raise Absent("The host has no NVIDIA GPU.")
        for gpu in self.gpus:
            self.fabric.path(gpu.device)  # it raises if a switch could have been missed
        return "direct"

    @fact
    def usual_nvlinks(self) -> int:
        """How many NVLinks join two GPUs, on a board that joins them all; otherwise 0."""
        return self.traffic.usual_links

    @fact
    def wrong_data(self) -> bool:
        """Whether a test has found wrong data between the host's GPUs."""
        probe = self.raw.probe
        if probe and (probe.failed_checks or any(t.data == "corrupt" for t in probe.transfers)):
            return True
        return any("wrong" in (run.values, run.custom_values) for run in self.raw.all_reduces)

    @fact
    def data_tested(self) -> bool:
        """Whether a test has found data intact on the group's GPUs, over the server's route."""
        from preflight.facts.data_tests import is_data_tested

        return is_data_tested(self)

    @fact
    def missing_gpus(self) -> list[str]:
        """The GPUs that were named and not found, or that the driver has and the bus lacks."""
        self.require_choice()
        off_bus = [gpu.address for gpu in self.members if gpu.address not in self.fabric.devices]
        if off_bus and not self.raw.enumerated:
            raise self.raw.unknown("pci")
        missing = [*self.selection.missing, *off_bus]
        if self.raw.nvml.unplaced and self.raw.enumerated and not self.group.chosen:
            missing.append(f"{self.raw.nvml.unplaced} that the driver still counts")
        return missing

    @fact
    def departed_gpus(self) -> list[str]:
        """The GPUs that this boot's kernel log names, and that are no longer on the bus."""
        log = self.log()
        present = {*self.fabric.devices, *map(str, self.gpus), *self.resolver.consoles}
        departed = sorted({*log.nvidia_functions, *log.xids} - present)
        return self.logged(departed, by_driver=True)

    @fact
    def fallen_gpus(self) -> list[str]:
        """The `departed_gpus` for which Xid 79 (fallen off the bus) is logged."""
        return [address for address in self.departed_gpus if 79 in self.log().xids.get(address, ())]

    @fact
    def unplaced_iommu_faults(self) -> list[str]:
        """The PCI functions with IOMMU faults in this boot that may or may not be GPUs."""
        log = self.log()
        if self.raw.enumerated or self.raw.nvml.enumerated:
            return self.logged([])  # every GPU is known
        identified = {gpu.address for gpu in self.seen_gpus}
        identified.update(device.address for device in self.raw.devices if device.kind)
        identified.update(log.not_gpus)
        return self.logged(sorted(log.iommu_faults.keys() - identified)[:_MOST_LISTED])

    @fact
    def unplaced_driver_faults(self) -> list[str]:
        """What the driver has logged in this boot without naming a GPU, in words."""
        log = self.fault_log()
        found = [f"an NVSwitch's fatal SXid {code}" for code in log.fatal_sxids]
        if log.unnamed_start_failure:
            found.append("RmInitAdapter failed")
        return self.logged(found, by_driver=True)

    @fact
    def earlier_xids(self) -> dict[str, list[int]]:
        """For each GPU, the Xids that are logged before this boot, and not in it."""
        log = self.fault_log()
        if not log.earlier_xids:
            raise Absent("No Xid of an earlier boot was given.")
        return {
            address: [code for code in codes if code not in log.xids.get(address, ())]
            for address, codes in log.earlier_xids.items()
        }

    @fact
    def booted_since(self) -> bool:
        """Whether the log with the `earlier_xids` also has a whole boot after them."""
        return not self.log().no_boot_since

    @fact
    def pcie_errors(self) -> list[PcieErrorFacts]:
        """The errors that AER and DPC have logged in this boot, if they may affect the group."""
        if not self.fault_log().pcie_errors:
            return self.logged([])
        from preflight.facts.logged import PcieErrorFacts, may_affect_gpus

        members = {*map(str, self.members)}
        errors = [
            PcieErrorFacts(self, error)
            for error in self.fault_log().pcie_errors
            if members.intersection(error.gpus) or may_affect_gpus(self, error.address)
        ]
        return self.logged(errors[:_MOST_LISTED])

    @fact
    def api_mismatches(self) -> list[list[str]]:
        """The [library, module] versions for each library that the loaded module has refused."""
        loaded = self.raw.driver.version or self.raw.nvml.driver_version
        mismatches = [
            [library, module]
            for library, module in self.fault_log().api_mismatches
            if loaded in (None, module)
        ]
        return self.logged(mismatches, by_driver=True)

    @fact
    def unplaced_redirects(self) -> list[str]:
        """The ports that redirect peer traffic, and that may or may not lie above a GPU."""
        if self.paths_known:
            return []
        ports = [d for d in self.raw.devices if d.kind == "bridge" and d.address not in self.below]
        redirecting = [port.address for port in ports if (port.acs_ctl or 0) & ACS_REDIRECT]
        if not redirecting:
            raise self.raw.unknown("config")
        return redirecting

    @fact
    def bare_acs(self) -> list[int]:
        """The ACS control words that were pasted without their ports; empty if paths are known."""
        return [] if self.paths_known else self.raw.bare_acs

    @fact
    def all_reduces(self) -> list[AllReduceFacts]:
        """The pasted runs of nccl-tests and p2pmark, and the probe's all-reduce runs."""
        if not self.raw.all_reduces:
            if "probe" in self.raw.unread:
                raise self.raw.unknown("probe")
            return []
        from preflight.facts.all_reduce import AllReduceFacts

        runs = []
        counts: Counter[str] = Counter()
        for run in self.raw.all_reduces:
            counts[run.method] += 1
            runs.append(AllReduceFacts(self, run, counts[run.method]))
        return runs

    @fact
    def failed_checks(self) -> list[str]:
        """The tests that found wrong data, but do not say between which GPUs."""
        probe = self.probe()
        if not probe.failed_checks and probe.method != "nvbandwidth":
            raise Absent("The output of nvbandwidth was not given.")
        if not (probe.failed_checks or any(t.one_way or t.both_ways for t in probe.transfers)):
            raise self.raw.unknown("probe")
        return probe.failed_checks

    @fact
    def switches(self) -> list[Switch]:
        """The PCIe switches above the host's GPUs."""
        paths = [self.fabric.switches_above(gpu.device) for gpu in self.gpus if gpu.path]
        unique = {switch.address: switch for path in paths for switch in path}
        # A switch that has lost all its GPUs is still known by its chip's serial number.
        serials = {s.serial for s in unique.values() if s.is_pex89 and s.serial}
        for device in self.raw.devices:
            if device.port_type == "upstream" and device.serial in serials:
                unique.setdefault(device.address, device)
        return [Switch(self, switch) for switch in unique.values()]

    @fact
    def chips(self) -> list[ChipFacts]:
        """The physical chips that the `switches` are part of."""
        for switch in self.switches:
            self.fabric.require_serial(switch.device)
        return [ChipFacts(self, chip) for chip in self.fabric.chips]

    @fact
    def guest_devices(self) -> list[str]:
        """The PCI functions under a GPU's root port that are bound to VFIO or have VFs enabled."""
        gpus = self.group.members if self.group.chosen else self.gpus
        roots = [gpu.path[0] for gpu in gpus if gpu.path]
        found = sorted({address for root in roots for address in root.guest_devices})
        if found:
            return found
        for gpu in gpus:
            if gpu.device.driver is None and not maybe(lambda: gpu.driver):
                raise self.fabric.unread(gpu.device)  # it could be bound to VFIO
        return []

    @fact
    def engine(self) -> EngineFacts:
        """The engine that --engine names, or else the one server that runs."""
        if len(self.raw.engines) > 1:
            raise Absent("There are several servers. A rule with `per_group` is judged for each.")
        found = self.raw.engines[0] if self.raw.engines else None
        why_absent = "No running server was found, and --engine names none."
        engine = self._optional_reading(found, "engine", why_absent)
        from preflight.facts.engine import EngineFacts

        return EngineFacts(self.group, engine)

    @fact
    def has_engine(self) -> bool:
        """Whether a server was found or named."""
        return bool(self.raw.engines)

    @fact
    def has_baseline(self) -> bool:
        """Whether there is a baseline to compare the host with."""
        return self.site.baseline is not None

    def _one_engine(self) -> Engine | None:
        """Return the engine if there is exactly one."""
        return maybe(lambda: self.engine.engine)

    def _config_decides(self) -> bool:
        """Return whether `one_shot:` is set, and the server's log names no backends to go by."""
        engine = self._one_engine()
        return self.site.one_shot is not None and not (engine and engine.backends)

    def _is_off(self, is_on: Callable[[Engine], bool | None]) -> bool:
        """Return whether a kernel is off, by the engine or, if that cannot tell, the config."""
        engine = self._one_engine()
        engine_says = is_on(engine) if engine else None
        if engine_says is None:
            return self.site.one_shot is False
        return not engine_says

    @fact
    def one_shot(self) -> bool:
        """Whether the config or the engine says that a non-NCCL kernel does the all-reduces."""
        if not self._config_decides():
            return self.engine.one_shot
        return bool(self.site.one_shot or maybe(lambda: self.engine.one_shot))

    @fact
    def one_shot_off(self) -> bool:
        """Whether `one_shot` is known to be off: from the engine, or failing that the config."""
        return not maybe(lambda: self.one_shot) and self._is_off(one_shot)

    @fact
    def pull_kernel(self) -> bool:
        """Whether each GPU reads its peers in the all-reduce in use: the engine's, or b12x's."""
        if not self._config_decides() or maybe(lambda: self.engine.upstream_one_shot):
            return self.engine.pull_kernel
        return self.one_shot

    @fact
    def pull_kernel_off(self) -> bool:
        """Whether it is known that no `pull_kernel` is on."""
        return not maybe(lambda: self.pull_kernel) and self._is_off(pulls)

    @fact
    def why_only_noted(self) -> str:
        """A sentence for a finding that harms only a `pull_kernel`, where none is on."""
        if maybe(lambda: self.engine.upstream_one_shot):
            return "This is only noted, since the all-reduce in use is FlashInfer's PCIe IPC"
        return "This is only noted, since the one-shot all-reduce is off"

    @fact
    def peer_traffic_doubt(self) -> str:
        """A sentence for a finding that harms only peer traffic, where that is in doubt."""
        if self.traffic.has_lost_nvlink:
            return "This matters only while a GPU's NVLinks are down, so repair those first"
        if self.traffic.switched_off:
            return "This does no harm while the server has peer access switched off"
        return (
            "GeForce cards have peer traffic only with a patched driver. To settle it, add the "
            "output of `nvidia-smi topo -p2p r`"
        )

    @fact
    def without_pull_kernel(self) -> str:
        """The flags and variables that switch each `pull_kernel` off, in words."""
        return how_to_switch_off(self._one_engine(), PULLING)

    @fact
    def pull_kernel_proof(self) -> str:
        """A sentence on how the server's log shows that each `pull_kernel` is off."""
        return proof_of_off(self._one_engine())

    @fact
    def without_peer_access(self) -> str:
        """The flags and variables that keep all of a server's traffic off peer access, in words."""
        nccl = [] if maybe(lambda: self.engine.p2p_disabled) else ["NCCL_P2P_DISABLE=1"]
        return how_to_switch_off(self._one_engine(), (*PULLING, "pcie_ipc", "nvlink"), nccl)

    @fact
    def declared(self) -> Declared:
        """What the profile and the config say that the host should have."""
        return Declared(self.site)

    @fact
    def fanouts(self) -> list[FanoutFacts]:
        """What --probe measured on the group's shared uplinks."""
        probe = self.probe()
        if probe.method != "probe":
            raise Absent(NO_PROBE)
        from preflight.facts.probe import FanoutFacts

        members = {gpu.address for gpu in self.group.members}
        return [
            FanoutFacts(self, fanout)
            for fanout in probe.fanouts
            if members.issuperset([*fanout.sources, *fanout.targets])
        ]
