"""The parser for the kernel log, from dmesg, journalctl or syslog.

Only its last boot is judged. Of earlier boots, only the Xids are noted.
"""

import re
from collections import Counter
from collections.abc import Iterator

from preflight.model.host import Host
from preflight.model.masking import mask_cmdline
from preflight.model.merge import merge
from preflight.model.pci import parse_address
from preflight.model.system import KernelLog
from preflight.sources.parsers.board import described
from preflight.sources.parsers.boot import family_of_kernel
from preflight.sources.parsers.driver import read_banner
from preflight.sources.parsers.kernel_faults import (
    FALLEN_OFF_XID,
    address_in,
    has_damaged_xid,
    lines_with,
    read_faults,
)
from preflight.sources.parsers.sections import distinct_lines
from preflight.sources.parsers.text import PCI_ADDRESS

# How a line of the log starts: "[   12.345678]", "[Sun Mar  9 11:27:40 2025]",
# "Mar  9 11:27:40 gpu01 kernel: ", "NVRM: ", a boot's first two lines without their times, or
# "2025-03-09T11:27:40,123456+00:00 ".
_LOG_LINE = (
    r"\n {0,8}(?=\S)"
    r"(?:(?:<\d+>|kern +:\w+ *: )?\[ *(?:\+?\d+\.\d{6}|[^\]\n]{6,20} \d\d:\d\d:\d\d \d{4})\]"
    r"|[\w][\w :.+-]{10,40} \S{1,80} kernel: |NVRM: |Linux version \d.*\n *Command line:"
    r"|\d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-][\d:]{4,5} )"
)
# Words that only the kernel logs, for lines whose prefix is another program's.
_KERNEL_WORDS = (
    *(f"NVRM: {word}" for word in ("Xid", "GPU", "RmInit", "API mis", "BAR", "The NVIDIA", "load")),
    *(f"AER: {word}" for word in ("Multiple", "Corr", "Uncorr", "device recov", "Device recov")),
    *(
        "SXid (PCI",
        "IO_PAGE_FAULT",
        "[DMA Read",
        "[DMA Write",
        "PCIe Bus Error",
        "DPC: containment",
    ),
    *("iommu: Default domain type", "Adding to iommu group", "aer_status: ", "section_type: PCIe"),
)
# A line of dmesg after the boot's first second, or a line of the journal.
_TIMED_LINE = r"\[ *[1-9]\d*\.\d{6}\] .+|.{0,12}\d\d:\d\d:\d\d.{0,90} kernel: .+"
_DRIVER_TIME = re.compile(r"\[ {0,8}(\d{1,9}\.\d{1,9})\] (?:kernel: )?NVRM: ")
_MOST_COPIES = 8  # of one boot in one text
_EXCERPT_LINES = 100  # a text of up to this many lines is taken for an excerpt
_COMMAND_LINE = "ommand line: "  # the kernel logs "Command line: " and "Kernel command line: "
_DOMAINS = {"Translated": "DMA", "Passthrough": "identity"}


def parse_log(text: str) -> Iterator[Host]:
    """Read a captured kernel log, which may have been cut off."""
    if not _is_kernel_log(distinct_lines(text)):
        return
    earlier, last_boot = _split_at_last_boot(text)
    reading = parse_messages(last_boot)
    log = reading.log
    assert log
    log.before_driver = "NVRM: " not in last_boot
    # In an excerpt, the driver's banner does not prove that everything after it is there.
    if not log.from_boot and last_boot.count("\n") <= _EXCERPT_LINES:
        log.from_driver = False
    log.earlier_xids = _xids_in(earlier)
    is_whole = log.from_boot and not log.before_driver
    log.no_boot_since = bool(log.earlier_xids) and not is_whole
    yield reading


def _is_kernel_log(lines: str) -> bool:
    if any(word in lines for word in _KERNEL_WORDS) or ("DMI: " in lines and ", BIOS " in lines):
        return True
    return bool(re.search(_LOG_LINE, lines))


