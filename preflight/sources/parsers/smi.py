"""The parsers for `nvidia-smi -q`, its XML form, and what it prints when it fails."""

import functools
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING

from preflight.errors import InputError
from preflight.model.host import LOAD_DRIVER, NO_ACCESS, VERSION_MISMATCH, Host, Unread
from preflight.model.nvidia import EVERY_FIELD, Nvml, NvmlGpu, Process
from preflight.model.pci import parse_address
from preflight.sources.parsers import tree
from preflight.sources.parsers.sections import Damaged
from preflight.sources.parsers.smi_fields import Values, fill_gpu, is_whole_value
from preflight.sources.parsers.text import up_to

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_NO_LIBRARY = Unread("nvidia-smi cannot find the driver's library.", "See driver.library.", True)
_MOST_TAGS = 1_000_000
_FAILURES = "Unable to determine the|Failed to initialize NVML|NVIDIA-SMI has failed|No devices"
_FAILURES += "|NVIDIA-SMI couldn't find"
_HANDLE_ERRORS = (
    r"Unknown Error|GPU is lost(\. +Reboot the system to recover this GPU)?|Not Found"
    r"|Insufficient Permissions|Unable to communicate with GPU because it is insufficiently powered"
    r"|Insufficient External Power|GPU requires reset"
)
_ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_PROCESS = r"Process ID *: *(.*?) *\n\s*Type *: *(.*?) *\n\s*Name *:(.*)"
# A line that starts a run or a GPU: "Driver Version : 595.71.05", "GPU 00000000:01:00.0"
_HEADING = re.compile(
    r"\n(?= *[GADK=])"  # this quick test of the first character rules out most lines
    rf" *(?:GPU (?P<address>{_ADDRESS}) *(?=\n)|Attached GPUs *: *(?P<attached>.*)"
    r"|(?:Driver|KMD) Version *: *(?P<version>\S*)(?=\s)|=+NVSMI LOG)"
)


def _processes(rows: list[tuple[str, ...]], whole: bool) -> list[Process] | None:
    """Return the compute processes in rows of PID, type and command, each by its program's name.

    An empty list means that none runs. That is known only if the rows are `whole` and all can be
    read. Otherwise the result is None.
    """
    readable = [row for row in rows if re.fullmatch(r"\d{1,10} [CGMO+]+", f"{row[0]} {row[1]}")]
    found = [
        Process(int(pid), name.strip().partition(" ")[0].rpartition("/")[2])
        for pid, kind, name in readable
        if "C" in kind
    ]
    return found if found or (whole and readable == rows) else None


def _add_gpu(
    reading: Host, address: str, values: Values, processes: list[Process] | None, whole: bool
) -> None:
    """Add a GPU to the reading, and note whether it uses HMM."""
    gpu = NvmlGpu(address, processes=processes)
    reading.nvml.gpus.append(gpu)
    tree.check_gpus(len(reading.nvml.gpus))
    fill_gpu(gpu, values, whole)
    addressing = values.get("addressing mode") or values.get("addressing_mode")
    if addressing in ("HMM", "None"):
        reading.driver.hmm = reading.driver.hmm or addressing == "HMM"


def _finish(reading: Host, version: str | None, attached: str | None) -> Iterator[Host]:
    """Add the driver's version and its count of GPUs, and yield the reading if it has any GPU."""
    if version and re.fullmatch(r"\d+\.[\d.]+", version):
        reading.nvml.driver_version = version
    reading.nvml.enumerated = attached == str(len(reading.nvml.gpus))
    if not reading.nvml.enumerated and re.fullmatch("[0-9]{1,4}", attached or ""):
        reading.nvml.attached = int(attached or 0)
    if reading.nvml.gpus:
        yield reading


@functools.lru_cache(maxsize=2048)  # GPUs repeat each other's lines
def _key_and_value(line: str) -> tuple[str, str | None]:
    """Split a line into its key in lower case and its value, which is None for a heading."""
    key, colon, value = line.partition(":")
    return key.strip().lower(), value.strip() if colon else None


def _without_mig_devices(block: str) -> str:
    """Remove the MIG devices, whose memory and errors have the same headings as the GPU's own."""
    before, heading, rest = block.partition("MIG Device\n")
    if not heading:
        return block
    _, next_key, after = rest.partition("Accounting Mode")
    return before + next_key + after


def parse_query(text: str) -> Iterator[Host]:
    """Yield a reading for each run. A new run starts at a heading, or where a GPU is repeated."""
    reading, version, attached = Host(), None, None
    headings = list(_HEADING.finditer(text))
    for heading, following in zip_longest(headings, headings[1:]):
        address = parse_address(heading["address"] or "")
        is_repeated = any(gpu.address == address for gpu in reading.nvml.gpus)
        if reading.nvml.gpus and (not address or is_repeated):
            yield from _finish(reading, version, attached)
            reading, version, attached = Host(), None, None
        version = version or heading["version"]
        attached = attached or (heading["attached"] or "").strip()
        if address:
            end = following.start() + 1 if following else len(text)
            read_block(reading, address, text[heading.end() : min(end, heading.end() + 200_000)])
    yield from _finish(reading, version, attached)


def read_block(reading: Host, address: str, block: str) -> None:
    """Add the GPU that these lines of `nvidia-smi -q` are about."""
    values = _text_values(block)
    listed = block.count("Process ID")
    rows = re.findall(_PROCESS, block) if listed else []
    has_every_row = bool(rows) and len(rows) == listed
    processes = _processes(rows, whole=has_every_row or values.get("processes") == "None")
    reaches_last_section = "processes" in values or listed > 0
    _add_gpu(reading, address, values, processes, whole=reaches_last_section)


