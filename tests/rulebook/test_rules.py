"""Every shipped rule, tripped and passed, starting from the tuned reference host."""

import re
import shutil
import sys

import pytest

from preflight.facts.host import HostFacts
from preflight.model.pci import AerCounts
from preflight.rulebook.evaluate import evaluate
from preflight.rulebook.load import load_rules
from preflight.rulebook.rule import Rule
from tests.rulebook.cases import CASES
from tests.rulebook.steps import (
    PORT,
    pci,
    prepared,
)
from tests.support.reference import (
    GPUS,
    reference,
    remove,
)
from tests.support.run import PROJECT, TUNED, check, shell

RULES = load_rules()
ONLY_IF_STATED = {
    "engine.pcie_ipc",
    "env.nccl_p2p_level",
    "env.nccl_topo_file",
    "topo.staged_uplink",
}


@pytest.mark.parametrize(
    ("rule", "case"),
    [
        pytest.param(rule, case, id=f"{rule}-{number}-{case[0]}")
        for rule, cases in CASES.items()
        for number, case in enumerate(cases)
    ],
)
def test_case(rule, case):
    status, subject, *steps = case
    results = evaluate(RULES[rule], HostFacts(*prepared(steps)))
    assert [result.status for result in results if result.subject == subject] == [status]
    assert len({result.subject for result in results}) == len(results)
    for result in results:
        assert result.message
        assert not re.search(r"\{|^(It|Its|They)\b|not a case that", result.message)
        if result.status in ("info", "warn", "fail") and result.subject != "host":
            assert all(end in result.message for end in result.subject.split("->"))


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_rule_is_complete_and_is_tripped_passed_and_left_unread(rule):
    rule.validate()
    statuses = {case[0] for case in CASES[rule.id]}
    assert statuses & {"pass", "skip"}
    # A rule on what a server has stated has nothing to say of a server that has not stated it.
    assert "unknown" in statuses or rule.id in ONLY_IF_STATED
    assert statuses & {"info", "warn", "fail"}
    assert rule.spec.why
    assert rule.spec.otherwise or all(
        rule.unmet(term) is not rule.otherwise for term, _ in rule.when
    )
    assert rule.spec.repair or rule.spec.remedy
    assert rule.spec.sources
    assert all(source.startswith("https://") for source in rule.spec.sources)


@pytest.mark.parametrize("stored", RULES.values(), ids=RULES)
def test_stored_expressions_give_the_results_of_newly_compiled_ones(stored):
    compiled = Rule(stored.spec, stored.origins)
    for _, _, *steps in CASES[stored.id]:
        host = HostFacts(*prepared(steps))
        assert evaluate(stored, host) == evaluate(compiled, host)


def test_a_mistake_in_an_edited_shipped_file_is_named(tmp_path):
    for folder in "preflight", "rules":
        shutil.copytree(PROJECT / folder, tmp_path / folder)
    edited = tmp_path / "rules/driver.yaml"
    edited.write_text(edited.read_text().replace("not host.driver.hmm", "not host.driver.hnm"))
    done = shell(sys.executable, "-m", "preflight", "check", TUNED, cwd=tmp_path)
    assert done.code == 2
    assert re.search(r"driver\.yaml:\d+.*unknown field host\.driver\.hnm", done.err)


def test_a_shipped_file_that_was_edited_outranks_its_parsed_form(tmp_path):
    for folder in "preflight", "rules":
        shutil.copytree(PROJECT / folder, tmp_path / folder)
    edited = tmp_path / "rules/driver.yaml"
    edited.write_text(edited.read_text().replace("title: Each GPU has a driver", "title: Edited"))
    assert "Edited that can" in shell(sys.executable, "-m", "preflight", "rules", cwd=tmp_path).out


@pytest.mark.parametrize("iommu", ["pt", "off"])
def test_the_tuned_host_passes_with_every_rule_on(iommu, saved):
    done = check(saved(reference(iommu=iommu)), "--profile", "esc8000a-e13p")
    assert done.code == 0
    assert done.rules("fail", "warn", "unknown") == {"topo.write_collapse_risk"}
    assert done.statuses("link.errors") == {"skip"}


def test_a_host_without_gpus_has_one_finding(saved):
    host = reference(tuned=False)
    remove(host, *GPUS)
    done = check(saved(host), "--profile", "esc8000a-e13p")
    assert done.code == 1
    assert done.rules("fail", "warn", "info", "unknown") == {"gpu.count"}
    assert done.results("gpu.count")[0]["message"] == "No NVIDIA GPU was found"


@pytest.mark.parametrize("rule", ["driver.p2p_status", "topo.nvml_mismatch"])
def test_a_missing_matrix_is_said_once(rule):
    host = reference()
    assert len(evaluate(RULES[rule], HostFacts(host))) == 8 * 7
    host.nvml.p2p = host.nvml.topology = None
    results = evaluate(RULES[rule], HostFacts(host))
    assert [(result.subject, result.status) for result in results] == [("host", "unknown")]


def test_link_errors_names_only_the_totals_that_are_known():
    steps = [pci(PORT, aer=AerCounts(0, 0, 1))]  # firmware owns AER, so a zero proves nothing
    results = evaluate(RULES["link.errors"], HostFacts(*prepared(steps)))
    (message,) = [result.message for result in results if result.status == "fail"]
    assert message.endswith("AER has counted 1 fatal error")
