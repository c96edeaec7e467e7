"""The `Host`: a live machine, a snapshot and pasted text all become one."""

from typing import Annotated, List, Literal  # noqa: UP035

from msgspec import Meta, Struct, field

from preflight.model.cmdline import is_whole_cmdline
from preflight.model.engine import Engine
from preflight.model.gaps import Unknowable, Unknown
from preflight.model.leftovers import Leftovers
from preflight.model.masking import mask_cmdline
from preflight.model.measured import AllReduce, Probe, Watch
from preflight.model.merge import (
    ANY,
    DISTINCT,
    HIGHEST,
    SKIP_BLANKS,
    UNION,
    Merge,
    each_by,
    each_key,
    longest,
    same,
    union,
)
from preflight.model.nvidia import Driver, Nvml
from preflight.model.pci import ACS_REDIRECT, MAX_GPUS, Device
from preflight.model.rates import Rate, Scrape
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
from preflight.model.system import Board, BootTools, Cpu, Distribution, KernelLog, Node, Passthrough
from preflight.model.trials import Tried

SCHEMA = 1
MAX_RATES = 256

_LIVE = "sudo preflight snapshot"
NO_OPTIONS = "modprobe.d: no nvidia"  # grep's silence would look like a command that was not run
_MODPROBE = f"grep -sH nvidia {{/etc,/usr/lib}}/modprobe.d/*.conf || echo {NO_OPTIONS}"

SourceName = Literal[
    "pci", "config", "nvml", "topology", "p2p", "cmdline", "log", "iommu", "cpu", "numa",
    "version", "params", "modprobe", "board", "sysfs", "engine", "watch", "probe",
    "bench",
]  # fmt: skip
# Where facts come from: what the source is, and the command that supplies it.
SOURCES: dict[SourceName, tuple[str, str]] = {
    "pci": ("The whole list of PCI functions", "sudo lspci -vvv"),
    "config": ("What root can read of the PCI functions", "sudo lspci -vvv"),
    "nvml": ("The driver's view of the GPUs", "nvidia-smi -q"),
    "topology": ("NVML's topology matrix", "nvidia-smi topo -m"),
    "p2p": ("NVML's peer access matrix", "nvidia-smi topo -p2p r; nvidia-smi topo -p2p w"),
    "cmdline": ("The kernel command line", "cat /proc/cmdline"),
    "log": ("This boot's kernel log", "sudo journalctl -k -b"),
    "iommu": ("The IOMMU's state", "sudo lspci -vvv; sudo journalctl -k -b"),
    "cpu": ("The CPU's description", "LC_ALL=C lscpu"),
    "numa": ("The NUMA layout", "numactl -H"),
    "version": ("The NVIDIA module's version", "cat /proc/driver/nvidia/version"),
    "params": ("The NVIDIA module's parameter list", "cat /proc/driver/nvidia/params"),
    "modprobe": ("The content of modprobe.d", _MODPROBE),
    "board": (
        "The board's description",
        "grep -sH . /sys/class/dmi/id/*_{vendor,name,version,date}",
    ),
    "sysfs": ("Run-time state from /sys and /proc", _LIVE),
    "engine": ("A part of the engine's setup", f"{_LIVE} --engine PID"),
    "watch": ("A series of samples from --watch", f"{_LIVE} --watch 30"),
    "probe": ("A measurement from --probe", f"{_LIVE} --probe"),
    "bench": ("A measurement from --bench", f"{_LIVE} --bench"),
}
_HIDDEN_FROM_CONTAINERS = ("config", "log", "iommu", "modprobe", "board", "sysfs")
ASK_THE_PROVIDER = "Only the host's provider can read that."
# What "sysfs" stands for, for a host that does not have this program.
SYSFS_COMMAND = (
    "grep -sH . /proc/sys/kernel/numa_balancing /sys/module/nvidia_uvm/parameters/uvm_disable_hmm "
    "/sys/devices/system/cpu/cpufreq/{boost,*/scaling_governor,*/*_preference} "
    "/sys/devices/system/cpu/cpu0/cpuidle/*/{name,latency,disable} "
    "/sys/bus/pci/devices/*/{power/control,aer_dev_*,iommu_group/type}"
)

