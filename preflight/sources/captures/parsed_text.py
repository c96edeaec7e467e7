"""Parse one text: set its prefixes aside, run the parsers, and keep the lines that none claims."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from preflight.errors import InputError
from preflight.model.host import Host
from preflight.model.merge import Conflict
from preflight.model.system import KernelLog
from preflight.sources.captures import formats, prefixes, wrapping
from preflight.sources.captures.formats import Format
from preflight.sources.captures.merge import Disagreement
from preflight.sources.captures.shown_files import grepped_files, split_shown_file
from preflight.sources.captures.unclaimed import unclaimed_lines
from preflight.sources.parsers import sections
from preflight.sources.parsers.sections import Section

MAX_READINGS = 100_000

_LONGEST_TO_SPLIT = 1 << 20  # a list of words takes many times the memory of their text
_FIRST_WORDS = {
    mark: mark.split()[0] for kind in (*formats.FORMATS, formats.EARLIER_LOG) for mark in kind.marks
}
# "docker run --gpus all ubuntu nvidia-smi", "kubectl exec ..."
_IN_A_CONTAINER = r"\b(docker|podman|kubectl)( compose)? (run|exec)"
# A grep that keeps every Xid, because it searches for the bare word with no filter after it:
# `grep -i xid`, `grep -E "NVRM|AER"`
_SEARCH_FOR_XIDS = r"""(?i)grep( -\S+)* +(["'][^"']*\|)?["']?(xid|nvrm):?(["']|\\?\||( -\S+)* *$)"""
# "dmesg | tail", "dmesg -l err", "journalctl -k --since today"
_PART_OF_A_LOG = r"\| *(head|tail|awk|sed)\b| -[lpnSU]\b| --(level|prio|since|until|lines)"


class ParsedText(Struct):
    """What was found in one text."""

    readings: list[Host] = []  # one for each output of a command
    # Errors of nvidia-smi that a sentence quotes or a dated log holds. They may be out of date.
    quoted_errors: list[Host] = []
    copies: list[tuple[str, str]] = []  # of system files, each with its path
    formats: list[str] = []
    ignored: list[str] = []
    unclaimed: list[str] = []  # the lines that no parser understood
    ranks: dict[str, int] = {}  # for a line, the rank that printed it
    dated: set[str] = set()  # the lines that stood behind a time
    host_names: set[str] = set()  # those that prefixes name, and whose hardware the text describes
    names: set[str] = set()  # of hosts and users, which must not be shown


def read_text(text: str) -> ParsedText:
    """Parse a file or a paste.

    If a terminal may have wrapped its lines, it is also parsed with them joined again, and the
    result with more values is returned.
    """
    as_given, unwrapped_by_width = _forms_of(text)
    best = _read_one_form(as_given)
    for width, unwrapped in unwrapped_by_width.items():
        try:
            rejoined = _read_one_form(unwrapped)
        except InputError:
            continue
        gain = _values_in(rejoined) - _values_in(best)
        # A line that was cut in two leaves a part that nothing understands.
        fewer_left = len(rejoined.unclaimed) < len(best.unclaimed)
        if gain > 0 or (gain == 0 and fewer_left and wrapping.is_usual(width)):
            best = rejoined
    return best


def _forms_of(text: str) -> tuple[str, dict[int, str]]:
    """Return the text as it is, and with its lines joined for each width that it may be wrapped at.

    Each is without markup and trailing spaces.
    """
    lines = prefixes.without_markup("\n" + text).split("\n")  # patterns start at a line break
    unwrapped_by_width = {
        width: _without_trailing_spaces(joined)
        for width, joined in wrapping.unwrapped_forms(lines).items()
    }
    return _without_trailing_spaces(lines), unwrapped_by_width


def _without_trailing_spaces(lines: list[str]) -> str:
    """Return the lines as one text. The last keeps its spaces, which show that it is whole."""
    return "\n".join([*map(str.rstrip, lines[:-1]), lines[-1]])


def _values_in(parsed: ParsedText) -> int:
    """Count the single values that were found, to compare two ways of parsing one text."""

    def count(value: Any) -> int:
        if isinstance(value, dict):
            return sum(map(count, value.values()))
        if isinstance(value, list | tuple):
            return sum(map(count, value))
        return 1

    return count(msgspec.to_builtins([parsed.readings, parsed.quoted_errors, parsed.copies]))


def _read_one_form(text: str) -> ParsedText:
    """Parse one of the texts that `_forms_of` returns."""
    plain = prefixes.set_aside(text)
    is_report = sections.is_bug_report(plain.text)
    parsed = ParsedText(ranks=plain.ranks, dated=plain.dated)
    parsed.formats = ["nvidia-bug-report"] if is_report else []
    parsed.names = {*plain.by_host, *_names_in(plain.text)}
    if not is_report:  # a bug report is of one host, whatever its old logs have called it
        parsed.host_names = _described_hosts(plain.by_host)
    read_sections(sections.split(plain.text), parsed)
    if not _describes_hardware(parsed):
        parsed.host_names = set()
    return parsed


def _names_in(text: str) -> set[str]:
    """Return the names of the users and hosts in prompts and in NCCL's lines."""
    if sections.is_only_a_bug_report(text):
        return set()  # it has no prompts and no lines of NCCL's, and is slow to search
    lines = sections.distinct_lines(text)
    names = set()
    if "@" in lines.replace(" @ ", ""):
        # "(venv) me@gpu01:~$" or "[me@gpu01 ~]$"
        for pair in re.findall(r"\n(?:\(\S+\) )?\[?([\w.-]{1,40})@([\w.-]{1,80})[: ]", lines):
            names.update(pair)
    if " NCCL " in lines:
        # "gpu01:812:812 [0] NCCL INFO"
        names.update(re.findall(r"\n([\w.-]{1,80}):\d+:\d+ \[", lines))
    return names


def _described_hosts(by_host: dict[str, str]) -> set[str]:
    """Return the host whose hardware the lines describe, and refuse more than one.

    A server's log may come from several hosts, since one server can span them.
    """
    if len(by_host) == 1:
        return set(by_host)
    described = set()
    for name, text in by_host.items():
        if _describes_hardware(read_sections(sections.split(text), ParsedText())):
            described.add(name)
        if len(described) > 1:
            raise several_hosts_error()
    return described


def several_hosts_error() -> Disagreement:
    """Return the error for lines of more than one host. It leaves their names out."""
    return Disagreement("the prefixes of the lines name more than one host")


def _describes_hardware(parsed: ParsedText) -> bool:
    """Return whether the text says more than what servers run and how fast they decode."""
    readings = [*parsed.readings, *parsed.quoted_errors]
    return bool(parsed.copies) or any(
        not (reading.servers or reading.rates) for reading in readings
    )


def read_sections(parts: Iterable[Section], parsed: ParsedText) -> ParsedText:
    """Add all that these sections hold to `parsed`, and return it."""
    for part in parts:
        copies = []
        if part.path and part.pasted:
            content, rest = split_shown_file(part.path, part.text)
            if content.strip():
                copies.append((part.path, content))
            part = Section("", rest, pasted=True)
        elif part.path:
            parsed.copies.append((part.path, part.text))
            continue
        copies += grepped_files(part.text)
        parsed.copies += copies
        found = [kind for kind in _candidates(part) if _parse(kind, part, parsed)]
        if not found and not copies:
            _note_ignored(part, parsed)
        if part.pasted:
            parsed.unclaimed += unclaimed_lines(part.text, found)
    return parsed


def _candidates(part: Section) -> list[Format]:
    """Return the formats whose marks are in the text.

    A command can rule one out: `journalctl -b -1` prints a kernel log, but not this boot's.
    """
    command = part.title.partition(" #")[0]
    marks = _marks_in(sections.distinct_lines(part.text))
    kinds = [*formats.FORMATS]
    if command and re.search(formats.EARLIER_BOOT, command):
        kinds.append(formats.EARLIER_LOG)
    candidates = []
    for kind in kinds:
        if not marks.isdisjoint(kind.marks) or _needs_command(kind, part):
            is_ruled_out = command and kind.not_after and re.search(kind.not_after, command)
            if not is_ruled_out:
                candidates.append(kind)
    return candidates


def _marks_in(lines: str) -> set[str]:
    """Return the formats' marks that the lines hold.

    Few are there, and the distinct words, which are far shorter, rule out most of the others.
    """
    words = " ".join(set(lines.split())) if len(lines) <= _LONGEST_TO_SPLIT else lines
    return {mark for mark, word in _FIRST_WORDS.items() if word in words and mark in lines}


def _needs_command(kind: Format, part: Section) -> bool:
    """Return whether the parser needs the section's command to understand its output."""
    return bool(part.title and kind.needs_command and re.search(kind.needs_command, part.title))


def _parse(kind: Format, part: Section, parsed: ParsedText) -> bool:
    """Run one parser, and return whether it found its output."""
    readings = parsed.quoted_errors if _is_quoted_error(kind, part, parsed) else parsed.readings
    text = f"\n{part.title}{part.text}" if _needs_command(kind, part) else part.text
    found = False
    try:
        for reading in kind.parse(text):
            if kind is not formats.EARLIER_LOG:
                _mark_incomplete(part, reading)
            readings.append(reading)
            check_reading_count(readings)
            found = True
    except Conflict as conflict:  # between the samples of one output
        raise Disagreement(conflict) from None
    except sections.Damaged as damage:
        parsed.ignored.append(str(damage))
    if found and kind.name not in parsed.formats:
        parsed.formats.append(kind.name)
    return found


def _is_quoted_error(kind: Format, part: Section, parsed: ParsedText) -> bool:
    """Return whether this is an error of nvidia-smi that only a sentence or a dated log has."""
    if kind is formats.SMI_FAILURE and parsed.dated:
        lines = (line for line in part.text.split("\n") if any(mark in line for mark in kind.marks))
        return all(line in parsed.dated for line in lines)
    return kind is formats.QUOTED_SMI_FAILURE


def check_reading_count(readings: list[Host]) -> None:
    """Raise if there are more readings than the limit."""
    if len(readings) > MAX_READINGS:
        raise InputError(f"more than {MAX_READINGS} outputs of commands, which is the limit")


def _mark_incomplete(part: Section, reading: Host) -> None:
    """Record that a filtered or shortened output does not show what the host lacks."""
    command = part.title
    if not command:
        return
    starts_container = bool(re.search(_IN_A_CONTAINER, command))
    is_piped = bool(re.search(r"\| *([ef]?grep|rg|head|tail|awk|sed)\b", command))
    if is_piped or part.cut_off or re.search(r"lspci.* -\w*[sd]", command):
        reading.enumerated = False
    if starts_container or re.search(r"nvidia-smi.* (-i|--id)\b", command):
        reading.nvml.enumerated = False  # it saw only some of the GPUs
    if starts_container:
        reading.nvml.indices = {}  # a container numbers its own GPUs from 0
    if starts_container or part.in_container:
        _note_container_result(part, reading)
    if reading.log:
        _mark_filtered_log(part, reading.log, is_piped)


def _note_container_result(part: Section, reading: Host) -> None:
    """Record whether nvidia-smi works in a container. A failure there is not the host's."""
    cause = reading.unread.get("nvml")
    if cause and cause.failed and not reading.nvml.mismatch:
        reading.nvml.fails_in_container = True
        reading.nvml.no_driver = False  # the host may have it
        reading.unread = {}
    elif reading.nvml.gpus and "nvidia-smi" in part.title and not part.in_container:
        reading.nvml.fails_in_container = False


def _mark_filtered_log(part: Section, log: KernelLog, is_piped: bool) -> None:
    """Record that a filtered or shortened kernel log is incomplete, and if it has every Xid."""
    command = part.title
    is_shortened = part.cut_off or re.search(_PART_OF_A_LOG, command)
    if not (is_shortened or is_piped or re.search(r"\bgrep\b", command)):
        return
    log.from_boot = log.from_driver = False
    # `grep -v` and `grep -m` drop lines that match.
    is_one_search = command.count("grep") == 1 and not re.search(r"grep.* -(\w*v|m)", command)
    if is_one_search and not is_shortened and re.search(_SEARCH_FOR_XIDS, command):
        log.from_driver = True
        log.before_driver = False


def _note_ignored(part: Section, parsed: ParsedText) -> None:
    """Note that the output of a command was ignored.

    Only the program is named, because its folder and its arguments can name a user or a host.
    """
    if part.title and "nvidia-bug-report" not in parsed.formats and len(parsed.ignored) < 20:
        program = part.title.removeprefix("sudo ").split()[0].rpartition("/")[2]
        named = program if re.fullmatch(r"[\w.+-]{1,40}", program) else "a command"
        parsed.ignored.append(f"the output of {named}")