def extend_log(reading: Host, text: str, near_start: bool) -> tuple[Host, bool]:
    """Add the next piece of a long log to the reading of the pieces before it.

    Return the new reading, and whether a boot starts in this piece. Pass that as `near_start` with
    the next piece: the messages of a boot's start are searched for only there, to save time.
    """
    earlier, latest = _split_at_last_boot(text)
    boot_starts = bool(earlier.strip()) or "Linux version " in latest
    more = parse_messages(latest) if boot_starts or near_start else _parse_running_messages(latest)
    old, new = reading.log, more.log
    assert old and new
    new.before_driver = "NVRM: " not in latest
    if boot_starts:  # everything so far was of an earlier boot
        for xids in old.earlier_xids, _xids_with_fallen_gpus(old), _xids_in(earlier):
            for address, codes in xids.items():
                new.earlier_xids[address] = sorted({*new.earlier_xids.get(address, ()), *codes})
        new.no_boot_since = bool(new.earlier_xids) and not new.from_boot
        return more, True
    # `merge` is for two readings of the same thing, so what adds up or changes is handled here.
    faults = Counter(old.iommu_faults) + Counter(new.iommu_faults)
    xid_order = {}
    for address in old.xids | new.xids:
        codes = list(dict.fromkeys(_xids_in_order(old, address) + _xids_in_order(new, address)))
        if len(codes) > 1:
            xid_order[address] = codes
    new.iommu_groups = old.iommu_groups | new.iommu_groups
    old.iommu_groups = {}
    if more.driver.version:  # it was loaded again
        reading.driver = more.driver
    merged = merge([reading, more])
    assert merged.log
    merged.log.iommu_faults = dict(faults)
    merged.log.xid_order = xid_order
    if has_damaged_xid(latest):
        merged.log.from_boot = merged.log.from_driver = False
    return merged, False


def _xids_in_order(log: KernelLog, address: str) -> list[int]:
    return log.xid_order.get(address) or log.xids.get(address, [])


def parse_earlier_log(text: str) -> Iterator[Host]:
    """Read the Xids of a boot that has ended. The rest says nothing of the host as it is now."""
    if xids := _xids_in(text):
        log = KernelLog(earlier_xids=xids, no_boot_since=True, faults_read=True, before_driver=True)
        yield Host(log=log)


def _xids_in(text: str) -> dict[str, list[int]]:
    log = KernelLog()
    read_faults(text, log)
    return _xids_with_fallen_gpus(log)


def _xids_with_fallen_gpus(log: KernelLog) -> dict[str, list[int]]:
    """Return each GPU's Xids. One that fell off the bus before it started counts as Xid 79."""
    fallen = {
        address: [FALLEN_OFF_XID]
        for address, failures in log.start_failures.items()
        if "off_bus" in failures
    }
    return fallen | log.xids


def is_newest_first(text: str) -> bool:
    """Return whether the log is in reverse, as `journalctl -r` prints it.

    A boot's second line, the command line, then comes right before its first, the version.
    """
    at = text.rfind("Linux version ")
    before, after = text[max(at - 4096, 0) : at], text[at : at + 4096]
    return at >= 0 and _COMMAND_LINE in before and _COMMAND_LINE not in after


def first_timed_line(text: str) -> str | None:
    """Return the last boot's first line with a time, which no other boot has to the microsecond."""
    at = text.rfind("Linux version ")
    line = re.compile(_TIMED_LINE).search(text, at) if at >= 0 else None
    return line[0] if line else None


def _split_at_last_boot(text: str) -> tuple[str, str]:
    """Return the lines before the last boot, and the lines of that boot, oldest first."""
    if is_newest_first(text):
        before, _, after = text.rpartition("Linux version ")
        if after.count("\n") < 3 < before.count("\n"):  # the text ends with a boot's first line
            text = "\n".join(reversed(text.split("\n")))
    # One boot can be pasted twice, whole or through grep. Its lines then repeat to the microsecond.
    start = _start_of_last_boot(text)
    for _ in range(_MOST_COPIES):
        line = re.compile(_TIMED_LINE).search(text, start) if _has_times(text[:start]) else None
        if not line or text.find(line[0], 0, start) < 0:
            break
        start = _start_of_last_boot(text[:start])
    return text[:start], text[start:]


def _has_times(text: str) -> bool:
    return "] " in text or " kernel: " in text


def _start_of_last_boot(text: str) -> int:
    """Return the offset of the last boot's first line, or 0 if the text has only one boot."""
    start = max(0, text.rfind("\n-- Boot "), text.rfind("\n-- Reboot"))
    banner = _last_banner(text)
    if banner > start and _continues_a_log(text, banner):
        start = banner
    # In a log that was searched for NVRM, a boot shows as the driver loading at an earlier time.
    loaded = text.rfind("NVRM: loading", start)
    if loaded > 0 and _continues_a_log(text, loaded):
        times = _DRIVER_TIME.findall(text, max(start, loaded - 4096), loaded + len("NVRM: "))
        if len(times) > 1 and float(times[-1]) < float(times[-2]) - 1:
            start = loaded
    return text.rfind("\n", 0, start + 1) + 1


