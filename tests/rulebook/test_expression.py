import itertools

import pytest

from preflight.facts.host import HostFacts
from preflight.model.gaps import Absent, Unknown
from preflight.model.repair import RepairSpec
from preflight.model.rule import RuleSpec
from preflight.rulebook.catalogue import CLASSES, facts_of
from preflight.rulebook.compiler import compile_expression
from preflight.rulebook.evaluate import evaluate
from preflight.rulebook.rule import Rule
from preflight.rulebook.runtime import ExpressionError, Scope
from tests.support.reference import reference

UNKNOWN, ABSENT = "host.rdma", "host.engine.one_shot"


def value(source):
    host = reference()
    host.rdma = host.numa_balancing = None
    compiled = compile_expression(source).tree
    try:
        return compiled.evaluate(Scope(host=HostFacts(host)))
    except (Unknown, Absent) as gap:
        return type(gap)


@pytest.mark.parametrize(("a", "b"), list(itertools.product([0, 1, 2], repeat=2)))
def test_kleene_logic(a, b):
    """With false < unknown < true, `and` is the minimum and `or` the maximum."""
    sources, values = ["False", UNKNOWN, "True"], [False, Unknown, True]
    x, y = sources[a], sources[b]
    each = f"({x} if gpu.index == 0 else {y}) for gpu in host.gpus"
    assert value(f"{x} and {y}") is value(f"all({each})") is values[min(a, b)]
    assert value(f"{x} or {y}") is value(f"any({each})") is values[max(a, b)]
    assert value(f"not {x}") is values[2 - a]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("host.numa.balancing != 1", Unknown),
        ("host.numa.balancing not in [1]", Unknown),
        ("host.numa.balancing & 0 == 0", Unknown),
        (f"{ABSENT} or {UNKNOWN}", Unknown),
        (f"{ABSENT} and True", Absent),
        ("host.numa.balancing == host.declared.gpus", Absent),
        (f"len([gpu for gpu in host.gpus if {UNKNOWN}]) == 0", Unknown),
        (f"all(True for gpu in host.gpus if {UNKNOWN})", True),
        (f"all(False for gpu in host.gpus if {UNKNOWN})", Unknown),
        (f"known({UNKNOWN})", False),
        ("known(host.guest)", True),
        ("default(host.numa.balancing, 7)", 7),
        ("1 < len(host.gpus) <= 8", True),
        ("host.gpus[0].address in ['03:00.0']", True),
        ("host.gpus[0].iommu_domain == off", False),
        ("0x1d & ~0x2c", 0x11),
        ("1 / 0", Unknown),
        ("host.boot.values['nothing']", Absent),
        ("sum(sum(1 for gpu in host.gpus) + gpu.index for gpu in host.gpus)", 92),
    ],
)
def test_values(source, expected):
    assert value(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "__import__('os')",
        "host.__class__",
        "host.raw",
        "host.log()",
        "(lambda: 1)()",
        "2 ** 8",
        "'a' * 8",
        "[1] * 8",
        "'%s' % 'a'",
        "f'{host}'",
        "(x := 1)",
        "host.guest is None",
        "host.cpu.vendor == 1",
        "len(host.guest)",
        "host.gpus[0].adress",
        "1 << 1000",
        "not " * 100 + "True",
        "(" * 300 + "1" + ")" * 300,
        "sum(" * 7 + "1" + " for g in host.gpus)" * 7,
    ],
)
def test_refused(source):
    with pytest.raises(ExpressionError):
        value(source)


def test_every_fact_is_documented_and_has_a_known_type():
    for name in CLASSES:
        for fact in facts_of(name).values():
            assert fact.doc.endswith(".")
            parts = fact.type.replace("[", " ").replace("]", "").replace(",", "").split()
            assert set(parts) <= {"int", "float", "bool", "str", "list", "dict", *CLASSES}


@pytest.mark.parametrize("word", ["a={host.rdma}", "a=1,{host.rdma}"])
def test_a_repair_that_needs_a_missing_fact_has_no_settings(word):
    rule = Rule(RuleSpec("site.x", each="host", repair=RepairSpec(kernel=[word])), {})
    host = reference()
    host.rdma = True
    assert rule.repair.settings(Scope(subject=HostFacts(host)))
    host.rdma = None
    assert rule.repair.settings(Scope(subject=HostFacts(host))) is None


def test_a_let_keeps_its_meaning_inside_a_loop_that_uses_the_same_names():
    lets = {"own": "gpu.index", "total": "sum(gpu.index for gpu in host.gpus)"}
    require = "sum(own + total + gpu.index for gpu in host.gpus) == 8 * gpu.index + 9 * 28"
    rule = Rule(RuleSpec("site.x", each="gpu", let=lets, require=require), {})
    results = evaluate(rule, HostFacts(reference()))
    assert [result.status for result in results] == ["pass"] * 8


def test_needs_can_name_the_host_in_a_rule_on_the_host():
    rule = Rule(RuleSpec("site.x", each="host", needs="host.gpus", require="True"), {})
    assert [result.status for result in evaluate(rule, HostFacts(reference()))] == ["pass"]