Cmdline = Annotated[str, Meta(max_length=65536)]
Feature = Literal["cpufreq", "cpuidle", "numa_balancing", "nvidia_uvm"]


class Unread(Record):
    """Why a source could not be read, and how it could be."""

    why: Annotated[str, SCRUBBED]
    how: Annotated[str, SCRUBBED] = ""
    failed: Annotated[bool, PUBLIC] = False  # it is broken, and not just off limits or unasked


LOAD_DRIVER = "$ sudo modprobe nvidia"
NO_ACCESS = Unread("NVML denies this user access.", "Run as root.")
VERSION_MISMATCH = Unread("NVML cannot start: version mismatch.", "See driver.version_match.", True)


class Input(Record):
    """A file that was given, and what it was read as. With no format, it was ignored."""

    name: str
    formats: list[str] = []
    ignored: list[str] = []
    taken: str = ""  # of a snapshot, in RFC 3339


def _one_name(names: list[str]) -> str:
    """Return the longest host name. The names must agree up to their first dot."""
    same([name.partition(".")[0] for name in names])
    return longest(names)


def _one_cmdline(lines: list[str]) -> str:
    """Merge command lines. A whole one is preferred to a few options that a note quotes."""
    whole = [line for line in lines if is_whole_cmdline(line)] or lines
    return same([" ".join(line.split()) for line in whole])


def _gravest(causes: list[Unread]) -> Unread:
    """Prefer a failure to any other cause. The text only breaks ties."""
    return max(causes, key=lambda cause: (cause.failed, cause.why, cause.how))


def _most_redirects(pastes: list[list[int]]) -> list[int]:
    """Return the ACS control words of the paste in which the most ports redirect."""

    def redirecting_ports(words: list[int]) -> int:
        return sum(1 for word in words if word & ACS_REDIRECT)

    return max(pastes, key=lambda words: (redirecting_ports(words), words))


def _concatenated(lists: list[list[Input]]) -> list[Input]:
    return [each for inputs in lists for each in inputs]


