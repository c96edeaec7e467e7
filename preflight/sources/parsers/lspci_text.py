"""Read the indented lines that `lspci -v` and `-vv` print under one function."""

import re

from preflight.model.pci import LINK_SPEEDS, Bar, Capability, Device, PortType
from preflight.sources.parsers.text import BINARY_UNITS, is_error

_ACS_BITS = (
    "SrcValid",
    "TransBlk",
    "ReqRedir",
    "CmpltRedir",
    "UpstreamFwd",
    "EgressCtrl",
    "DirectTrans",
)
_PORT_TYPES: dict[str, PortType] = {
    "Root Port": "root",
    "Upstream Port": "upstream",
    "Downstream Port": "downstream",
    "Endpoint": "endpoint",
}
_EXTENDED: dict[Capability, str] = {
    "aer": "Advanced Error Reporting",
    "serial": "Device Serial Number",
    "acs": "Access Control Services",
}
_ASPM = {"ASPM Disabled": 0, "ASPM L0s Enabled": 1, "ASPM L1 Enabled": 2, "ASPM L0s L1 Enabled": 3}
_GENERATIONS = {f"{speed:g}GT/s": gen for gen, speed in LINK_SPEEDS.items()}


def _after(text: str, label: str) -> str:
    """Return the rest of the line after the first `label`, or "" if there is none."""
    at = text.find(label)
    if at < 0:
        return ""
    at += len(label)
    return text[at : at + 200].partition("\n")[0].strip()


def _word_after(text: str, label: str) -> str:
    return _after(text, label).replace(",", " ").partition(" ")[0]


def _number(text: str, label: str, base: int = 10) -> int | None:
    word = _word_after(text, label)
    try:
        return int(word, base) if len(word) < 10 and word.isalnum() else None
    except ValueError:
        return None


def _flag(line: str, name: str) -> bool | None:
    """Return True for "name+", False for "name-", and None if the line has neither."""
    if f"{name}+" in line:
        return True
    return False if f"{name}-" in line else None


def _generation(line: str, label: str) -> int | None:
    return _GENERATIONS.get(_word_after(line, label))


def read_secondary_bus(text: str) -> int | None:
    """Return the number of the bus directly below a bridge."""
    return _number(text, "secondary=", 16)


def read_details(device: Device, text: str, ended: bool, extended: bool) -> bool:
    """Fill in the device from its lines, and return whether they are those of -v or -vv.

    `ended` says that the text is not cut off, and `extended` that this lspci could read extended
    capabilities. Only if both hold is a capability that is not listed known to be absent.
    """
    if "Kernel driver in use:" in text:
        driver = _after(text, "Kernel driver in use:")
        device.driver = driver if driver and not is_error(driver) else None
    colon = "" if "devsel" in text else ":"  # -v puts both among its flags
    device.numa_node = _number(text, f"NUMA node{colon}")
    device.iommu_group = _number(text, f"IOMMU group{colon}")
    device.reads_all_ones = device.reads_all_ones or "Unknown header type 7f" in text[:400]
    device.header_only = "<access denied>" in text
    if device.kind == "bridge":
        _read_acs(device, text)
    if "Status:" not in text and "Flags:" not in text:
        if device.is_gpu and not device.reads_all_ones:
            # `grep Lnk` leaves only the link's lines. The first ones under a GPU are its own.
            _read_link(device, text)
        return False
    if device.reads_all_ones:
        return True
    if device.is_gpu:
        device.slot = _after(text, "Physical Slot:") or None
        _read_bars(device, text, ended)
    incomplete = device.header_only or "<chain " in text or not ended
    if "] Express " in text:
        if device.kind in ("bridge", "display"):
            _read_express(device, text)
        # After a resume, extended space can read as zeros, and lspci then lists none of it.
        blank = device.needs_extended_capabilities and "Capabilities: [100" not in text
        _read_extended(device, text, whole=extended and not incomplete and not blank)
    elif not incomplete and ("Capabilities:" in text or "Status: Cap+" not in text):
        device.lacks, device.vfs, device.pasid = ["express"], 0, False
    return True


