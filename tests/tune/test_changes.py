"""How the changes of trials are read, compared, masked and checked, without starting a server."""

import pytest

from preflight.model.tuning import Change
from preflight.trials.answers import fault_in
from preflight.trials.changes import changed_argv, conflict, contains, users_trial
from preflight.trials.effect import Seen, why_not_applied

SOUND = " seven, eight, nine, ten, eleven, twelve, thirteen, fourteen, fifteen,"


@pytest.mark.parametrize(
    "text",
    [
        '--header "Authorization: Bearer abc123secret"',
        "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer abc123secret",
        "--extra 'Bearer abc123secret'",
        "--api-key -abc123secret",
        "--api-key=abc123secret",
    ],
)
def test_a_trials_name_holds_no_secret(text):
    assert "abc123secret" not in users_trial(text).name


@pytest.mark.parametrize(
    ("argv", "changed"),
    [
        (["bash", "start.sh", "-c", "4096"], ["bash", "start.sh", "-c", "4096", "--x"]),
        (["bash", "-c", "vllm serve m"], ["bash", "-c", "vllm serve m --x"]),
        (["bash", "-eo", "pipefail", "-c", "vllm"], ["bash", "-eo", "pipefail", "-c", "vllm --x"]),
        (["llama-server", "-c", "4096"], ["llama-server", "-c", "4096", "--x"]),
    ],
)
def test_a_flag_goes_where_the_server_gets_it(argv, changed):
    assert changed_argv(argv, Change(args=["--x"])) == changed


def test_arguments_are_compared_flag_by_flag():
    assert conflict(Change(args=["-tp", "4"]), Change(args=["-tp", "8"]))
    assert not conflict(Change(args=["--a", "1", "--b"]), Change(args=["--a=1"]))
    assert contains(Change(args=["--a", "8", "--b", "16"]), Change(args=["--b=16"]))
    assert not contains(Change(args=["--a", "8", "--b", "16"]), Change(args=["--a", "16"]))


@pytest.mark.parametrize(("value", "is_applied"), [("4", True), ("SYS", True), ("PHB", False)])
def test_nccl_logs_a_level_by_its_name(value, is_applied):
    env = {"NCCL_P2P_LEVEL": value}
    seen = Seen(None, "NCCL INFO NCCL_P2P_LEVEL set by environment to SYS\n", [], env)
    assert (why_not_applied(Change(env), seen) == "") is is_applied


@pytest.mark.parametrize("ending", ["!" * 16, " the" * 12, "\ufffd" * 16])
def test_an_answer_that_starts_well_and_then_collapses_is_broken(ending):
    assert "broken" in fault_in([" seven, eight, nine, ten," + ending], [[SOUND]])


def test_an_answer_that_only_goes_another_way_is_sound():
    assert fault_in([" seven, eight, nine, ten. Now count down: ten, nine,"], [[SOUND]]) == ""
