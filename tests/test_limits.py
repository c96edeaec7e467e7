"""Each stated limit is exact: what is at it is taken, and one more is refused."""

import re
import sys
import time

import pytest

from preflight.model.host import Host
from preflight.model.pci import ROOT_BUS, Device
from tests.pastes.inputs import INPUTS
from tests.support.reference import save
from tests.support.run import AS_FOUND, TUNED, check, shell

RULE = "{id: a%d, title: A, each: host, severity: info, require: '%s'}"
CMDLINE = "BOOT_IMAGE=/vmlinuz ro\n"


def bridges(count, folder):
    addresses = [f"0000:{bus:02x}:00.0" for bus in range(count + 1)]
    parents = zip(addresses, [ROOT_BUS, *addresses], strict=False)
    devices = [Device(at, 0x1000, 0xC030, "bridge", parent=parent) for at, parent in parents]
    devices[-1].vendor, devices[-1].kind = 0x10DE, "display"
    return [save(Host(enumerated=True, devices=devices), folder / "host.json")]


def text(make, *before):
    def arguments(count, folder):
        (folder / "input").write_text(make(count))
        return [*before, folder / "input"]

    return arguments


def files(count, folder):
    for number in range(count):
        (folder / str(number)).write_text("" if number else CMDLINE)
    return [folder]


def listing(line):
    return text(lambda n: "".join(f"{i >> 8:04x}:{i & 255:02x}:00.0 {line}\n" for i in range(n)))


def rule(require):
    return text(lambda n: f"rules: [{RULE % (0, require(n))}]", TUNED, "--rules")


LIMITS = {
    "bridges on a path": (32, bridges),
    "GPUs": (128, listing("3D controller: NVIDIA Corporation Device 2bb5")),
    "GPUs in nvidia-smi": (
        128,
        text(lambda n: "".join(f"GPU 0000:{i:02x}:00.0\nProduct Name : A\n" for i in range(n))),
    ),
    "functions": (32768, listing("Host bridge: A")),
    "files": (2000, files),
    "lines": (3_000_000, text(lambda n: CMDLINE + "\n" * (n - 2) + " ")),
    "sections": (20_000, text(lambda n: "$ cat /proc/cmdline\n" * n + CMDLINE)),
    "bytes of YAML": (1 << 20, text(lambda n: "#" * n, TUNED, "--config")),
    "globs": (1000, text(lambda n: f"only: [{'bar.small, ' * n}]", TUNED, "--config")),
    "rules": (
        1000,
        text(
            lambda n: f"rules: [{', '.join(RULE % (i, 'True') for i in range(n))}]",
            TUNED,
            "--rules",
        ),
    ),
    "characters of an expression": (2000, rule(lambda n: "True".ljust(n))),
    "levels of an expression": (24, rule(lambda n: "not " * (n - 1) + "True")),
}


@pytest.mark.parametrize(("limit", "make"), LIMITS.values(), ids=LIMITS)
def test_limit(limit, make, tmp_path):
    codes = [check(*make(count, tmp_path), "--only", "bar.*").code for count in (limit, limit + 1)]
    assert codes[0] in (0, 1, 3)
    assert codes[1] == 2


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
@pytest.mark.parametrize("joiner", ["\n", " "])
def test_a_paste_that_repeats_takes_no_longer_than_its_size_explains(path, joiner, file):
    text = path.read_text().replace("\n", joiner)
    many = file(text * (300_000 // len(text)))
    start = time.process_time()
    assert check(many, "--only", "bar.*").code in (0, 1, 2, 3)
    assert time.process_time() - start < 5


def test_a_parser_is_not_imported_until_its_format_is_seen(file):
    code = "import sys; from preflight import api; api.check(sys.argv[1]); print(*sys.modules)"
    loaded = shell(sys.executable, "-c", code, file(CMDLINE)).out
    assert "parsers.boot" in loaded
    assert not re.search(r"parsers\.(smi|nccl|p2p|nvband|acs)|engine\.(log|pasted)", loaded)


def test_a_check_by_the_shipped_rules_loads_no_parser_or_compiler_of_rules():
    code = "import sys, preflight.cli.main as cli; cli.main(sys.argv[1:]); print(*sys.modules)"
    loaded = shell(sys.executable, "-c", code, "check", AS_FOUND).out.splitlines()[-1].split()
    assert "preflight.rulebook.expression" in loaded
    assert "preflight.rulebook.compiler" not in loaded
    assert "yaml" not in loaded