def _read_bars(device: Device, text: str, ended: bool) -> None:
    """Fill in the memory BARs, unless their lines may be cut off or damaged."""
    header, capabilities, _ = text.partition("Capabilities:")  # SR-IOV lists regions too
    if not (capabilities or ended):
        return
    if re.search(r"Region \d: (?!(\[virtual\] )?(Memory at (<|[0-9a-f]+ )|I/O ports))", header):
        return  # a BAR's line is damaged
    device.bars = []
    for line in header.split("\n"):
        if "Memory at " in line:
            is_assigned = "Memory at <" not in line  # "<unassigned>" or "<ignored>"
            device.bars.append(Bar(is_assigned, _bar_size(line)))


def _bar_size(line: str) -> int | None:
    """Return the bytes in "[size=32G]", capped at what a number in JSON holds exactly."""
    size = re.search(r"\[size=(\d{1,6})([KMGT]?)\]", line)
    return min(int(size[1]) * BINARY_UNITS[size[2]], 2**53) if size else None


def _read_express(device: Device, text: str) -> None:
    """Fill in the port's type and its link, from the PCI Express capability."""
    title = _after(text, "] Express ")
    device.port_type = next((kind for name, kind in _PORT_TYPES.items() if name in title), "other")
    device.max_payload = _number(text.partition("DevCtl:")[2][:400], "MaxPayload")
    if "Root Complex" in title:
        device.lacks += ["link", "link2"]
        return
    _read_link(device, text)
    device.aspm = _ASPM.get(_after(text, "LnkCtl:").partition(";")[0])
    control = _after(text, "LnkCtl2:")
    if "SpeedDis" in control:
        device.target_gen = _generation(control, "Target Link Speed:")
        device.speed_locked = _flag(control, "SpeedDis")
    elif title.startswith("(v1)"):
        device.lacks.append("link2")


def _link_line(text: str, label: str) -> str:
    """Return a link's line, or "" if the text may end inside the width, as with x1 for x16."""
    line = _after(text, label)
    ends_in_width = line[-1:].isdigit() and line.rpartition(" ")[0].endswith("Width")
    return "" if ends_in_width and text.removesuffix("\n").endswith(line) else line


def _read_link(device: Device, text: str) -> None:
    if capable := _link_line(text, "LnkCap:"):
        device.max_gen = _generation(capable, "Speed")
        device.max_width = _number(capable, "Width x") or None
        if device.max_gen is None and "Speed unknown" in capable:
            device.lacks.append("link")
    status = _link_line(text, "LnkSta:")
    if "Width x" in status:
        device.gen, device.width = _generation(status, "Speed"), _number(status, "Width x")
    if "TrErr" in text:
        device.link_active = "DLActive+" in text


def _read_extended(device: Device, text: str, whole: bool) -> None:
    """Fill in the extended capabilities. If the list is `whole`, note which ones are absent."""
    if (start := text.find("Capabilities: [100")) >= 0:
        text = text[start:]  # extended capabilities start at offset 0x100
    serial = _after(text, _EXTENDED["serial"])
    if len(serial) == 23 and serial.count("-") == 7:
        device.serial = serial
    if "IOVCtl:" in text:
        enabled = _flag(_after(text, "IOVCtl:"), "Enable")
        device.vfs = 0 if enabled is False else _number(text, "Number of VFs:")
    elif whole and "(SR-IOV)" not in text:
        device.vfs = 0
    if "PASIDCtl:" in text:
        device.pasid = _flag(_after(text, "PASIDCtl:"), "Enable")
    elif whole and "(PASID)" not in text:
        device.pasid = False
    if whole:
        device.lacks += [name for name, title in _EXTENDED.items() if title not in text]
        if "ACSCtl:" in text and "acs" in device.lacks:
            device.lacks.remove("acs")


def acs_word(line: str) -> int | None:
    """Return the ACS register that a line of flags shows.

    Return None if any flag is missing, since a cut-off line could hide a redirect.
    """
    flags = [_flag(line, name) for name in _ACS_BITS]
    if None in flags:
        return None
    return sum(1 << bit for bit, is_set in enumerate(flags) if is_set)


def _read_acs(device: Device, text: str) -> None:
    if text.count("ACSCtl:") == 1:  # several mean that the lines of other functions ran together
        device.acs_cap = acs_word(_after(text, "ACSCap:"))
        device.acs_ctl = acs_word(_after(text, "ACSCtl:"))
