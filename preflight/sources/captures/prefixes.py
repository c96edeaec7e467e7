"""Set aside what other programs put before each line, so that no parser has to know of it.

What a prefix says is kept as data: the host, the rank, and whether the line is from a dated log.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from preflight.sources.parsers.sections import distinct_lines, is_only_a_bug_report

_CLOCK = r"\d\d:\d\d:\d\d"
# "2025-03-09T11:27:40.123456Z" or "2025-03-09 11:27:40,123"
_ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:\.\d{{1,9}}|,\d{{3}})?(?:Z|[+-]\d\d:?\d\d)?"
# "Mar  9 11:27:40"
_SYSLOG_TIME = rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK}(?:\.\d{{1,9}})?"
_JOURNAL_TIME = rf"(?:{_SYSLOG_TIME}|{_ISO_TIME})"
_STARTS_WITH_A_DATE = r"\n\[?(?:\d{4}-\d|[A-Z][a-z]{2} [ \d]\d )"
_NAME = r"[A-Za-z0-9][\w.-]{0,80}"


class _Kind(Struct, frozen=True):
    """A kind of prefix. Its pattern can have groups named `host`, `rank`, `source` and `time`."""

    hint: str  # the pattern is tried only on a text that has this
    pattern: str
    # Output also starts lines with "word: ", so such a prefix counts only where it repeats.
    must_repeat: bool = False


_KINDS = (
    # The journal and syslog: "Mar  9 11:27:40 gpu01 python[812]: ". The kernel's lines keep their
    # prefix, because their parser recognises them by it.
    _Kind(
        _STARTS_WITH_A_DATE,
        rf"(?P<time>{_JOURNAL_TIME}) (?P<host>{_NAME}) "
        r"(?:[\w.@/()-]{1,80}\[\d{1,9}\]|(?!kernel:)[a-z][\w.@/-]{0,80}):(?: |$)",
    ),
    # docker logs -t, containerd's log files, and ts: "2025-03-09T11:27:40.123456789Z stdout F ".
    # The timestamps in rows of dmon and CSV have other forms, and do not match.
    _Kind(
        _STARTS_WITH_A_DATE,
        rf"(?P<time>\[?(?:{_JOURNAL_TIME})\]?)(?: std(?:out|err) [FP])?(?! \S+ kernel:)(?: |$)",
    ),
    # Docker Compose: "server-1  | "
    _Kind(r"\n[\w.-]+ +\|", r"(?P<source>[a-z0-9][\w.-]{0,80}) {1,60}\|(?: |$)", must_repeat=True),
    # kubectl logs --prefix: "[pod/server-0/main] "
    _Kind(r"\[pod/", r"\[(?P<source>pod/[\w./-]{1,300})\](?: |$)"),
    # Ray, and an engine's own processes: "(Worker_TP3 pid=812, ip=10.0.0.2) "
    _Kind(
        r"pid=\d",
        r"\((?:[\w.:-]{1,60}?(?:_TP(?P<rank>\d{1,4})\w{0,12})? )?pid=\d{1,9}"
        r"(?:, ip=(?P<host>[\w.:]{1,45}))?\)(?: |$)",
    ),
    # torchrun: "[rank3]: "
    _Kind(r"\[(?:rank|default)\d", r"\[(?:rank|default)(?P<rank>\d{1,6})\]: ?"),
    # mpirun: "[1,3]<stdout>: "
    _Kind("<std", r"\[\d{1,6},(?P<source>(?P<rank>\d{1,6}))\]<std(?:out|err)>: ?"),
    # srun -l: " 3: "
    _Kind(r"\n *\d+:", r" {0,4}(?P<source>(?P<rank>0|[1-9]\d{0,4})):(?: |$)", must_repeat=True),
    # pdsh and clush: "gpu01: "
    _Kind(r"\n[\w.-]+:", r"(?P<host>[a-z0-9][a-z0-9.-]{0,80}):(?: |$)", must_repeat=True),
)
# "Mar  9 11:27:40 gpu01 kernel: "
_KERNEL_HOST = rf"\n{_JOURNAL_TIME} ({_NAME}) kernel: "
# What a machine is called before it is given its own name.
_PLACEHOLDER_NAMES = ("localhost", "ubuntu", "ubuntu-server", "debian", "fedora")
# What the kernel and common tools start several lines with. None of them is a host.
_NOT_HOSTS = r"kernel|kern|iommu|pci|pcie\w*|nvidia[\w-]*|nvrm|uname|error|warning|info|note|debug"
_NOT_HOSTS += r"|srun|slurmstepd|bash|sh|sudo|grep|cat|ls|docker|pcilib|lspci|modprobe|smp|smpboot"
_NOT_HOSTS += r"|rcu|audit|usbcore|efi|mce|acpiphp|clocksource|x86|tsc|integrity|evm|ima|raid6|xor"
# A row of `lspci -x`: "00: de 10 b5 2b ...", with 16 bytes.
_HEX_DUMP_ROW = r"\w{2,3}:( [0-9a-f]{2}){16}"
_LINES_TO_COMPARE = 1000
_MOST_LAYERS = 4  # such as the journal, then Compose, then a time, then a worker


class Line(Struct):
    """A line without its prefixes, and what they said."""

    text: str
    host: str = ""
    source: str = ""  # the container, pod or task that printed it
    rank: int | None = None
    dated: bool = False


class Unprefixed(Struct):
    """A text without its prefixes, and what they said."""

    text: str
    by_host: dict[str, str] = {}  # the lines of each host that a prefix names
    ranks: dict[str, int] = {}  # for a line, the first rank that printed it
    dated: set[str] = set()  # the lines that were seen only behind a time, and may be out of date


def without_markup(text: str) -> str:
    """Undo what a web page and a reply do to a text: HTML entities and Markdown quotes."""
    if "&" in text and re.search(r"&(?:[lg]t|amp|quot|nbsp|#\d+|#x\w+);", text):
        import html

        # XML that has kept its tags needs its entities.
        lines = text.split("\n")
        text = "\n".join(line if "</" in line else html.unescape(line) for line in lines)
        text = text.replace("\xa0", " ")
    if re.search(r"\n {0,3}>", text):
        lines = []
        for is_quoted, group in itertools.groupby(text.split("\n"), _is_quoted):
            run = list(group)
            lines += _unquoted(run) if is_quoted else run
        text = "\n".join(lines)
    return text


def _is_quoted(line: str) -> bool:
    return line[:4].lstrip().startswith(">")


def _unquoted(run: list[str]) -> list[str]:
    """Take the `>` off quoted lines. A lone `> lspci` is a shell's prompt, and is kept."""
    if len(run) == 1 and re.match(r"> (sudo|cat|lspci|nvidia-smi|dmesg)\b", run[0]):
        return run
    return [re.sub(r"^ {0,3}(?:> ?)+", "", line) for line in run]


