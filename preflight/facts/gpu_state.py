"""Facts about a GPU that involve no other device."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from preflight.engines.registry import kind_of_worker
from preflight.facts.evidence import Readings
from preflight.facts.fact import fact
from preflight.model.gaps import Absent, Gap, Unknown
from preflight.model.nvidia import EVERY_FIELD, WORKING, NvmlGpu
from preflight.model.pci import Device

T = TypeVar("T")
Field = Callable[[NvmlGpu], T | None]  # `lambda nvml: nvml.uuid`, so that mypy checks the name

_SMALLEST_APERTURE = 64 << 20  # BAR0 and BAR3 are no larger; BAR1 is never smaller

# Stands in for an `NvmlGpu`, with each field's own name as its value.
_FIELD_NAMES: Any = SimpleNamespace(**{name: name for name in NvmlGpu.__struct_fields__})
_BASIC_FIELDS = "temperature_c", "pstate", "power_w", "enforced_power_limit_w", "utilization"
_PRINTED_ERROR = r"(?i)nvidia-smi printed: \[?(err!|unknown error)"
_VGPU_PROFILE = re.compile(r"^GRID .*-|-\d{1,3}[ABCQ]$")
_SHARED_BOARD = re.compile(r"\b(K80|K10|M60|M10|A16)\b")
_AFTER_AN_ERROR = "Run again as root. If it stays, look for the cause:\n$ sudo journalctl -k -b"


def _field_name(field: Field[object]) -> str:
    """Return the name of the field that a getter reads."""
    return str(field(_FIELD_NAMES))


def _in_words(field: str) -> str:
    """Return a field's name as messages spell it: `power_limit_w` is "power limit"."""
    return re.sub("_(w|c|mhz|mib)$", "", field).replace("_", " ").replace("pstate", "P-state")


