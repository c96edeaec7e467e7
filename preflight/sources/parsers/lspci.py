"""The parser for lspci's listings: terse, -v to -vvv, with or without -nn, -D and hex."""

import re
from collections.abc import Iterator
from itertools import islice, zip_longest

from msgspec import Struct

from preflight.model.host import Host
from preflight.model.pci import (
    MAX_DEPTH,
    MAX_FUNCTIONS,
    NO_GROUP,
    Device,
    address_order,
    parse_address,
)
from preflight.sources.parsers import tree
from preflight.sources.parsers.lspci_names import identify
from preflight.sources.parsers.lspci_text import read_details, read_secondary_bus
from preflight.sources.parsers.text import PCI_ADDRESS

# A function's first line, "01:00.0 3D controller: ...", which may follow "IOMMU Group 12".
_HEADER = re.compile(
    r"\n(?![ \t]{0,16}[A-HJ-Z])"  # most lines start with a capital, and this drops them quickly
    r"[ \t]{0,16}(?=[0-9a-fI])(?:IOMMU [Gg]roup \d{1,9}:?[ \t]+)?"
    rf"({PCI_ADDRESS})(?:[ \t]+([^\n]{{0,500}}))?(?=\n|$)"
)
# Where the output of another command follows a listing with no prompt between them.
_OTHER_OUTPUT = re.compile(
    r"\n[ \t]{0,16}(?:=+NVSMI LOG|<\?xml|Architecture:|processor[ \t]*:|available: \d|BOOT_IMAGE="
    r"|\[ *\d+\.\d{6}\]|[A-Z][a-z]{2} [ \d]\d \d\d:|-- (?:Logs|Journal) begin|NVRM|GPU0\b)"
)
_HEX_ROW = re.compile(r"(?: [0-9a-f]{2}){16}")


class _HexDump:
    """The dump of `lspci -x`. Rows are parsed on demand, since only a few dozen bytes matter."""

    def __init__(self, text: str, indent: str) -> None:
        self.text, self.indent = text, indent
        self.rows: dict[int, bytes] = {}

    def _row(self, offset: int) -> bytes:
        """Return the 16 bytes of the row at this offset, or none if the dump lacks it."""
        if offset not in self.rows:
            self.rows[offset] = b""
            for label in f"\n{self.indent}{offset:02x}:", f"\n{self.indent}{offset:03x}:":
                at = self.text.find(label)
                if at >= 0 and (row := _HEX_ROW.match(self.text, at + len(label))):
                    self.rows[offset] = bytes.fromhex(row[0])
                    break
        return self.rows[offset]

    def __call__(self, offset: int, size: int) -> bytes:
        """Return the bytes at this offset, or fewer if the dump ends."""
        column = offset % 16
        row_offset = offset - column
        data = self._row(row_offset)
        if data and column + size > 16:
            data += self._row(row_offset + 16)
        return data[column : column + size]


def _split_hex(body: str) -> tuple[str, _HexDump | None]:
    """Split a function's lines into the details in words and the hex dump, if it has one."""
    at = body.find("00: ")
    while at >= 0:
        start = body.rfind("\n", max(at - 18, 0), at)
        indent = body[start + 1 : at].removesuffix("0")
        if start >= 0 and not indent.strip() and _HEX_ROW.match(body, at + 3):
            return body[: start + 1], _HexDump(body[start:], indent)
        at = body.find("00: ", at + 4)
    return body, None


class _Entry(Struct, frozen=True):
    """The text of one function in a listing."""

    address: str
    title: str  # the rest of its first line
    body: str


class _Function(Struct, frozen=True):
    """A function that has been identified, with the text that is still to be read."""

    device: Device
    title: str
    details: str
    dump: _HexDump | None
    ended: bool  # something shows that its text is whole


def _listings(text: str) -> list[list[_Entry]]:
    """Split the text into listings. Within one, lspci counts upwards and repeats no address."""
    headers = list(islice(_HEADER.finditer(text), MAX_FUNCTIONS + 1))
    tree.check_size(len(headers))
    ascending_runs: list[dict[str, _Entry]] = []
    previous = ""
    for header, following in zip_longest(headers, headers[1:]):
        address = parse_address(header[1]) or ""
        if not ascending_runs or address_order(address) <= address_order(previous):
            ascending_runs.append({})
        end = following.start() if following else len(text)
        body = text[header.end() : end] + "\n"
        ascending_runs[-1][address] = _Entry(address, header[2] or "", body)
        previous = address
    # A loop over IOMMU groups prints one listing in an order of its own, so runs are joined unless
    # they share an address.
    listings: list[dict[str, _Entry]] = []
    for run in ascending_runs:
        if listings and listings[-1].keys().isdisjoint(run):
            listings[-1] |= run
        else:
            listings.append(run)
    return [list(listing.values()) for listing in listings]