def _text_values(block: str) -> Values:
    """Flatten one GPU's lines. Where a key is repeated, its first value is kept."""
    values: Values = {}
    lines = _without_mig_devices(block).split("\n")
    _, last_value = _key_and_value(lines[-1])  # no line break follows it, so it may be cut off
    if not (last_value and is_whole_value(last_value)):
        lines.pop()
    section = ""
    for key, value in map(_key_and_value, lines):
        if value is None:
            section = key or section
            continue
        path = f"{section}/{key}"
        if path not in values:
            values[path] = value
            values.setdefault(key, value)
    return values


def parse_xml(text: str) -> Iterator[Host]:
    """Yield a reading for each document of `nvidia-smi -q -x`."""
    from xml.etree import ElementTree

    if text.count("<") > _MOST_TAGS:
        raise InputError(f"nvidia-smi's XML has more than {_MOST_TAGS} tags, which is the limit")
    damage = None
    # Starting at the root element leaves out the DOCTYPE, and with it every entity.
    for document in re.split("(?=<nvidia_smi_log)", text)[1:]:
        try:
            log = ElementTree.fromstring(up_to("</nvidia_smi_log>", document))
        except ElementTree.ParseError as error:
            damage = Damaged(f"nvidia-smi's XML is damaged or cut off: {error}")
            continue
        reading, gpus = Host(), log.findall("gpu")
        for gpu in gpus:
            _read_element(reading, gpu)
        attached = log.findtext("attached_gpus", str(len(gpus)))
        yield from _finish(reading, log.findtext("driver_version"), attached)
    if damage:
        raise damage


def _read_element(reading: Host, gpu: "Element") -> None:
    """Add the GPU that this element of the XML is about."""
    values: Values = {}
    sections = [child for child in gpu if child.tag not in ("mig_devices", "supported_clocks")]
    for parent in gpu, *(element for section in sections for element in section.iter()):
        for child in parent:
            if len(child) == 0:  # it holds a value, and no further elements
                values.setdefault(f"{parent.tag}/{child.tag}", (child.text or "").strip())
                values.setdefault(child.tag, (child.text or "").strip())
    rows = [
        tuple(process.findtext(tag, "") for tag in ("pid", "type", "process_name"))
        for process in gpu.findall("processes/*")
    ]
    whole = gpu.find("processes") is not None
    processes = _processes(rows, whole and not values.get("processes"))
    if address := parse_address(gpu.get("id", "")):
        _add_gpu(reading, address, values, processes, whole)


def parse_failure(text: str) -> Iterator[Host]:
    """Read the errors that nvidia-smi prints, each on a line of its own."""
    return _failures(re.findall(rf"\n[ \t]*((?:{_FAILURES}).{{0,300}})", text))


def parse_quoted_failure(text: str) -> Iterator[Host]:
    """Read nvidia-smi's errors inside a sentence, or inside another program's message."""
    lines = (line.strip() for line in text.split("\n"))
    found = (re.search(rf"(?:{_FAILURES})[^\"`]{{0,300}}", line) for line in lines)
    return _failures([match[0] for match in found if match and match.start() > 0])


def _failures(lines: list[str]) -> Iterator[Host]:
    """Yield a reading for each distinct error of nvidia-smi."""
    for line in dict.fromkeys(lines):
        if handle := re.search(rf"handle for (?:GPU|gpu) ?(?:\d+: )?({_ADDRESS}):? *(.*)", line):
            yield _without_handle(parse_address(handle[1]) or "", handle[2])
        elif "Driver/library version mismatch" in line:
            yield Host(nvml=Nvml(mismatch=True), unread={"nvml": VERSION_MISMATCH})
        elif "couldn't find libnvidia-ml" in line or "Shared Library Not Found" in line:
            yield Host(nvml=Nvml(no_library=True), unread={"nvml": _NO_LIBRARY})
        elif "Insufficient Permissions" in line:
            yield Host(unread={"nvml": NO_ACCESS})
        elif "NVIDIA-SMI has failed" in line or "Failed to initialize NVML" in line:
            why = "nvidia-smi failed: the NVIDIA driver is down."
            nvml = Nvml(no_driver="NVIDIA-SMI has failed" in line or "Not Loaded" in line)
            yield Host(nvml=nvml, unread={"nvml": Unread(why, LOAD_DRIVER, failed=True)})
        elif "No devices were found" in line:
            yield Host(nvml=Nvml(enumerated=True))


def _without_handle(address: str, answer: str) -> Host:
    """Return the reading for "Unable to determine the device handle for GPU ...: `answer`"."""
    known = re.match(_HANDLE_ERRORS, answer)
    printed = known[0] if known else "an error"  # whatever else is on the line is not ours to keep
    gpu = NvmlGpu(address, errors={EVERY_FIELD: f"nvidia-smi printed: {printed}"})
    gpu.unpowered = bool(re.search("(?i)insufficient(ly| external) power", answer))
    hidden = "Insufficient Permissions" in answer
    gpu.lost = not (gpu.unpowered or hidden)
    unread = Unread(
        f"nvidia-smi stopped at {address}.",
        "Look for the cause:\n$ sudo journalctl -k -b",
        failed=not hidden,
    )
    return Host(nvml=Nvml(gpus=[gpu]), unread={"nvml": unread})
