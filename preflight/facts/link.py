"""Facts about one PCIe link."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from preflight.facts.fact import fact
from preflight.facts.tree import Gpu, Tree
from preflight.model.gaps import Absent, Gap, Unknown, any_of, maybe
from preflight.model.measured import LinkWatch
from preflight.model.nvidia import NvmlGpu
from preflight.model.pci import AerCounts, Capability, Device
from preflight.model.words import count, listed

_IDLE_GENS = (1, 2)
_WIDEST = 16  # no GPU has more lanes

T = TypeVar("T")
Getter = Callable[[Device | NvmlGpu], int | None]


def _raise_unread(gpu: Gpu, field: Getter) -> int:
    """Raise why a link field has no value: the driver's error, or else the unread register."""
    if gpu.failed(field):
        raise gpu.missing(field)
    return gpu.host.register(gpu.device, None, "link")


class Link:
    """A link on a GPU's path, named by its lower end."""

    def __init__(self, host: Tree, lower: Device, gpu: Gpu | None) -> None:
        self.host = host
        self.lower = lower
        self.upper = host.fabric.devices.get(lower.parent or "")
        self.end = gpu  # None on a switch's uplink
        # In a guest, the port above a GPU is emulated, and says nothing of the real slot.
        self.port_is_emulated = bool(gpu and maybe(lambda: host.guest))
        self.ends = [lower, self.upper] if self.upper and not self.port_is_emulated else [lower]

    def __str__(self) -> str:
        return self.address

    def _first_reported(self, field: Getter) -> int:
        """Return a value that both ends and the driver share, from the first that was read."""
        readings: list[Device | NvmlGpu] = list(self.ends)
        if self.end:
            readings.append(self.end.nvml)
        for reading in readings:
            if (value := field(reading)) is not None:
                return value
        if self.end:
            return _raise_unread(self.end, field)
        return self._register(self.lower, None)

    def _register(self, device: Device, value: T | None, capability: Capability = "link") -> T:
        return self.host.register(device, value, capability)

    def _both_support(self, supported: Getter) -> int:
        """Return the lower of the two ends' limits, or the driver's figure if one is unread."""
        try:
            if not self.upper or self.port_is_emulated:
                self.host.fabric.path(self.lower)  # it raises if the port was just not read
                raise Absent(f"The port above {self.address} cannot be seen from here.")
            return min(self._register(end, supported(end)) for end in self.ends)
        except Gap:
            if self.end and (supported(self.end.nvml) or self.end.failed(supported)):
                return self.end.reported(supported)
            raise

    @fact
    def address(self) -> str:
        """The PCI address of the link's lower end."""
        return self.lower.address

    @fact
    def label(self) -> str:
        """The link's name in messages, after "the": link to GPU 2 (0000:23:00.0)."""
        if self.end:
            return f"link to {self.end.label}"
        chipset = self.host.fabric.is_chipset(self.lower)
        return f"uplink of {'chipset' if chipset else 'switch'} {self.address}"

    @fact
    def uplink(self) -> bool:
        """Whether the link's lower end is a switch, and not a GPU."""
        return self.end is None

    @fact
    def gpu(self) -> Gpu:
        """The GPU at the link's lower end; absent on an uplink."""
        if self.end is None:
            raise Absent(f"The {self.label} does not end at a GPU.")
        return self.end

    @fact
    def width(self) -> int:
        """The number of lanes in use. If the ends and the driver disagree, the lowest counts."""
        widths = [end.width for end in self.ends if end.width]
        if self.end and self.end.nvml.width:
            widths.append(self.end.nvml.width)
        if widths:
            return min(widths)
        return self._first_reported(lambda reading: reading.width)

    @fact
    def max_width(self) -> int:
        """The number of lanes that both ends of the link support."""
        return self._both_support(lambda reading: reading.max_width)

    @fact
    def gpu_width(self) -> int:
        """The number of lanes that the widest GPU below the link supports."""
        if self.uplink and maybe(lambda: self.host.guest):
            return self.max_width  # an emulated switch limits nothing
        gpus = [self.end] if self.end else self.host.below.get(self.address, [])
        widths = [gpu.device.max_width or gpu.nvml.max_width or 0 for gpu in gpus]
        if 0 in widths and max(widths) < _WIDEST:
            return _raise_unread(gpus[widths.index(0)], lambda reading: reading.max_width)
        return max(widths)

    @fact
    def peer_width(self) -> int:
        """The number of lanes in use on the widest link of any other GPU; 0 if there is none."""
        widest = 0
        for gpu in self.host.usable_gpus:
            widths = [width for width in (gpu.device.width, gpu.nvml.width) if width]
            if widths and gpu is not self.end:
                widest = max(widest, min(widths))
        return widest

    @fact
    def gen(self) -> int:
        """The PCIe generation that the link is using."""
        return self._first_reported(lambda reading: reading.gen)

    @fact
    def max_gen(self) -> int:
        """The highest PCIe generation that both ends of the link support."""
        return self._both_support(lambda reading: reading.max_gen)

    @fact
    def loaded_gen(self) -> int:
        """The PCIe generation in use while the GPU works; on an uplink, the slowest seen."""
        if self.end is None:
            watched = maybe(self._watched)
            if watched and watched.slowest_gen:
                return min(self.gen, watched.slowest_gen)
            return self.gen
        try:
            reported = int(self.gpu.load.median(lambda sample: sample.gen))
        except Gap as gap:
            if isinstance(gap, Unknown) and self.gpu.queried:
                raise
            return self.gen
        # NVML reads speed and load together. The register may be from an idle moment.
        return reported if self.gen in _IDLE_GENS else min(self.gen, reported)

    @fact
    def target_gen(self) -> int:
        """The generation that the upper port's Link Control 2 sets as a limit, if in effect."""
        if self.upper is None:
            self.host.fabric.path(self.lower)  # it raises if the port was just not read
            raise Absent(f"The {self.label} has no port above it.")
        target = self._register(self.upper, self.upper.target_gen, "link2")
        return self.max_gen if self.gen > target else target

    @fact
    def speed_locked(self) -> bool:
        """Whether Hardware Autonomous Speed Disable is set at either end of the link."""
        return any_of(lambda end: self._register(end, end.speed_locked, "link2"), self.ends)

    @fact
    def aspm(self) -> bool:
        """Whether ASPM L0s or L1 is enabled at either end of the link."""
        return any_of(lambda end: self._register(end, end.aspm), self.ends)

    def _errors(self, counter: Callable[[AerCounts], int | None]) -> int:
        """Return the sum of one AER counter over both ends. Raise if a zero would prove nothing."""
        ends = [end for end in self.ends if end.aer or not self.host.fabric.lacks(end, "aer")]
        counters = [counter(end.aer or AerCounts()) for end in ends]
        if total := sum(filter(None, counters)):
            return total  # whoever owns AER, a count above zero is proof
        if self.host.firmware_owns_aer(self.lower):
            raise Absent("Firmware owns AER, so the kernel's counters prove nothing.")
        if None in counters:
            raise self.host.raw.unknown("sysfs")
        if not counters:
            raise Absent(f"Neither end of the {self.label} has AER.")
        return 0

    @fact
    def fatal_errors(self) -> int:
        """The number of fatal AER errors at both ends of the link, in this boot."""
        return self._errors(lambda aer: aer.fatal)

    @fact
    def nonfatal_errors(self) -> int:
        """The number of uncorrectable, non-fatal AER errors at both ends, in this boot."""
        return self._errors(lambda aer: aer.nonfatal)

    @fact
    def correctable_errors(self) -> int:
        """The number of correctable AER errors at both ends of the link, in this boot."""
        return self._errors(lambda aer: aer.correctable)

    @fact
    def error_totals(self) -> str:
        """The known AER totals in words, such as "1 fatal error". Empty if none is known."""
        totals = {
            "fatal": maybe(lambda: self.fatal_errors),
            "non-fatal": maybe(lambda: self.nonfatal_errors),
            "correctable": maybe(lambda: self.correctable_errors),
        }
        known = {kind: total for kind, total in totals.items() if total is not None}
        return listed([count(total, f"{kind} error") for kind, total in known.items()])

    def _watched(self) -> LinkWatch:
        return self.host.watch().links.get(self.address, LinkWatch())

    def _per_minute(self, count: int) -> float:
        return count * 60 / max(self.host.watch().seconds, 0.1)

    @fact
    def errors_per_minute(self) -> float:
        """How much the link's AER and replay counters rose per minute under --watch."""
        errors = self._watched().new_errors
        replays = maybe(lambda: self.gpu.load.new_replays)
        if not (errors or replays) and self.end and self.end.failed(lambda nvml: nvml.replays):
            raise self.end.missing(lambda nvml: nvml.replays)
        if errors is None and replays is None:
            raise Absent(f"The {self.label} has no error counter that can be read.")
        return self._per_minute((errors or 0) + (replays or 0))

    @fact
    def speed_changes(self) -> int:
        """How many times the link's speed was seen to change under --watch."""
        if (changes := self._watched().speed_changes) is None:
            raise self.host.raw.unknown("watch")
        return changes

    @fact
    def speed_changes_per_minute(self) -> float:
        """How many times per minute the link's speed was seen to change under --watch."""
        return self._per_minute(self.speed_changes)