def _last_banner(text: str) -> int:
    """Return the offset at which the kernel last logged its version, or -1.

    /proc/version has the same words, but no log's prefix before them, and no command line after.
    """
    at = text.rfind("Linux version ")
    while at >= 0:
        prefix = text[max(at - 120, 0) : at].rpartition("\n")[2]
        if re.search(r"(\]|kernel:|:\d\d) $", prefix) or _COMMAND_LINE in text[at : at + 1000]:
            break
        at = text.rfind("Linux version ", 0, at)
    return at


def _continues_a_log(text: str, at: int) -> bool:
    """Return whether the line at this offset follows other log lines, or words about a reboot.

    After other words it is an excerpt, which can be from the start of the same boot.
    """
    start = text.rfind("\n", 0, at)
    above = text[max(start - 2000, 0) : max(start, 0)].rstrip().rpartition("\n")[2]
    is_prose = above[:1].isalpha() and not re.search(r"kernel: |kern *:|NVRM: |[\w)]: \S", above)
    return not is_prose or bool(re.search(r"(?i)reboot|restart|power.?cycl|next boot", above))


def _parse_running_messages(text: str) -> Host:
    """Read the messages that can come at any time: the driver's banner, and the faults."""
    log = KernelLog()
    host = Host(log=log)
    at = text.rfind("NVRM: loading NVIDIA")
    if at >= 0:
        host.driver = read_banner(text[at : at + 200])
    read_faults(text, log)
    return host


def parse_messages(text: str) -> Host:
    """Read all the messages of one boot."""
    host = _parse_running_messages(text)
    log = host.log
    assert log
    damaged = has_damaged_xid(text)
    if version := re.search(r"Linux version (\d[\w.+~-]{0,80})", text):
        host.kernel = version[1]
        log.from_boot = _last_banner(text) >= 0 and not damaged
        log.built_for = family_of_kernel(text[version.start() :][:400].partition("\n")[0])
    if cmdline := re.search(f"{_COMMAND_LINE}(.*)", text):
        log.cmdline = mask_cmdline(cmdline[1].strip())
    log.from_driver = bool(host.driver.version) and not damaged
    if "Hypervisor detected: " in text or "kernel on bare hardware" in text:
        log.guest = "Hypervisor detected: " in text
    if slots := re.search(r"Memory slots populated: (\d{1,4})/(\d{1,4})", text):
        log.memory_slots = int(slots[1]), int(slots[2])
    # "pci 0000:01:00.0: [10de:2bb5] type 00 class 0x030200"
    found = "\n".join(lines_with(text, ": [10de:"))
    functions = re.findall(
        rf"pci ({PCI_ADDRESS}): \[10de:[0-9a-f]{{4}}\] type 00 class 0x03", found
    )
    log.nvidia_functions = sorted(filter(None, map(parse_address, set(functions))))
    # "DMI: Supermicro AS-4125GS/H13DSG, BIOS 1.6 03/09/2025"
    if dmi := re.search(r"DMI: (.{1,200}), BIOS (.{1,80}) (\d\d/\d\d/\d{2,4})", text):
        machine, board = dmi[1].rsplit("/", 1) if "/" in dmi[1] else (dmi[1], "")
        host.board = described(machine=machine, name=board, bios=dmi[2], bios_date=dmi[3])
    _read_iommu(text, log)
    _read_aer_owner(text, log)
    return host


def _read_iommu(text: str, log: KernelLog) -> None:
    """Record whether an IOMMU started, its default domain, and each function's group."""
    if domain := re.search(r"Default domain type: (\w+)", text):
        log.default_domain = _DOMAINS.get(domain[1])
    marks = ("AMD-Vi: Found IOMMU", "AMD-Vi: Extended features", "Technology for Directed I/O")
    log.iommu_started = any(mark in text for mark in (*marks, "DMAR: IOMMU enabled", "arm-smmu"))
    for line in lines_with(text, "Adding to iommu group") + lines_with(text, "iommu: Adding dev"):
        group = re.search(r"group (\d{1,9})", line)
        if group and (address := address_in(line)):
            log.iommu_groups[address] = int(group[1])


def _read_aer_owner(text: str, log: KernelLog) -> None:
    """Record whether the kernel handles PCIe errors itself, or the firmware has kept them."""
    if "AER: enabled with IRQ" in text or re.search(r"_OSC: OS now controls \[[\w ]*AER", text):
        log.aer_native = True
    elif re.search(r"_OSC(?:: (?:OS now|platform|not requesting)| failed)", text):
        log.aer_native = False
