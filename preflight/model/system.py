"""The machine around the fabric: CPUs, memory, and the kernel's log."""

from __future__ import annotations

from typing import Annotated, Literal

from preflight.errors import InputError
from preflight.model.masking import mask_cmdline
from preflight.model.merge import (
    ALL,
    ANY,
    HIGHEST,
    LONGEST,
    LOWEST,
    UNION,
    Merge,
    each_by,
    each_key,
    same,
    union,
)
from preflight.model.record import (
    BOOT_OPTIONS,
    PUBLIC,
    SCRUBBED,
    Address,
    Compared,
    Count,
    Label,
    Record,
)

MAX_CPUS = 16384


def _all_cpus(cpu_lists: list[str]) -> str:
    """Return the CPU list that has every CPU of the given ones."""
    return format_cpu_list(union([parse_cpu_list(text) for text in cpu_lists]))


def _one_vendor(vendors: list[str]) -> str:
    """Merge vendors. A known one beats `other`, which is only inferred from an unknown name."""
    return same([vendor for vendor in vendors if vendor != "other"] or vendors)


class Cpu(Record):
    """The CPUs."""

    # amd, intel or other
    vendor: Annotated[str | None, Merge(_one_vendor), Label("the CPU's vendor"), PUBLIC] = None
    model: Annotated[str | None, Label("the CPU"), Compared("cpu", "CPU"), PUBLIC] = None
    family: Annotated[Count | None, Label("the CPU's family"), PUBLIC] = None
    hypervisor: Annotated[bool | None, Label("the CPU's hypervisor flag"), PUBLIC] = None
    sockets: Annotated[Count | None, HIGHEST, PUBLIC] = None
    present: Annotated[Count | None, HIGHEST, PUBLIC] = None
    offline: Annotated[str | None, Merge(_all_cpus), PUBLIC] = None  # a CPU list
    smt_off: Annotated[bool | None, ALL, PUBLIC] = None  # sibling threads are offline on purpose
    boost: Annotated[bool | None, ALL, PUBLIC] = None
    scaling_driver: Annotated[str | None, PUBLIC] = None
    # By cpufreq policy; and the distinct energy-performance preferences.
    governors: Annotated[dict[str, str] | None, each_key(same), Label("the governor"), PUBLIC] = (
        None
    )
    preferences: Annotated[list[str] | None, UNION, PUBLIC] = None
    idle_driver: Annotated[str | None, PUBLIC] = None
    # The enabled ones, each with its exit latency in microseconds.
    idle_states: Annotated[dict[str, Count] | None, each_key(max), PUBLIC] = None


class Node(Record):
    """A NUMA node."""

    id: Annotated[Count, PUBLIC]
    cpus: Annotated[str | None, Merge(_all_cpus), PUBLIC] = None  # a CPU list
    memory_mib: Annotated[Count | None, LOWEST, PUBLIC] = None


_BIOS = Compared("bios", "BIOS", optional=True)
_BOARD = Compared("board_version", "board version", optional=True)


class Board(Record):
    """What firmware says of the machine, in SMBIOS."""

    machine: Annotated[str | None, LONGEST, SCRUBBED] = None  # its vendor and its model
    name: Annotated[str | None, LONGEST, SCRUBBED] = None
    version: Annotated[str | None, Label("the board's version"), _BOARD, PUBLIC] = None
    bios: Annotated[str | None, Label("the BIOS"), _BIOS, PUBLIC] = None
    bios_date: Annotated[str | None, Label("the BIOS's date"), PUBLIC] = None


Distribution = Literal["debian", "rhel", "other"]  # each with its family
StartFailure = Literal["bar", "init", "off_bus", "power"]
ErrorSeverity = Literal["correctable", "fatal", "non-fatal"]


class PcieError(Record):
    """The errors that AER or DPC has logged for one function."""

    address: Annotated[Address, PUBLIC]
    severities: Annotated[list[ErrorSeverity], UNION, PUBLIC] = []
    names: Annotated[list[str], UNION, PUBLIC] = []  # of the status bits, such as CmpltTO
    gpus: Annotated[list[Address], UNION, PUBLIC] = []  # those that its recovery involved
    unrecovered: Annotated[bool, ANY, PUBLIC] = False


_FULLEST_ORDER = each_key(lambda orders: max(orders, key=lambda codes: (len(codes), codes)))


LoaderName = Literal[
    "update-grub", "grubby", "systemd-boot", "proxmox", "kernelstub", "ostree", "unknown"
]


class BootTools(Record):
    """What changes this host's kernel arguments, and what rebuilds its initramfs."""

    loader: Annotated[LoaderName, Label("the boot loader"), PUBLIC]
    initramfs: Annotated[Literal["update-initramfs", "dracut"] | None, PUBLIC] = None


