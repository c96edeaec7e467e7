"""Cut a bug report or a terminal transcript into the outputs that it holds."""

import functools
import re
from collections.abc import Iterator

from msgspec import Struct

from preflight.errors import InputError

MAX_SECTIONS = 20_000

_COMMANDS = "sudo|cat|grep|lspci|lscpu|numactl|nvidia-smi|dmesg|journalctl|sysctl|uname|find|for|ls"
# Patterns start at a newline and not with ^, since a literal lets the search skip ahead.
# A line that starts a section of a transcript: a Markdown fence, or a prompt and its `command`,
# such as "me@gpu01:~$ lspci" or "$ lspci".
_PROMPT = (
    r"\n(?!\t|\[[ \d]) {0,8}(?! )(?:```.*|~~~.*|(?:(?:\(\S{1,40}\) )?"
    r"(?:\[?[\w.-]{1,40}@[\w.-]{1,80}[: ][^\n$#%]{0,200}[$#%](?: |$)|\$ )"
    # Any other prompt is known by the command that follows it. The lookahead with the reference
    # to `ps1` keeps the search from backtracking.
    r"|(?:(?=(?P<ps1>[^\n$#%>]{0,60}))(?P=ps1)[$#%>]|\u279c +\S+)"
    rf" +(?=(?:{_COMMANDS})\b))(?P<command>.*))"
)
# A fence, and any prompt without a user and a host, matches this simpler pattern. Few files do.
_PROMPT_HINT = r"```|~~~|\$ |\u279c|[#%>] +[a-z]"
# A prompt with a user and a host: user@host:~$ or [user@host ~]#, after a virtual environment's.
_NAMED_PROMPT = (
    r"(?:\([\w.-]{1,40}\) )?(?:\[[\w.-]{1,40}@[\w.-]{1,80} [^\n\]]{1,200}\]"
    r"|[\w.-]{1,40}@[\w.-]{1,80}(?::| )[~/][^\s$#%]{0,200} ?(?:\([^\n)]{1,80}\) ?)?)[$#%](?= |$)"
)
_PROMPT_END = r"[$#%](?![^ \n])"
# What starts a section of a bug report: a ruler, "*** /proc/cmdline" (group 1 is the path), or a
# command such as "/usr/bin/lspci -vvv" (group 2).
_REPORT_HEADING = (
    r"\n {0,12}(?=[_*/djP])(?:_{20,}|\*\*\* (?!ls:)(/.*)"
    r"|(/(?:\S{1,200}/)?s?bin/\S.*|dmesg:|journalctl -b .*:|/var/log/\S+|PCI devices config.*))"
)
_HMM = r"/sys/module/nvidia_uvm/parameters/uvm_disable_hmm:[YN]"
_REPORT_START = "Start of NVIDIA bug report log file."
_REPORT_END = "End of NVIDIA bug report log file."
_REPORT_COMMANDS = r"lspci|nvidia-smi|lscpu|numactl|dmidecode|dmesg:|journalctl -b -?0:|PCI devices"


class Damaged(Exception):
    """The error for a section of a known format that cannot be read. The others are still read."""


class Section(Struct, frozen=True):
    """The output of one command, or a copy of one file."""

    title: str  # the command that printed it, where that shows
    text: str
    path: str = ""  # the file that it is a copy of, where that is known
    cut_off: bool = False  # it is known to end too early
    pasted: bool = False  # nothing marks its end, so other text may follow the output
    in_container: bool = False  # its prompt shows a container's id as the host's name


@functools.lru_cache(maxsize=1)
def distinct_lines(text: str) -> str:
    """Return a much shorter text that has the same formats, to search for their marks in.

    It has each distinct line once. Of dmesg's lines it has only the first, and of those that a
    verbose lspci indents it has only the two marks that other formats go by.
    """
    is_verbose_lspci = "\n\tCapabilities: [" in text and "Release Date:" not in text
    indented_marks = []
    # Of a line of dmesg, only its "[ " is captured, so that all those lines become one entry.
    kept = r"\n(\[ |.*)"
    if is_verbose_lspci:
        indented_marks = [mark for mark in ("ACSCtl:", "BAR 1: current size") if mark in text]
        kept = r"\n(?!\t)(\[ |.*)"
    lines = dict.fromkeys(re.findall(kept, f"\n{text}"))
    dmesg_line = None
    if "[ " in lines:
        del lines["[ "]
        dmesg_line = re.search(r"\n(\[ +[+\d].*)", text)
    short = "\n".join([*lines, dmesg_line[1] if dmesg_line else "", *indented_marks, ""])
    return short.replace(" " * 24, " " * 9)  # half of `nvidia-smi -q` is padding


def _cut(
    text: str, pattern: str, start: int, end: int
) -> Iterator[tuple[re.Match[str] | None, int, int]]:
    """Yield each heading with the start and end of its body. The first body has no heading."""
    heading = None
    for count, match in enumerate(re.compile(pattern, re.MULTILINE).finditer(text, start, end)):
        if count >= MAX_SECTIONS:
            raise InputError(f"more than {MAX_SECTIONS} sections, which is the limit")
        yield heading, start, match.start() + 1
        heading, start = match, match.end()
    yield heading, start, end


def is_system_file(path: str) -> bool:
    """Return whether a copy of this file could say something of the host."""
    wanted = (
        path.startswith(("/proc/", "/sys/")) or "/modprobe.d/" in path or path == "/etc/os-release"
    )
    return wanted and len(path) < 256 and not re.search(r"[\s*|]", path)


