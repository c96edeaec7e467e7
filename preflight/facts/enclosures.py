"""The enclosures that GPUs can share: NVLink, a switch, a chip, a socket or just the host."""

from __future__ import annotations

from itertools import chain

from msgspec import Struct

from preflight.facts.tree import Gpu, Tree
from preflight.model.gaps import Unknown, maybe
from preflight.model.host import SourceName

SPANS = ("NVLink", "one switch", "one chip", "one socket", "several sockets")
NVLINK, SWITCH, CHIP, SOCKET, HOST = range(len(SPANS))


class Enclosure(Struct, frozen=True, order=True):
    """One part of the host that contains GPUs. Enclosures sort from the tightest to the widest."""

    span: int  # an index into SPANS
    name: str  # tells it from others of the same span


WHOLE_HOST = Enclosure(HOST, "")


def enclosures(gpu: Gpu) -> list[Enclosure]:
    """Return the enclosures of a GPU, tightest first.

    A switch holds GPUs together only if they can have peer access. Without that, all their data
    goes up to host memory and back, and they compete for the switch's uplink.
    """
    island = nvlink_island(gpu)
    if island:
        by_pcie = maybe(lambda: pcie_enclosures(gpu)) or [WHOLE_HOST]
        found = [Enclosure(NVLINK, island), *by_pcie]
    else:
        found = pcie_enclosures(gpu)
    others = (other for other in gpu.host.usable_gpus if other is not gpu)
    if all(gpu.host.traffic.offered(gpu.address, other.address) == "host" for other in others):
        return [enclosure for enclosure in found if enclosure.span >= SOCKET]
    return found


def nvlink_island(gpu: Gpu) -> str | None:
    """Return a name for the set of GPUs that NVLink joins this one to; None if it joins none."""
    host = gpu.host
    others = (other.address for other in host.usable_gpus if other is not gpu)
    linked = [other for other in others if host.traffic.offered(str(gpu), other) == "nvlink"]
    return " ".join(sorted([gpu.address, *linked])) if linked else None


def pcie_enclosures(gpu: Gpu) -> list[Enclosure]:
    """Return the switches, chips and socket above a GPU, whichever route its traffic takes."""
    fabric = gpu.host.fabric
    if maybe(lambda: gpu.path) is None and gpu.host.raw.nvml.topology:
        return _enclosures_by_matrix(gpu)
    fabric.path(gpu.device)  # it raises if a switch could have been missed
    switches = fabric.switches_above(gpu.device)[::-1]
    return [
        *(Enclosure(SWITCH, switch.address) for switch in switches),
        *(Enclosure(CHIP, fabric.chip_of(switch).switches[0].address) for switch in switches),
        Enclosure(SOCKET, str(gpu.socket)),
        WHOLE_HOST,
    ]


def _enclosures_by_matrix(gpu: Gpu) -> list[Enclosure]:
    """Return a GPU's enclosures from NVML's distance matrix, where the PCI tree was not read.

    Each is named after the first GPU in it. The matrix cannot show which switches share a chip.
    """
    host = gpu.host
    rows = require_matrix(host, host.raw.nvml.topology, "topology")
    if gpu not in host.matrix_order or not {"U", "NS"}.isdisjoint(chain(*rows)):
        raise host.raw.unknown("pci")
    row = rows[host.matrix_order[gpu]]
    switch = min(index for index, cell in enumerate(row) if cell in ("X", "PIX", "PXB"))
    if any(cell.startswith("NV") for cell in row):  # NVLink hides the distance
        socket = str(gpu.socket)
    else:
        node = min(index for index, cell in enumerate(row) if cell != "SYS")
        socket = maybe(lambda: str(gpu.socket)) or f"of {node}"
    return [Enclosure(SWITCH, str(switch)), Enclosure(SOCKET, socket), WHOLE_HOST]


def require_matrix(
    host: Tree, matrix: list[list[str]] | None, source: SourceName
) -> list[list[str]]:
    """Return one of the driver's matrices. Raise if it is unread or does not fit the GPUs."""
    if matrix is None:
        raise host.raw.unknown(source)
    if len(matrix) != len(host.matrix_order):
        raise Unknown(f"NVML's matrix has {len(matrix)} GPUs, and they cannot be matched up.")
    return matrix