def set_aside(text: str) -> Unprefixed:
    """Take the prefixes off a text that starts with a line break."""
    if is_only_a_bug_report(text):  # it can have many megabytes, and no line has a prefix
        return Unprefixed(text, kernel_hosts(text))
    sample = distinct_lines(text)
    kinds = [kind for kind in _KINDS if re.search(kind.hint, sample)]
    if not any(_may_have(kind, sample) for kind in kinds):
        return Unprefixed(text, kernel_hosts(text) if " kernel: " in sample else {})
    lines = [Line(line) for line in text.split("\n")]
    _strip_all(lines)
    text = "\n".join(line.text for line in _each_source_together(lines))
    by_host, ranks = defaultdict(list), {}
    names = _host_names({line.host for line in lines})
    for line in lines:
        if name := names[line.host]:
            by_host[name].append(line.text)
        if line.rank is not None and line.text not in ranks:
            ranks[line.text] = line.rank
    hosts = {name: "\n".join(["", *own, ""]) for name, own in by_host.items()}
    for name, logged in kernel_hosts(text).items():
        hosts[name] = hosts.get(name, "") + logged
    dated = {line.text for line in lines if line.dated}
    dated -= {line.text for line in lines if not line.dated}
    return Unprefixed(text, hosts, ranks, dated)


def shared_length(lines: list[str]) -> int:
    """Return the length of the prefix that stands before every line, judging by the first lines.

    Return 0 if a line has no prefix, or if the prefixes differ in length.
    """
    first = [line for line in lines[:_LINES_TO_COMPARE] if line.strip()]
    stripped = [Line(line) for line in first]
    _strip_all(stripped)
    # A line with nothing after its prefix may have lost the prefix's last space.
    pairs = [(line, rest.text) for line, rest in zip(first, stripped, strict=True) if rest.text]
    lengths = {len(line) - len(rest) for line, rest in pairs}
    return lengths.pop() if len(lengths) == 1 else 0


