"""The PCI tree: paths, switches, chips and distances."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Literal

from msgspec import Struct

from preflight.model.gaps import Unknowable, Unknown
from preflight.model.host import ASK_THE_PROVIDER, Host
from preflight.model.pci import (
    AMD,
    BROADCOM,
    INTEL,
    MAX_GPUS,
    NVIDIA,
    ROOT_BUS,
    Capability,
    Device,
    address_order,
    is_real_serial,
)

Role = Literal["root", "upstream", "downstream"]


class Chip(Struct, frozen=True):
    """One piece of silicon. A Broadcom chip can present itself as several switches."""

    switches: list[Device]  # their upstream ports
    gpus: list[Device]


class Fabric:
    """The tree of a host's PCI functions."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.devices = {device.address: device for device in host.devices}
        self._above: dict[str, list[Device]] = {}

    @cached_property
    def children(self) -> dict[str, list[Device]]:
        """The functions directly below each bridge, by the bridge's address."""
        children = defaultdict(list)
        for device in self.host.devices:
            if device.parent:
                children[device.parent].append(device)
        return children

    @cached_property
    def gpus(self) -> list[Device]:
        """The GPUs in address order. One that only the driver or the log names has no parent."""
        found = {
            device.address: device
            for device in self.host.devices
            if device.is_gpu and not self._is_virtual_function(device)
        }
        device_ids = {gpu.address: gpu.device for gpu in self.host.nvml.gpus}
        if self.host.log and not (self.host.enumerated or self.host.nvml.enumerated):
            device_ids = dict.fromkeys(self.host.log.troubled_gpus[:MAX_GPUS]) | device_ids
        for address, device_id in device_ids.items():
            stand_in = Device(address, vendor=NVIDIA, device=device_id, kind="display")
            found.setdefault(address, self.devices.get(address, stand_in))
        return [found[address] for address in sorted(found, key=address_order)]

    def _is_virtual_function(self, device: Device) -> bool:
        physical = self.devices.get(f"{device.bus}:00.0")
        if physical is None or physical is device or not physical.is_gpu:
            return False
        if physical.vfs is not None:
            return physical.vfs > 0
        return device.bus in self._buses_with_vfs

    @cached_property
    def _buses_with_vfs(self) -> set[str]:
        """The buses with a GPU at a function other than 0, which only a virtual function can be.

        Virtual functions fill the slots after the physical GPU, so some of them are function 0 too.
        """
        return {d.bus for d in self.host.devices if d.is_gpu and not d.address.endswith(".0")}

    def above(self, device: Device) -> list[Device]:
        """Return the bridges that are known to lie above a device, top first."""
        if device.address not in self._above:
            parent = self.devices.get(device.parent or "")
            self._above[device.address] = [*self.above(parent), parent] if parent else []
        return self._above[device.address]

    def path(self, device: Device) -> list[Device]:
        """Return every bridge from the root port down to a device. Raise if one is not known."""
        above = self.above(device)
        top = above[0] if above else device
        if top.parent != ROOT_BUS:
            raise self.host.unknown("pci")
        return above

    def root_complex(self, device: Device) -> str:
        """Return the root bus above a device. Each root bus has a host bridge of its own."""
        path = self.path(device)
        return path[0].bus if path else device.bus

    def below(self, bridge: Device) -> list[Device]:
        """Return every function under a bridge."""
        found = list(self.children.get(bridge.address, ()))
        for device in found:  # the list grows while it is walked
            found += self.children.get(device.address, ())
        return found

    def role(self, bridge: Device) -> Role:
        """Return a bridge's role, from its port type or, where that is hidden, from its depth."""
        if bridge.port_type in ("upstream", "downstream"):
            return "upstream" if bridge.port_type == "upstream" else "downstream"
        above = self.above(bridge)
        if not above:
            return "root"
        return "downstream" if self.role(above[-1]) == "upstream" else "upstream"

    def is_chipset(self, bridge: Device) -> bool:
        """Return whether a bridge is part of the chipset.

        AMD's chipsets look like switches. Intel's are root ports at 00:1b to 00:1d.
        """
        if self.role(bridge) == "root":
            slot = bridge.address[:-2]
            return bridge.vendor == INTEL and slot in ("0000:00:1b", "0000:00:1c", "0000:00:1d")
        return bridge.vendor == AMD

    def switches_above(self, device: Device) -> list[Device]:
        """Return the upstream ports of the switches above a device, top first."""
        return [
            bridge
            for bridge in self.above(device)
            if self.role(bridge) == "upstream" and not self.is_chipset(bridge)
        ]

    @cached_property
    def chips(self) -> list[Chip]:
        """The chips above the GPUs. A switch whose serial was not read is a chip of its own."""
        chips: dict[str, Chip] = {}
        for gpu in self.gpus:
            for switch in self.switches_above(gpu):
                chip = chips.setdefault(_chip_key(switch), Chip([], []))
                if not _is_among(switch, chip.switches):
                    chip.switches.append(switch)
                if not _is_among(gpu, chip.gpus):
                    chip.gpus.append(gpu)
        return list(chips.values())

    def chip_of(self, switch: Device) -> Chip:
        """Return the chip that a switch above a GPU is part of."""
        return next(chip for chip in self.chips if _is_among(switch, chip.switches))

    def require_serial(self, switch: Device) -> None:
        """Raise unless it is settled which chip the switch belongs to."""
        unsettled = not switch.serial and not self.lacks(switch, "serial")
        if switch.vendor is None or (switch.vendor == BROADCOM and unsettled):
            raise self.unread(switch)

    def unread(self, device: Device) -> Unknown:
        """Return the gap that says why a register of this function is not known."""
        if device.reads_all_ones:
            return Unknown(f"{device.address} does not answer: it reads as all ones.")
        if self.host.confined:
            why = "PCI capabilities are hidden from a container."
            return Unknowable(why, ASK_THE_PROVIDER, "hidden")
        if device.header_only:
            return Unknown(
                "PCI capabilities are hidden from users other than root.",
                "Run as root: sudo preflight check, or capture with sudo lspci -vvv.",
            )
        return self.host.unknown("config")

    def lacks(self, device: Device, capability: Capability) -> bool:
        """Return whether the function is known not to have the capability."""
        return capability in device.lacks or "express" in device.lacks

    def numa_node(self, device: Device) -> int:
        """Return a device's NUMA node, which is -1 where the kernel knows none."""
        for candidate in device, *reversed(self.above(device)):
            if candidate.numa_node is not None:
                return candidate.numa_node
        for gpu in self.host.nvml.gpus:
            if gpu.address == device.address and gpu.numa_node is not None:
                return gpu.numa_node
        if len(self.host.nodes) == 1:
            return self.host.nodes[0].id
        raise self.host.unknown("config")

    def distance(self, a: Device, b: Device) -> str:
        """Return the label that `nvidia-smi topo -m` would give a pair, from the tree alone."""
        if a is b:
            return "X"
        left, right = self.path(a), self.path(b)
        shared = sum(x is y for x, y in zip(left, right, strict=False))
        if shared:
            # Beyond the shared bridges, one switch leaves one downstream port on each side.
            return "PIX" if max(len(left), len(right)) - shared <= 1 else "PXB"
        if self.root_complex(a) == self.root_complex(b):
            return "PHB"
        return "NODE" if self.numa_node(a) == self.numa_node(b) else "SYS"


def _chip_key(switch: Device) -> str:
    """Return a key that the switches of one chip share."""
    # Only Broadcom's serials are unique: all PLX chips of a model share one.
    if switch.vendor == BROADCOM and switch.serial and is_real_serial(switch.serial):
        return switch.serial
    return switch.address


def _is_among(device: Device, devices: list[Device]) -> bool:
    """Test by identity, since `in` would compare the records field by field."""
    return any(device is other for other in devices)