class Host(Record):
    """All that is known of one machine."""

    hostname: Annotated[str | None, Merge(_one_name), Label("the host name")] = None
    kernel: Annotated[str | None, Compared("kernel", "kernel"), PUBLIC] = None
    distribution: Annotated[Distribution | None, Label("the distribution"), PUBLIC] = None
    cmdline: Annotated[
        Cmdline | None, Merge(_one_cmdline), Label("the kernel command line"), BOOT_OPTIONS
    ] = None
    # It was read inside a container without CAP_SYS_ADMIN, whose user cannot change the host.
    confined: Annotated[bool, ANY, PUBLIC] = False
    # `devices` holds every PCI function.
    enumerated: Annotated[bool, ANY, PUBLIC] = field(default=False, name="listed")
    devices: Annotated[list[Device], each_by("address"), PUBLIC] = []
    # ACS control words that a paste shows without their ports.
    bare_acs: Annotated[list[Count], Merge(_most_redirects), PUBLIC] = []
    board: Annotated[Board | None, PUBLIC] = None
    cpu: Annotated[Cpu, SKIP_BLANKS, PUBLIC] = field(default_factory=Cpu)
    nodes: Annotated[list[Node], Meta(max_length=1024), each_by("id"), PUBLIC] = []
    numa_balancing: Annotated[
        int | None, HIGHEST, Compared("numa_balancing", "NUMA balancing"), PUBLIC
    ] = None
    rdma: Annotated[bool | None, ANY, PUBLIC] = None
    driver: Annotated[Driver, SKIP_BLANKS, PUBLIC] = field(default_factory=Driver)
    nvml: Annotated[Nvml, PUBLIC] = field(default_factory=Nvml)
    log: Annotated[KernelLog | None, PUBLIC] = None
    engine: Annotated[Engine | None, PUBLIC] = None  # the one that was named; it chooses the GPUs
    servers: Annotated[list[Engine], each_by("name"), Meta(max_length=MAX_GPUS), PUBLIC] = []
    watch: Annotated[Watch | None, PUBLIC] = None
    probe: Annotated[Probe | None, PUBLIC] = None
    all_reduces: Annotated[list[AllReduce], DISTINCT, PUBLIC] = []
    rates: Annotated[list[Rate], DISTINCT, Meta(max_length=MAX_RATES), PUBLIC] = []
    trials: Annotated[list[Tried], DISTINCT, Meta(max_length=256), PUBLIC] = []  # of `tune`
    # Readings of /metrics. They become `rates` once all the captures have been read.
    scrapes: Annotated[list[Scrape], DISTINCT] = []
    # Pastes whose GPUs cannot be matched with this host's for certain, and are judged apart.
    # Python 3.10 does not look up a name in quotes inside a plain `list`.
    unmatched: Annotated[List["Host"], DISTINCT, Meta(max_length=16), PUBLIC] = []  # noqa: UP006
    # The rules that `fix` has repaired: in this boot, or before it.
    repairs: Annotated[dict[str, Literal["pending", "booted"]], each_key(min), PUBLIC] = {}
    # For a repair that is limited to some ports or GPUs, those.
    repaired_devices: Annotated[dict[str, list[Address]], each_key(union), PUBLIC] = {}
    # The entries of NVreg_RegistryDwords that the repairs of `fix` set, without the site's own.
    repaired_registry: Annotated[str | None, SCRUBBED] = None
    boot_tools: Annotated[BootTools | None, PUBLIC] = None
    passthrough: Annotated[list[Passthrough], DISTINCT, PUBLIC] = []
    leftovers: Annotated[Leftovers | None, PUBLIC] = None  # of pastes
    lacks: Annotated[list[Feature], UNION, PUBLIC] = []  # looked for, and not there
    unread: Annotated[dict[str, Unread], each_key(_gravest), PUBLIC] = {}  # by the keys of SOURCES
    inputs: Annotated[list[Input], Merge(_concatenated)] = []

    def __post_init__(self) -> None:
        if self.cmdline:
            self.cmdline = mask_cmdline(self.cmdline)

    @property
    def log_is_cut_off(self) -> bool:
        """Whether the log ends before the start of a driver that is known to have started."""
        return bool(self.log and self.log.before_driver and (self.driver.version or self.nvml.gpus))

    @property
    def engines(self) -> list[Engine]:
        """The engine that the user named, or else those that were found running."""
        return [self.engine] if self.engine else self.servers

    def own_advice(self, advice: str) -> str:
        """Return advice that is stored in this record, in a form that is safe to show."""
        return _own_commands(advice) if self.inputs else advice

    def unknown(self, source: SourceName) -> Unknown:
        """Return the gap that says why a source is missing, and how to supply it."""
        tried = self.unread.get(source)
        if not tried and source in ("topology", "p2p"):
            tried = self.unread.get("nvml")
        what, command = SOURCES[source]
        if self.confined and source in _HIDDEN_FROM_CONTAINERS:
            # IOMMU translation alone can fail a host, so not knowing it blocks the verdict.
            gap = Unknown if source == "iommu" else Unknowable
            return gap(f"{what} is hidden from a container.", ASK_THE_PROVIDER, "hidden")
        if tried:
            return Unknown(tried.why, self.own_advice(tried.how))
        how = f"Add the output of:\n$ {command}"
        return Unknown(f"{what} was not captured.", how, "not captured")


def _own_commands(advice: str) -> str:
    """Drop the commands that are not our own, since anyone can have written a snapshot."""
    own = {LOAD_DRIVER, *(f"$ {command}" for _, command in SOURCES.values())}
    own |= {f"$ {_LIVE} --watch", f"$ {_LIVE} --probe"}
    lines = (line.strip() for line in advice.splitlines())
    return "\n".join(line for line in lines if line in own or not line.startswith("$"))


class Snapshot(Struct, kw_only=True):
    """A host on disk."""

    schema: Literal[1]
    note: str = ""
    taken: str = ""
    version: str = ""
    host: Host