class GpuState:
    """The base of `Gpu` that holds what NVML, sysfs and the kernel log say about it."""

    def __init__(self, host: Readings, device: Device, nvml: NvmlGpu | None) -> None:
        self.host = host
        self.device = device
        self.nvml = nvml or NvmlGpu(device.address)
        self.has_nvml = nvml is not None and not nvml.lost

    def gap(self, field: str) -> Gap:
        """Return the reason why NVML has no answer. `field` is a key of `NvmlGpu.errors`."""
        errors, raw = self.nvml.errors, self.host.raw
        if field in self.nvml.unsupported and field not in errors:
            return Absent(f"GPU {self} does not report its {_in_words(field)}.")
        if self.nvml.lost or (raw.nvml.enumerated and not self.has_nvml):
            return Unknown(f"The driver does not have GPU {self}.", _AFTER_AN_ERROR)
        if error := errors.get(field) or errors.get(EVERY_FIELD):
            return Unknown(f"GPU {self.address} could not be read. {error}.", _AFTER_AN_ERROR)
        if self.queried and "nvml" not in raw.unread:
            how = "Add a snapshot, or the whole output of:\n$ nvidia-smi -q"
            why = "The driver's view of a GPU lacks a value that is needed."
            return Unknown(why, how, "not captured")
        return raw.unknown("nvml")

    def failed(self, field: Field[object]) -> bool:
        """Return whether NVML answered with an error for the field."""
        return _field_name(field) in self.nvml.errors

    def missing(self, field: Field[object]) -> Gap:
        """Return the reason why an NVML field has no value."""
        return self.gap(_field_name(field))

    def require(self, value: T | None, field: Field[object]) -> T:
        """Return a value derived from an NVML field, or raise the reason why there is none."""
        if value is None:
            raise self.missing(field)
        return value

    def reported(self, field: Field[T]) -> T:
        """Return an NVML field, or raise the reason why it has no value."""
        return self.require(field(self.nvml), field)

    @fact
    def address(self) -> str:
        """The GPU's PCI address or, if a paste gives none, its number in that paste."""
        return self.device.address

    @fact
    def uuid(self) -> str:
        """The GPU's UUID."""
        return self.reported(lambda nvml: nvml.uuid)

    @fact
    def queried(self) -> bool:
        """Whether NVML or `nvidia-smi -q` was asked about the GPU, and the driver has it."""
        nvml = self.nvml
        # These fields can also come from /proc and from lspci, which do not ask the driver.
        without_a_query = NvmlGpu(
            self.address,
            name=nvml.name,
            uuid=nvml.uuid,
            numa_node=nvml.numa_node,
            bar1_mib=nvml.bar1_mib,
        )
        return self.has_nvml and nvml != without_a_query

    @fact
    def unpowered(self) -> bool:
        """Whether the driver says that one of the GPU's power cables is not attached."""
        if not self.nvml.unpowered and (not self.queried or EVERY_FIELD in self.nvml.errors):
            raise self.gap(EVERY_FIELD)
        return self.nvml.unpowered

    @fact
    def driver_error(self) -> str:
        """The first error that the driver gave for the GPU; empty if there was none."""
        return self.nvml.errors.get(EVERY_FIELD) or next(iter(self.nvml.errors.values()), "")

    @fact
    def memory_mib(self) -> int:
        """The size of the GPU's memory, in MiB."""
        return self.reported(lambda nvml: nvml.memory_mib)

    @fact
    def vbios(self) -> str:
        """The GPU's video BIOS version."""
        return self.reported(lambda nvml: nvml.vbios).upper()

    @fact
    def pstate(self) -> int:
        """The GPU's performance state: 0 is the fastest, 8 is idle."""
        return self.reported(lambda nvml: nvml.pstate)

    @fact
    def utilization(self) -> int:
        """The share of time in which a kernel ran on the GPU, in percent."""
        return self.reported(lambda nvml: nvml.utilization)

    @fact
    def temperature_c(self) -> int:
        """The temperature of the GPU's die, in degrees Celsius."""
        return self._reported_if_supported(lambda nvml: nvml.temperature_c)

    @fact
    def slowdown_c(self) -> int:
        """The temperature at which the GPU slows itself down, in degrees Celsius."""
        return self._reported_if_supported(lambda nvml: nvml.slowdown_c)

    @fact
    def fabric_state(self) -> str:
        """The state of the GPU's NVLink fabric: not started, in progress, completed or failed."""
        return self._reported_if_supported(lambda nvml: nvml.fabric_state)

    def _reported_if_supported(self, field: Field[T]) -> T:
        """Return a field that an old driver, or a snapshot of release 0.1.0, does not have.

        If the rest of the reading is complete, the missing field is absent, and not unknown.
        """
        nvml = self.nvml
        is_complete = nvml.processes is not None and nvml.vbios and not self.failed(field)
        if field(nvml) is None and is_complete:
            raise Absent(f"The {_in_words(_field_name(field))} of GPU {self} was not reported.")
        return self.reported(field)

    @fact
    def vgpu(self) -> bool:
        """Whether the GPU is known to be a vGPU: a share of a GPU that a hypervisor hands out."""
        return bool(self.nvml.vgpu or _VGPU_PROFILE.search(self.nvml.name or ""))

    @fact
    def multi_gpu_board(self) -> bool:
        """Whether the GPU is known to share its board with another GPU."""
        return bool(self.nvml.multi_gpu_board or _SHARED_BOARD.search(self.nvml.name or ""))

    @fact
    def default_app_clocks(self) -> bool:
        """Whether the GPU's applications clocks are known to be at their default."""
        return bool(self.nvml.default_app_clocks)

    @fact
    def failed_queries(self) -> list[str]:
        """Which of temperature, power, P-state and utilisation nvidia-smi shows as an error."""
        errors = self.nvml.errors
        failed = [
            _in_words(field)
            for field in _BASIC_FIELDS
            if field in errors and re.search(_PRINTED_ERROR, errors[field])
        ]
        if not failed and self.nvml.utilization is None and self.nvml.pstate is None:
            raise self.missing(lambda nvml: nvml.pstate)  # nothing shows that the GPU answers
        return failed

    @fact
    def replays(self) -> int:
        """How many packets the GPU has had to resend over its link since its last reset."""
        return self.reported(lambda nvml: nvml.replays)

    @fact
    def clock_offset_mhz(self) -> int:
        """The overclocking offset of the GPU's graphics clock, in MHz."""
        return self.reported(lambda nvml: nvml.clock_offset_mhz)

    @fact
    def power_limit_w(self) -> float:
        """The power limit that is enforced on the GPU, in watts."""
        unread = self.nvml.enforced_power_limit_w is None
        if unread and not self.failed(lambda nvml: nvml.enforced_power_limit_w):
            return self.set_power_limit_w
        enforced = self.reported(lambda nvml: nvml.enforced_power_limit_w)
        return min(enforced, self.nvml.power_limit_w or enforced)

    @fact
    def set_power_limit_w(self) -> float:
        """The power limit that software has set, in watts. A BMC can enforce a lower one."""
        return self.reported(lambda nvml: nvml.power_limit_w)

    @fact
    def max_power_limit_w(self) -> float:
        """The highest power limit that the GPU accepts, in watts."""
        return self.reported(lambda nvml: nvml.max_power_limit_w)

    @fact
    def default_power_limit_w(self) -> float:
        """The power limit that the GPU starts with, in watts."""
        return self.reported(lambda nvml: nvml.default_power_limit_w)

    @fact
    def persistence(self) -> bool:
        """Whether the GPU's persistence mode is on."""
        return self.reported(lambda nvml: nvml.persistence)

    @fact
    def ecc(self) -> bool:
        """Whether the GPU has ECC on."""
        return self._mode(lambda nvml: nvml.ecc)

    @fact
    def mig(self) -> bool:
        """Whether the GPU has MIG on."""
        return self._mode(lambda nvml: nvml.mig)

    def _mode(self, field: Callable[[NvmlGpu], bool | None]) -> bool:
        """Return an on/off field. It is off on a GPU that does not support it."""
        try:
            return self.reported(field)
        except Absent:
            return False

    @fact
    def compute_mode(self) -> str:
        """The GPU's compute mode: Default, Exclusive_Process or Prohibited."""
        return self.reported(lambda nvml: nvml.compute_mode)

    @fact
    def uncorrected_errors(self) -> int:
        """The number of the GPU's uncorrected ECC errors since the driver was loaded."""
        return self.reported(lambda nvml: nvml.uncorrected_errors)

    @fact
    def remap_pending(self) -> bool:
        """Whether a row, page or channel of the GPU's memory is to be replaced at next reset."""
        return self._mode(lambda nvml: nvml.remap_pending)

    @fact
    def remap_failed(self) -> bool:
        """Whether the GPU's memory is beyond repair: a remap failed, or the driver says so."""
        return self._mode(lambda nvml: nvml.remap_failed)

    @fact
    def needs_recovery(self) -> bool:
        """Whether the driver asks for a reset of the GPU, or for a reboot."""
        return self._mode(lambda nvml: nvml.needs_recovery)

    @fact
    def processes(self) -> list[str]:
        """The GPU's compute processes, each as "name (pid)"."""
        processes = self.reported(lambda nvml: nvml.processes)
        return [f"{process.name or 'process'} ({process.pid})" for process in processes]

    @fact
    def foreign_processes(self) -> list[str]:
        """The GPU's compute processes that do not belong to an engine."""
        engine_pids = {pid for engine in self.host.raw.engines for pid in engine.pids}
        # A paste cannot tie a process to its server, but the engines name their workers.
        match_by_name = self.nvml.busy_share is not None and not engine_pids
        foreign = []
        for text, process in zip(self.processes, self.nvml.processes or (), strict=True):
            is_worker = match_by_name and kind_of_worker(process.name)
            if process.pid not in engine_pids and not is_worker:
                foreign.append(text)
        return foreign

    @fact
    def wedged_seconds(self) -> float:
        """How long the GPU was seen fully used with no process; 0 after a single reading."""
        if self.failed(lambda nvml: nvml.processes) and (self.nvml.utilization or 0) >= WORKING:
            raise self.missing(lambda nvml: nvml.processes)
        return self.nvml.wedged_seconds or 0.0

    @fact
    def driver(self) -> str:
        """The name of the driver that is bound to the GPU; empty if there is none."""
        if self.device.driver:
            return self.device.driver
        if self.nvml.name or self.nvml.uuid or self.nvml.lost or self.nvml.errors:
            return "nvidia"  # NVML answers for no other driver's GPU
        if self.device.driver is None:
            raise self.host.raw.unknown("config")
        return ""

    @fact
    def lost(self) -> bool:
        """Whether the GPU no longer answers, or a working driver does not have it."""
        if self.device.reads_all_ones or self.nvml.lost:
            return True
        raw = self.host.raw
        if raw.nvml.enumerated and not self.has_nvml:
            return True
        if self.nvml.unpowered:
            return False
        if EVERY_FIELD in self.nvml.errors:
            raise self.gap(EVERY_FIELD)
        # A driver that hung or crashed halfway does not prove that any of its GPUs works.
        if "nvml" in raw.unread or not (raw.nvml.enumerated or self.nvml.pstate is not None):
            raise raw.unknown("nvml")
        return False

    @fact
    def busy(self) -> bool:
        """Whether the GPU is running work. A GPU with no driver is idle."""
        if not self.driver or self.device.assigned_to_guest:
            return False
        try:
            if self.utilization > 0:
                return True
        except Gap:
            pass  # under MIG there is no such figure, and the processes decide
        return bool(self.processes)

    @fact
    def iommu_domain(self) -> str:
        """The GPU's IOMMU domain: off, identity, or translated: DMA, DMA-FQ, unmanaged, blocked."""
        return self.host.iommu.domain(self.device)

    @fact
    def iommu_faults(self) -> int:
        """The number of IOMMU faults that name the GPU in this boot's kernel log."""
        return self.host.logged(self.host.log().iommu_faults.get(self.address, 0))

    @fact
    def xids(self) -> list[int]:
        """The distinct Xid codes that are logged for the GPU in this boot."""
        return self.host.logged(self.host.log().xids.get(self.address, []), by_driver=True)

    @fact
    def xids_in_order(self) -> list[int]:
        """The GPU's Xid codes as first logged, but with a cause before the Xid that cites it."""
        order = self.host.log().xid_order.get(self.address, [])
        return [*dict.fromkeys([*(code for code in order if code in self.xids), *self.xids])]

    @fact
    def start_failures(self) -> list[str]:
        """Why the driver could not start the GPU in this boot: bar, init, off_bus or power."""
        found = self.host.fault_log().start_failures.get(self.address, [])
        return self.host.logged([*map(str, found)], by_driver=True)

    @fact
    def unassigned_bars(self) -> int:
        """How many of the GPU's memory BARs have no address."""
        if self.device.bars is None:
            raise self.host.fabric.unread(self.device)
        return sum(not bar.assigned for bar in self.device.bars)

    @fact
    def bar1_mib(self) -> int:
        """The size of the GPU's memory aperture in MiB, whichever BAR holds it."""
        sizes = []
        largest_bar = max((bar.size or 0 for bar in self.device.bars or ()), default=0)
        if largest_bar > _SMALLEST_APERTURE:
            sizes.append(largest_bar >> 20)
        if self.nvml.bar1_mib:
            sizes.append(self.nvml.bar1_mib)
        return self.require(min(sizes, default=None), lambda nvml: nvml.bar1_mib)

    def __str__(self) -> str:
        return self.address