def is_bug_report(text: str) -> bool:
    """Return whether the text is, or holds, the output of nvidia-bug-report.sh."""
    return "NVIDIA bug report log file" in text  # its first and its last lines both say so


def is_only_a_bug_report(text: str) -> bool:
    """Return whether the text is one bug report as the script wrote it, and nothing else."""
    starts_as_one = text[:200].lstrip("_\n").startswith(_REPORT_START)
    ends_as_one = text[-200:].rstrip().endswith(f"\n{_REPORT_END}")
    return starts_as_one and ends_as_one and text.count(_REPORT_START) == 1


def split(text: str) -> Iterator[Section]:
    """Yield the sections of a file: those of its bug reports, and of what is pasted around them."""
    at = 0
    last = max(text.rfind(_REPORT_START), text.rfind(_REPORT_END)) if is_bug_report(text) else -1
    while at <= last:
        # Without its first line, a report starts where the text does.
        start = max(text.find(_REPORT_START, at), at)
        yield from _split_transcript(text[at:start])
        following = text.find(_REPORT_START, start + 1)
        at = len(text) if following < 0 else following
        end = text.find(_REPORT_END, start, at)
        if end >= 0:
            at = end + len(_REPORT_END)
        yield from _split_bug_report(text, start, at, ended=end >= 0)
    yield from _split_transcript(text[at:])


def _split_bug_report(text: str, first: int, last: int, ended: bool) -> Iterator[Section]:
    """Yield the sections of the report in text[first:last] that describe this boot.

    X logs and older kernel logs are left out, since they hold similar lines from other boots.
    `ended` says that the report has its last line.
    """
    if uname := re.compile(r"\n *(uname: .*)").search(text, first, last):
        yield Section("", uname[1])
    if hmm := re.compile(_HMM).search(text, first, last):
        yield Section("", f"\n{hmm[0]}")  # among all modules' parameters, under no heading
    for heading, start, end in _cut(text, _REPORT_HEADING, first, last):
        if not heading:
            continue
        cut_off = not ended and end == last
        path, command = heading.groups()
        if path:
            path = path.strip().replace("/./", "/")
            if is_system_file(path) and not cut_off:
                yield Section("", re.sub(r"\n {0,12}\*\*\* ls: .*", "", text[start:end]), path)
        elif command and re.search(_REPORT_COMMANDS, command):
            yield Section(command, text[start:end], cut_off=cut_off)


def _prompts_on_own_lines(text: str) -> str:
    """Start a new line at each prompt.

    A prompt is in mid-line after output that ends in no line break, or where a shell drew it twice.
    """
    lines = text.split("\n")
    candidates = {
        number: line for number, line in enumerate(lines) if "@" in line and len(line) < 8192
    }
    prompts = map(re.compile(_NAMED_PROMPT).match, candidates.values())
    users = sorted({prompt[0].partition("@")[0] for prompt in prompts if prompt})[:4]
    for number, line in candidates.items():
        if re.search(r"@[\w.-]{1,80}[: ]", line) and re.search(_PROMPT_END, line):
            # Where it is glued to the output, only the other prompts tell where the name starts.
            for user in users:
                if f"{user}@" in line:
                    line = line.replace(f"{user}@", f"\n{user}@")
                    break
            lines[number] = re.sub(rf"(?<![\w.-])({_NAMED_PROMPT})", r"\n\1", line).lstrip("\n")
    return "\n".join(lines)


def _split_transcript(text: str) -> Iterator[Section]:
    """Yield a section for each prompt or Markdown fence. A text without any is one section."""
    if not text or text.isspace():
        return
    text = text.replace("\u276f", ">")  # as starship and pure end their prompts
    lines = distinct_lines(text)
    # A lone @, as in "CPU @ 3.3GHz", is in no prompt.
    has_named_prompt = "@" in lines.replace(" @ ", "") and re.search(_PROMPT_END, lines)
    if has_named_prompt:
        text = _prompts_on_own_lines(text)
        lines = distinct_lines(text)
    may_have_prompt = has_named_prompt or re.search(_PROMPT_HINT, lines)
    if not may_have_prompt or not re.search(_PROMPT, lines, re.MULTILINE):
        yield Section("", text, pasted=True)
        return
    pending = ""  # a command alone in one fence has its output in the next
    exported = ""  # NCCL's variables, which hold for the benchmarks that follow
    for prompt, start, end in _cut(text, _PROMPT, 0, len(text)):
        command = prompt["command"] if prompt else None
        title = (command or pending).strip()
        if re.match("export .*NCCL_P2P_", title):
            exported = " ".join([exported, *re.findall(r"NCCL_P2P_\w+=\w+", title)])[-200:]
        elif title.startswith("unset NCCL_P2P_"):
            exported = ""
        elif exported and "_perf" in title:
            title = f"{exported} {title}"
        body = text[start:end]
        if body.isspace() or not body:
            pending = title
            continue
        pending = ""
        shown = re.fullmatch(r"(?:sudo )?cat (\S+)", title)
        path = shown[1] if shown and is_system_file(shown[1]) else ""
        in_container = bool(prompt and re.search(r"@[0-9a-f]{12}[: ]", prompt[0]))
        yield Section(title, body, path, pasted=True, in_container=in_container)