def _functions(listing: list[_Entry]) -> Iterator[_Function]:
    """Yield the entries that are lspci's, since other output can start a line with an address."""
    for entry in listing:
        address, title, body = entry.address, entry.title, entry.body
        is_last = address == listing[-1].address
        if is_last and (other := _OTHER_OUTPUT.search(body)):
            body = body[: other.start() + 1] + "\n"
        details, dump = _split_hex(body)
        device = identify(address, title)
        if not device and dump:
            device = Device(address)
        if not device:
            continue
        if device.kind == "bridge":
            device.secondary_bus = read_secondary_bus(details)
        ended = True
        if is_last:  # after whole details come the dump, the driver's lines, or a blank line
            ended = dump is not None or "\n\n\n" in details[-80:] or "Kernel " in details
        yield _Function(device, title, details, dump, ended)


def _far_from_gpus(devices: list[Device]) -> set[str]:
    """Return the functions that certainly share no root port with a GPU or a PEX89xxx switch.

    Their details are not read, which saves time on a large host.
    """
    bridges = [device for device in devices if device.kind == "bridge"]
    if not any(device.is_gpu for device in devices):
        return set()
    if any(bridge.secondary_bus is None for bridge in bridges):
        return set()
    bridge_to = {tree.secondary_bus(bridge): bridge for bridge in bridges}

    def topmost(device: Device) -> Device:
        for _ in range(MAX_DEPTH):
            above = bridge_to.get(device.bus)
            if above is None:
                break
            device = above
        return device

    root_of = {device.address: topmost(device).address for device in devices}
    near = {root_of[device.address] for device in devices if device.is_gpu or device.is_pex89}
    # If the listing is cut off, a bridge that leads past its end may have a GPU below it.
    last = devices[-1]
    last_bus = address_order(last.bus)
    for bus, bridge in bridge_to.items():
        if bus and address_order(bus) > last_bus:
            near.add(root_of[bridge.address])
    return {address for address, root in root_of.items() if root not in near} - {last.address}


def parse_lspci(text: str) -> Iterator[Host]:
    """Yield a reading for each listing."""
    for listing in _listings(text):
        if functions := list(_functions(listing)):
            yield _read_listing(functions)


def _read_listing(functions: list[_Function]) -> Host:
    """Read the details of each function, and judge whether the listing is complete."""

    def anywhere(*marks: str) -> bool:
        return any(mark in function.details for function in functions for mark in marks)

    devices = [function.device for function in functions]
    host = Host(devices=devices)
    # lspci knows drivers and nodes only when it reads a live sysfs, and prints no line for none.
    from_sysfs = anywhere("Kernel driver in use")
    has_groups = from_sysfs and anywhere("IOMMU group: ", ", IOMMU group ")
    # An lspci that prints NonFatalErr is version 3.6 or later, and so prints NUMA nodes too.
    has_nodes = has_groups or anywhere("NUMA node", "NonFatalErr")
    extended = anywhere("Capabilities: [100")
    far = _far_from_gpus(devices)
    for function in functions:
        device, details, ended = function.device, function.details, function.ended
        has_details = False
        if device.address not in far:
            has_details = read_details(device, details, ended, extended)
        if has_details and from_sysfs and ended:
            if "Kernel driver in use" not in details:
                device.driver = ""
            if has_nodes and "NUMA node" not in details:
                device.numa_node = -1
            if has_groups and "IOMMU group" not in details:
                device.iommu_group = NO_GROUP
        if function.dump:
            from preflight.sources.parsers.config_space import ConfigSpace, decode

            decode(device, ConfigSpace(function.dump))
    if _is_cut_off(devices, functions[-1].details):
        host.unread["pci"] = tree.cut_off(devices[-1].address)
    elif not _is_search_for_bridges(functions):
        host.enumerated = any(
            device.kind == "host" or device.address.endswith(":00:00.0") for device in devices
        )
    return host


def _is_search_for_bridges(functions: list[_Function]) -> bool:
    """Return whether this looks like `lspci | grep -i bridge`, which keeps the host bridge too."""
    if not any(function.device.kind == "bridge" for function in functions):
        return False
    return all(
        "bridge" in function.title.lower() and not function.details.strip()
        for function in functions
    )


def _is_cut_off(devices: list[Device], last_body: str) -> bool:
    """Return whether the listing stops inside a function, or before a bus that is in use."""
    last = devices[-1]
    if "Status: Cap+" in last_body and "Capabilities:" not in last_body:
        return True
    if "Express" in last_body and "DevCap:" in last_body and "DevSta:" not in last_body:
        return True
    buses = {device.bus for device in devices}
    for bridge in devices:
        if bridge.link_active or bridge.port_type == "upstream":
            bus = tree.secondary_bus(bridge)
            if bus and bus not in buses and address_order(bus) > address_order(last.bus):
                return True
    return False
