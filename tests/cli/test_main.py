"""Every way of ending."""

import os
import signal
import subprocess
import time

import pytest

from preflight import __version__
from preflight.cli.main import COMMANDS
from tests.support.run import AS_FOUND, PROGRAM, TUNED, preflight, shell, spawn


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    done = spawn(command, "--help")
    assert done.code == 0
    assert f"preflight {command}" in done.out.partition("\nexample")[2]


def test_version():
    assert spawn("--version").out == f"preflight {__version__}\n"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["chek"],
        ["check", "--frmat", "json"],
        ["check", "--watch", "-1"],
        ["check", "/no/such/file"],
        ["check", TUNED, "--sysroot", "/"],
        ["check", TUNED, "--output", "/no/such/folder/report"],
        ["diff", TUNED],
        ["install"],
    ],
)
def test_bad_usage(arguments):
    done = preflight(*arguments)
    assert done.code == 2
    assert done.out == ""
    assert done.err.startswith("preflight: ")


def test_files_on_both_sides_of_an_option():
    assert preflight("diff", TUNED, "--format", "json", AS_FOUND).code == 1


def test_bash_completion(need, file):
    script = file(spawn("completion", "bash").out)
    line = "COMP_WORDS=(preflight apply --po); COMP_CWORD=2; _shtab_preflight; echo $COMPREPLY"
    assert shell(need("bash"), "-c", f". {script}; {line}").out == "--power-limit\n"


def test_output_replaces_whole_or_not_at_all(file, libraries, tmp_path):
    report = file("old", "out/report")
    report.chmod(0o640)
    env = {"FAULT": "full", "FAULT_AT": "1", "FAULT_MARK": str(tmp_path / "mark")}
    env |= {"FAULT_UNDER": str(report.parent), "LD_PRELOAD": str(libraries / "fault.so")}
    done = spawn("check", TUNED, "--output", report, env=env)
    assert done.code == 2
    assert "No space left" in done.err
    assert report.read_text() == "old"
    assert spawn("check", TUNED, "--output", report).out == ""
    assert report.read_text().startswith("PASS")
    assert os.listdir(report.parent) == ["report"]
    assert report.stat().st_mode & 0o777 == 0o640


def test_a_full_disk_and_a_closed_pipe():
    reader, closed = os.pipe()
    os.close(reader)
    for sink, code in (os.open("/dev/full", os.O_WRONLY), 2), (closed, 141):
        done = subprocess.run([PROGRAM, "check", TUNED], stdout=sink, stderr=subprocess.PIPE)
        os.close(sink)
        assert done.returncode == code
        assert len(done.stderr.splitlines()) == 1


def test_ctrl_c(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    process = subprocess.Popen([PROGRAM, "check", tmp_path / "pipe"], stderr=subprocess.PIPE)
    with open(tmp_path / "pipe", "w"):  # opens once the command is reading
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == b"preflight: interrupted\n"
    assert process.returncode == 130


def test_an_internal_error_is_not_a_pass(file):
    broken = file("raise RuntimeError('broken')", "library/msgspec.py")
    done = spawn("check", TUNED, env={"PYTHONPATH": str(broken.parent)})
    assert done.code == 70
    assert "Traceback" not in done.err


def test_a_locale_without_box_drawing():
    assert "|-- 00:01.1" in spawn("topo", TUNED, env={"PYTHONIOENCODING": "ascii"}).out


def test_the_help_is_as_wide_as_the_terminal():
    def lines(columns):
        return spawn("check", "--help", env={"COLUMNS": columns}).out.splitlines()

    assert len(lines("200")) < len(lines("80"))
    assert "  sudo preflight check --profile esc8000a-e13p" in lines("200")
