"""No prefix changes a finding, and no text before or after an output removes one."""

import html
import random

import pytest

from tests.pastes.inputs import INPUTS
from tests.support.run import check

PREFIXES = (
    *("> ", "> > ", "vllm-1  | ", "[pod/llm-5d9f/server] ", "(RayWorkerWrapper pid=812) "),
    *("[rank3]:", "[1,0]<stdout>:", " 0: ", "gpu-07: ", "Mar 09 11:27:02 gpu-07 run.sh[812]: "),
    *("2026-03-09T11:27:40.518204377Z ", "[2026-03-09 11:27:40] "),
    "> llm-1  | 2026-03-09T11:27:40.518204377Z ",
)
NEIGHBOURS = (
    "Here is what I see. Any idea?\n",
    "$ cat /proc/sys/kernel/numa_balancing\n0\n",
    "# cat /etc/os-release\nID=ubuntu\n",
    "$ sudo update-grub\ndone\n",
    "$ nvidia-smi topo -p2p n\n",
    "At boot it only said:\n[    1.000000] smp: Brought up 2 nodes, 8 CPUs\n",
)


def findings(path):
    done = check(path)
    assert done.code in (0, 1, 3), done.err
    results = done.json["results"]
    return {(r["rule"], r["subject"]) for r in results if r["status"] in ("fail", "warn")}


def behind(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def wrapped(text, width):
    lines = text.splitlines()
    parts = (line[at : at + width] for line in lines for at in range(0, len(line) or 1, width))
    return "\n".join(parts) + "\n"


@pytest.mark.parametrize("count", [2, pytest.param(len(PREFIXES), marks=pytest.mark.slow)])
@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_no_prefix_changes_a_finding(path, count, file):
    text, expected = path.read_text(), findings(path)
    for prefix in random.Random(path.stem).sample(PREFIXES, count):
        assert findings(file(behind(prefix, text))) == expected, prefix


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_no_terminal_or_web_page_changes_a_finding(path, file):
    text, expected = path.read_text(), findings(path)
    assert findings(file(html.escape(text))) == expected
    assert findings(file(text.replace("\n", " " * 40 + "\n"))) == expected
    assert findings(file(wrapped(text, 80))) == expected


@pytest.mark.parametrize("count", [1, pytest.param(len(NEIGHBOURS), marks=pytest.mark.slow)])
@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_no_neighbour_removes_a_finding(path, count, file):
    text, expected = path.read_text(), findings(path)
    for other in random.Random(path.stem).sample(NEIGHBOURS, count):
        assert findings(file(other + text + other)) >= expected, other


def test_rows_of_one_length_are_not_taken_for_wrapped_lines(file):
    rows = [f"00000000:03:00.0, {load} %, 0x{reason:016x}" for load, reason in [(0, 1), (99, 32)]]
    lines = ["pci.bus_id, utilization.gpu [%], clocks_event_reasons.active"]
    lines += [rows[0]] * 6 + [rows[1], rows[1].replace("03:", "04:")] * 2
    done = check(file("\n".join(lines) + "\n"))
    assert done.subjects("gpu.thermal", "warn") == [
        "0000:03:00.0",
        "0000:04:00.0",
    ]


@pytest.mark.parametrize("name", ["smi-table-spin-wait", "smi-query-csv", "smi-table-err"])
def test_a_wrapped_copy_is_read_beside_long_paragraphs(name, file):
    (path,) = [path for path in INPUTS if path.stem == name]
    prose = "".join(
        f"On day {day} it was slow again{', and then slower' * 9}.\n" for day in range(9)
    )
    post = f"{prose}\n{wrapped(path.read_text(), 80)}\n{prose}"
    assert findings(path)
    assert findings(file(post)) == findings(path)


def test_a_prefix_is_not_joined_into_a_wrapped_line(file):
    (path,) = [path for path in INPUTS if path.stem == "smi-table-err"]
    text = behind("2026-03-09T11:27:40.518204377Z ", wrapped(path.read_text(), 80))
    assert findings(file(text)) == findings(path)


def test_an_exception_is_not_joined_to_a_line_that_happens_to_fill_the_width(file):
    full = "gpu01:812:812 [0] NCCL INFO Using network Socket".ljust(80, ".")
    done = check(file(f"{full}\nRuntimeError: the licence has expired\n"))
    assert "the licence has expired" in done.json["not_understood"]["first_error"]


@pytest.mark.parametrize(
    "text",
    [
        "$ cat /sys/devices/system/node/online\n0 or so\n",
        "$ cat /sys/devices/system/cpu/present\n7-0\n$ cat /sys/devices/system/cpu/online\n0\n",
        "Architecture: x86_64\nCPU(s): 8\nOff-line CPU(s) list: none\nThread(s) per core: 1\n",
    ],
)
def test_a_damaged_list_of_cpus_does_not_hide_the_rest(text, file):
    (path,) = [path for path in INPUTS if path.stem == "smi-table-err"]
    assert findings(file(f"{path.read_text()}\n{text}")) >= findings(path)