class Passthrough(Record):
    """A PCI device that the host is set up to give to a guest, whether or not that guest runs."""

    where: str = "the host's configuration"  # a file's name can be a guest's, so it is redacted
    # The start of its address, or vendor:device. It is empty where the file does not show which.
    device: Annotated[str, PUBLIC] = ""
    unread: Annotated[bool, PUBLIC] = False  # the place could not be read, and may hold none


class KernelLog(Record):
    """What this boot's log says."""

    from_boot: Annotated[bool, ANY, PUBLIC] = False  # it has every line from the first
    from_driver: Annotated[bool, ANY, PUBLIC] = False  # it has every Xid since the driver's start
    before_driver: Annotated[bool, ALL, PUBLIC] = False  # it ends before the driver's first line
    cmdline: Annotated[str | None, Label("the logged command line"), BOOT_OPTIONS] = None
    nvidia_functions: Annotated[list[Address], UNION, PUBLIC] = []  # as enumerated at boot
    xids: Annotated[dict[Address, list[Count]], each_key(union), PUBLIC] = {}
    xid_order: Annotated[dict[Address, list[Count]], _FULLEST_ORDER, PUBLIC] = {}  # causes first
    # Whether the next four fields were read. A snapshot of release 0.1.0 does not have them.
    faults_read: Annotated[bool, ANY, PUBLIC] = False
    faulting_gpus: Annotated[list[Address], UNION, PUBLIC] = []  # the line names their driver
    start_failures: Annotated[dict[Address, list[StartFailure]], each_key(union), PUBLIC] = {}
    pcie_errors: Annotated[list[PcieError], each_by("address"), PUBLIC] = []
    # The versions of a library and of the module that refused it.
    api_mismatches: Annotated[list[tuple[str, str]], UNION, PUBLIC] = []
    fatal_sxids: Annotated[list[Count], UNION, PUBLIC] = []  # of NVSwitches
    unnamed_start_failure: Annotated[bool, ANY, PUBLIC] = False  # the line has no address
    # Xids from before the last start that the log shows, or from the log of an earlier boot.
    earlier_xids: Annotated[dict[Address, list[Count]], each_key(union), PUBLIC] = {}
    no_boot_since: Annotated[bool, ANY, PUBLIC] = False  # the paste shows no whole boot after those
    not_gpus: Annotated[list[Address], UNION, PUBLIC] = []  # a fault's line names another driver
    iommu_faults: Annotated[dict[Address, Count], each_key(max), PUBLIC] = {}
    iommu_groups: Annotated[
        dict[Address, Count], each_key(same), Label("the IOMMU group"), PUBLIC
    ] = {}
    iommu_started: Annotated[bool, ANY, PUBLIC] = False
    default_domain: Annotated[str | None, Label("the IOMMU's default domain"), PUBLIC] = None
    aer_native: Annotated[bool | None, ANY, PUBLIC] = None
    guest: Annotated[bool | None, PUBLIC] = None
    built_for: Annotated[Distribution | None, Label("the kernel's builder"), PUBLIC] = None
    memory_slots: Annotated[tuple[Count, Count] | None, PUBLIC] = None  # filled, and in all

    def __post_init__(self) -> None:
        if self.cmdline:
            self.cmdline = mask_cmdline(self.cmdline)

    @property
    def troubled_gpus(self) -> list[str]:
        """The functions that have logged a fault, and that the log shows to be GPUs."""
        return sorted({*self.xids, *self.faulting_gpus, *self.start_failures})


class NotACpuList(InputError):
    """The error for a list of CPUs that is malformed, and not just too long."""


def parse_cpu_list(text: str) -> list[int]:
    """Return the CPUs of a list: '0-2,8' gives [0, 1, 2, 8]."""
    cpus: list[int] = []
    for span in dict.fromkeys(text.replace(",", " ").split()):
        first, _, last = span.partition("-")
        last = last or first
        are_numbers = first.isdecimal() and last.isdecimal() and len(first) < 7 and len(last) < 7
        if not are_numbers or int(first) > int(last):
            raise NotACpuList(f"{text[:40]!r} is not a CPU list", "One looks like 0-63,128-191.")
        if int(last) >= MAX_CPUS or len(cpus) >= MAX_CPUS:
            raise InputError(f"a CPU list is past the limit of {MAX_CPUS} CPUs")
        cpus += range(int(first), int(last) + 1)
    return sorted(set(cpus))


def checked_cpu_list(text: str | None) -> str | None:
    """Return a list of CPUs in its normal form, such as "0-3,8". Any other text gives None."""
    try:
        return None if text is None else format_cpu_list(parse_cpu_list(text))
    except NotACpuList:
        return None


def format_cpu_list(cpus: list[int]) -> str:
    """Return CPUs as a list in the kernel's form: [0, 1, 2, 8] gives '0-2,8'."""
    spans: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)


def loader_in_cmdline(cmdline: str) -> LoaderName | None:
    """Return the boot loader that has left its mark on a kernel command line, if it is not GRUB."""
    if "ostree=" in cmdline:
        return "ostree"
    return "systemd-boot" if "initrd=\\" in cmdline else None
