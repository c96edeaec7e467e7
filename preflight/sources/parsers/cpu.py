"""The parsers for `lscpu`, /proc/cpuinfo and `numactl -H`."""

import re
from collections.abc import Iterator

from preflight.model.host import Host
from preflight.model.system import Cpu, Node, checked_cpu_list
from preflight.sources.parsers.text import is_error, json_after, plain_name, split_before

VENDORS = {"AuthenticAMD": "amd", "GenuineIntel": "intel"}
# "NUMA node0 CPU(s):   0-31,64-95"
_LSCPU_NODE = r"NUMA node(\d{1,4}) CPU\(s\):[ \t]*([\d,-]*)[ \t]*(?=\n|$)"


def _field(text: str, name: str) -> str | None:
    """Return the value in the first line of the form "name: value", unless it is an error."""
    at = text.find(name)
    while at >= 0:
        before = text[max(at - 40, 0) : at].rpartition("\n")[2]
        if not before.strip():
            after = text[at + len(name) : at + 8000].partition("\n")[0]
            gap, colon, value = after.partition(":")
            if colon and not gap.strip():
                return None if is_error(value.strip()) else value.strip()
        at = text.find(name, at + 1)
    return None


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def _vendor(name: str | None) -> str | None:
    """Return "amd", "intel" or "other", or None if the name is missing or may be cut off."""
    if name in VENDORS:
        return VENDORS[name]
    cut_off = not name or any(known.startswith(name) for known in VENDORS)
    return None if cut_off else "other"


def _identify(vendor: str | None, model: str | None, family: str | None) -> Cpu:
    return Cpu(_vendor(vendor), plain_name(model), _count(family))


def parse_lscpu(text: str) -> Iterator[Host]:
    """Read each output of `lscpu`. It must be in English."""
    for run in split_before("Architecture:", text):
        if _field(run, "Architecture") or _field(run, "Vendor ID"):
            cpu = _lscpu(run)
            cpus_by_node = dict(re.findall(_LSCPU_NODE, run))
            nodes = [Node(int(node), checked_cpu_list(cpus)) for node, cpus in cpus_by_node.items()]
            yield Host(cpu=cpu, nodes=nodes)


def parse_lscpu_json(text: str) -> Iterator[Host]:
    """Read `lscpu -J`, by flattening its tree of fields into the lines that `lscpu` prints."""
    for document in json_after(r'\{\s{0,64}"lscpu"', text, "lscpu -J"):
        lines, pending = [], [document["lscpu"]]
        while pending:
            item = pending.pop()
            if isinstance(item, list):
                pending += reversed(item)
            elif isinstance(item, dict):
                lines.append(f"{item.get('field')} {item.get('data') or ''}")
                pending.append(item.get("children"))
        yield from parse_lscpu("\n".join(["", *lines, ""]))


def _lscpu(text: str) -> Cpu:
    cpu = _identify(
        _field(text, "Vendor ID"), _field(text, "Model name"), _field(text, "CPU family")
    )
    cpu.present, cpu.sockets = _count(_field(text, "CPU(s)")), _count(_field(text, "Socket(s)"))
    offline = _field(text, "Off-line CPU(s) list") if "Off-line CPU(s)" in text else ""
    # "Thread(s) per core" is printed later, so it shows that no offline list has been cut off.
    if offline is not None and _field(text, "Thread(s) per core"):
        cpu.offline = checked_cpu_list(offline)
    cpu.boost = {"enabled": True, "disabled": False}.get(_field(text, "Frequency boost") or "")
    # On a terminal lscpu folds the flags over many lines.
    flags = re.search(r"\n *Flags:[ \t]*(fpu\b[^:]{0,20000})", text)
    if _field(text, "Hypervisor vendor") or (flags and "hypervisor" in flags[1].split()):
        cpu.hypervisor = True
    elif flags and "\n" in flags[1]:  # the line is not cut off
        cpu.hypervisor = False
    return cpu


def read_cpuinfo(text: str) -> Cpu | None:
    """Return the CPU in one copy of /proc/cpuinfo, or None if the text is something else."""
    vendor = _field(text, "vendor_id") or _field(text, "CPU implementer")
    # ibv_devinfo has a vendor_id too, which is the number of a network card's maker.
    if not vendor or (_field(text, "vendor_id") and vendor.startswith("0x")):
        return None
    # On Arm the model is "ARMv8 Processor", which lscpu does not repeat.
    model = _field(text, "model name") if _field(text, "vendor_id") else None
    cpu = _identify(vendor, model, _field(text, "cpu family"))
    if (flags := _field(text, "flags")) is not None:
        cpu.hypervisor = "hypervisor" in flags.split()
    cpu.sockets = len(set(re.findall(r"physical id[ \t]*: (\d+)", text))) or None
    return cpu


def parse_cpuinfo(text: str) -> Iterator[Host]:
    """Read each copy of /proc/cpuinfo."""
    for run in split_before(r"processor[ \t]*: 0\n", text):
        if cpu := read_cpuinfo(run):
            yield Host(cpu=cpu)


def parse_numactl(text: str) -> Iterator[Host]:
    """Read the CPUs and the memory of each NUMA node from `numactl -H`."""
    for run in split_before("node 0 cpus:", text):
        sizes = re.findall(r"node (\d{1,4}) size: (\d{1,12}) MB", run)
        size_by_node = {node: int(size) for node, size in sizes}
        cpus_by_node = dict(re.findall(r"node (\d{1,4}) cpus:([ \d]*)", run))
        nodes = [
            Node(int(node), checked_cpu_list(cpus), size_by_node.get(node))
            for node, cpus in cpus_by_node.items()
        ]
        if nodes:
            yield Host(nodes=nodes)