def _strip_all(lines: list[Line]) -> None:
    """Take every layer of prefixes off the lines."""
    for _ in range(_MOST_LAYERS):
        stripped = [_strip(kind, lines) for kind in _KINDS]
        if not any(stripped):
            break


def _may_have(kind: _Kind, sample: str) -> bool:
    """Return whether any line may have this prefix.

    This quick test saves cutting a long text into lines for nothing.
    """
    found = re.finditer(rf"(?m)\n{kind.pattern}", sample)
    if not kind.must_repeat:
        return any(found)
    hex_dump_row = re.compile(f"\n{_HEX_DUMP_ROW}$", re.MULTILINE)
    labels = [match[0].strip() for match in found if not hex_dump_row.match(sample, match.start())]
    if len(set(labels)) < len(labels):
        return True
    # In a very short text, a prefix may have had no chance to repeat.
    return bool(labels) and len(sample.strip().split("\n")) < 4


@functools.cache
def _compiled(kind: _Kind) -> re.Pattern[str]:
    return re.compile(kind.pattern)


def _strip(kind: _Kind, lines: list[Line]) -> bool:
    """Take one prefix of this kind off each line that has it. Return whether any did."""
    matches = [_compiled(kind).match(line.text) for line in lines]
    if kind.must_repeat and any(matches):
        matches = _repeated_only(matches, sum(bool(line.text) for line in lines))
    for line, match in zip(lines, matches, strict=True):
        if match:
            groups = match.groupdict()
            line.text = line.text[match.end() :]
            # The outermost prefix gives the host and the source, and the innermost gives the rank.
            line.host = line.host or groups.get("host") or ""
            line.source = line.source or groups.get("source") or ""
            if groups.get("rank"):
                line.rank = int(groups["rank"])
            if "time" in groups:
                line.dated = True
    return any(matches)


def _repeated_only(
    matches: list[re.Match[str] | None], line_count: int
) -> list[re.Match[str] | None]:
    """Replace with None the matches that are ordinary output, such as "Model: x", and no prefix.

    A run of matching lines is kept if a label repeats in it, or if it is the whole text.
    """
    kept: list[re.Match[str] | None] = []
    for _, group in itertools.groupby(matches, bool):
        run = list(group)
        labels = [match[0].strip(" :|") for match in run if match]
        repeats = len(set(labels)) < len(labels) or len(labels) == line_count
        names_a_tool = any(re.fullmatch(_NOT_HOSTS, label) for label in set(labels))
        is_hex_dump = run[0] and re.fullmatch(_HEX_DUMP_ROW, run[0].string)
        if repeats and not names_a_tool and not is_hex_dump:
            kept += run
        else:
            kept += [None] * len(run)
    return kept


def _each_source_together(lines: list[Line]) -> Iterator[Line]:
    """Yield the lines, regrouped by host or container where several have printed at once."""
    for _, run in itertools.groupby(lines, lambda line: bool(line.host or line.source)):
        by_source = defaultdict(list)
        for line in run:
            by_source[line.host, line.source].append(line)
        yield from itertools.chain(*by_source.values())


def kernel_hosts(text: str) -> dict[str, str]:
    """Return the kernel's lines in a journal, keyed by the host that they name.

    If only one host is named, it gets the whole text.
    """
    names = set(re.findall(_KERNEL_HOST, text)) if " kernel: " in text else set()
    if len(names) <= 1:
        return {_host_name(name): text for name in names if _host_name(name)}
    by_host, known_as = defaultdict(list), _host_names(names)
    for match in re.finditer(f"{_KERNEL_HOST}.*", text):
        by_host[known_as[match[1]]].append(match[0])
    return {name: "".join(own) + "\n" for name, own in by_host.items() if name}


def _host_names(names: set[str]) -> dict[str, str]:
    """Map each name to its host's: `a` and `a.x.com` are one host, and `a.y.com` is another."""
    qualified = defaultdict(set)
    for name in names:
        if "." in name:
            qualified[_host_name(name)].add(name.lower())
    known_as = {}
    for name in names:
        short = _host_name(name)
        known_as[name] = name.lower() if short and len(qualified[short]) > 1 else short
    return known_as


def _host_name(name: str) -> str:
    """Return the name without its domain, or "" for a placeholder such as localhost."""
    short = name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0].lower()
    return "" if short in _PLACEHOLDER_NAMES else short
