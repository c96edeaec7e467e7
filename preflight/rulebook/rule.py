"""A rule, with its expressions and messages compiled."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from preflight.errors import InputError, suggest
from preflight.model.report import Severity
from preflight.model.rule import Advice, RuleSpec
from preflight.rulebook.expression import Expression, Node
from preflight.rulebook.repair import CompiledRepair
from preflight.rulebook.runtime import Evaluate, ExpressionError, Template
from preflight.rulebook.subjects import SUBJECT_KINDS
from preflight.rulebook.template import compile_template

if TYPE_CHECKING:
    from preflight.config.yaml_file import Path, YamlFile
    from preflight.rulebook.cause import CompiledCause

REQUIRED = ("title", "each", "require", "severity")
_COMPILED_PARTS = (
    "lets", "needs", "where", "when", "otherwise", "require", "escalate", "note", "message",
    "remedy", "workaround", "launch", "pending", "causes", "repair",
)  # fmt: skip
_KEYS_WITH_COMMANDS = ("remedy", "workaround", "experiment", "manual")
_MOST_LET_NAMES = 16
_NO_PCIE_TRAFFIC = "The GPUs use NVLink or host memory, and have no PCIe peer traffic"
# Why a rule does not apply, for the terms of `when` that many rules share.
_UNMET = {
    "host.has_gpus": "The host has no NVIDIA GPU",
    "host.guest": "The host is not a virtual machine",
    "not host.guest": "The host is a virtual machine",
    "host.group.multi": "{'Only one GPU' if host.group.size else 'No GPU'} is in the group",
    "host.group.pcie_traffic": _NO_PCIE_TRAFFIC,
    "default(host.group.pcie_traffic, True)": _NO_PCIE_TRAFFIC,
    "len(gpu.pcie_peers) > 0": _NO_PCIE_TRAFFIC,
    "port.carries_peer_traffic": "No PCIe peer traffic of the group crosses port {port.address}",
    "not host.group.nvlink_only": "The group's GPUs exchange their data over NVLink",
    "host.numa.nodes >= 2": "The host has only one NUMA node",
}

Origin = tuple[Callable[[], "YamlFile"], "Path"]  # what opens a rule's file, and its place there


class Rule:
    """A rule. Its parts are prepared when first used, since a check never reaches most of them.

    For a shipped rule, `precompiled` maps the text of an expression to its `Expression` in JSON.
    Any other rule is compiled whole as it is loaded, by `validate`.
    """

    def __init__(
        self,
        spec: RuleSpec,
        origins: dict[str, Origin],
        precompiled: Mapping[str, msgspec.Raw] | None = None,
    ) -> None:
        self.spec = spec
        self.id = spec.id
        self.title = spec.title or ""
        self.each = spec.each or ""
        self.severity: Severity = spec.severity or "fail"
        self.origins = origins  # by key: an override's keys lie in another file
        self._precompiled = precompiled or {}
        self._unmet: dict[str, Template] = {}

    def error(self, path: "Path", message: str, hint: str = "") -> InputError:
        """Return an error that points at the file and the line of one of the rule's keys."""
        file, base = self.origins.get(str(path[0]), self.origins["id"])
        return file().error((*base, *path), f"{self.id}: {message}", hint)

    @contextlib.contextmanager
    def _at(self, *path: str | int) -> Iterator[None]:
        """Report a mistake in an expression at this place in the rule's file."""
        try:
            yield
        except ExpressionError as error:
            raise self.error(path, error.message, error.hint) from None

    def validate(self) -> None:
        """Compile every part, so that a mistake in any of them shows now."""
        if self.each not in SUBJECT_KINDS:
            hint = suggest(self.each, SUBJECT_KINDS)
            raise self.error(("each",), f"each cannot be {self.each}", hint)
        if self.spec.per_group and self.each != "host":
            raise self.error(("per_group",), "per_group is for a whole group", "Give `each: host`.")
        for part in _COMPILED_PARTS:
            getattr(self, part)

    def compile(
        self, source: str, *path: str | int, lets: Mapping[str, Expression] | None = None
    ) -> Expression:
        """Compile the expression that stands at `path` in the rule.

        It can use the host, the subject, `params` and the rule's `let`s. Pass `lets` to allow only
        those. Under `needs` there is no subject yet, so it can use only the host.
        """
        if source in self._precompiled:
            return msgspec.json.decode(self._precompiled[source], type=Expression)
        # A check by the shipped rules alone never gets here, and is spared this import.
        from preflight.rulebook.compiler import compile_expression, names_in_rule

        with self._at(*path):
            if path == ("needs",):
                return compile_expression(source)
            names = names_in_rule(self.spec, self._let_expressions if lets is None else lets)
            return compile_expression(source, names)

    @cached_property
    def _let_expressions(self) -> dict[str, Expression]:
        """Its named expressions. Each can use those before it."""
        lets: dict[str, Expression] = {}
        for name, source in (self.spec.let or {}).items():
            is_a_parameter = name.removeprefix("params.") in (self.spec.params or {})
            if name in ("host", self.each) or is_a_parameter:
                raise self.error(("let", name), f"the name {name} is taken", "Choose another.")
            if len(lets) >= _MOST_LET_NAMES:
                message = f"{name} is past the limit of {_MOST_LET_NAMES} names under let"
                raise self.error(("let", name), message)
            lets[name] = self.compile(source, "let", name, lets=lets)
        return lets

    @cached_property
    def lets(self) -> dict[str, Evaluate]:
        """The function for each `let`. Set `Scope.lets` to this before evaluating any part."""
        return {
            name: expression.tree.evaluate for name, expression in self._let_expressions.items()
        }

    @cached_property
    def observed(self) -> dict[str, Node]:
        """The values that a result shows, by name: each `let`, and the facts that are judged."""
        observed: dict[str, Node] = {}
        for name, expression in self._let_expressions.items():
            observed |= expression.facts
            observed[name] = Node("let", name)
        return observed | self._required.facts

    def condition(self, source: str, *path: str | int) -> Evaluate:
        """Return the function that evaluates the expression at `path` in the rule."""
        return self.compile(source, *path).tree.evaluate

    def template(self, source: str, *path: str | int, strict: bool = False) -> Template:
        """Compile a text that stands at `path` in the rule. See `compile_template`."""
        with self._at(*path):
            is_remedy = path[-1] in _KEYS_WITH_COMMANDS
            return compile_template(
                source, lambda field: self.condition(field, *path), is_remedy, strict
            )

    @cached_property
    def needs(self) -> Evaluate | None:
        """What must be read before any subject is looked at."""
        return self.condition(self.spec.needs, "needs") if self.spec.needs else None

    @cached_property
    def where(self) -> Evaluate | None:
        """Which subjects get a result at all."""
        return self.condition(self.spec.where, "where") if self.spec.where else None

    @cached_property
    def when(self) -> list[tuple[str, Evaluate]]:
        """The terms of its `and` with their texts, so that a skip can say which does not hold."""
        if not self.spec.when:
            return []
        expression = self.compile(self.spec.when, "when")
        # Several terms mean that the tree is an `and`, with one operand for each.
        trees = expression.tree.operands if len(expression.terms) > 1 else [expression.tree]
        return [(text, tree.evaluate) for text, tree in zip(expression.terms, trees, strict=True)]

    @cached_property
    def otherwise(self) -> Template:
        """Why it is skipped."""
        if not self.spec.otherwise:
            return lambda scope: f"This is not a case that {self.id} is for"
        return self.template(self.spec.otherwise, "otherwise")

    def unmet(self, term: str) -> Template:
        """Return the reason for a skip where this term of `when` does not hold."""
        if term not in self._unmet:
            shared = _UNMET.get(term)
            self._unmet[term] = self.template(shared, "when") if shared else self.otherwise
        return self._unmet[term]

    @cached_property
    def _required(self) -> Expression:
        required = self.compile(self.spec.require or "", "require")
        if required.type not in ("bool", "int", "any") and not required.type.startswith("list"):
            message = f"require gives a {required.type}"
            raise self.error(("require",), message, "Compare it with something.")
        return required

    @property
    def require(self) -> Evaluate:
        """What must hold."""
        return self._required.tree.evaluate

    @cached_property
    def escalate(self) -> list[tuple[Evaluate, Severity]]:
        """The conditions for another severity, in order."""
        return [
            (self.condition(case.when, "escalate", index, "when"), case.severity)
            for index, case in enumerate(self.spec.escalate or ())
        ]

    @cached_property
    def note(self) -> tuple[Evaluate, Template] | None:
        """When a pass becomes an `info`, and what that says."""
        if not (note := self.spec.note):
            return None
        when = self.condition(note.when, "note", "when")
        return when, self.template(note.message, "note", "message")

    @cached_property
    def message(self) -> Template:
        """What a finding says."""
        if not self.spec.message:
            return lambda scope: f"Not met: {self.title}"
        return self.template(self.spec.message, "message")

    @cached_property
    def remedy(self) -> Template:
        """What to do about a finding."""
        return self.template(self.spec.remedy or "", "remedy")

    @cached_property
    def workaround(self) -> Template:
        """What to do about a finding where only the host's provider can apply the remedy."""
        return self.template(self.spec.workaround or "", "workaround")

    @cached_property
    def pending(self) -> Evaluate | None:
        """Whether the repair is configured, and only waits for a reboot."""
        return self.condition(self.spec.pending, "pending") if self.spec.pending else None

    @cached_property
    def repair(self) -> CompiledRepair | None:
        """What makes a finding go away for good."""
        if not self.spec.repair:
            return None
        repair = CompiledRepair(self.spec.repair, self.template, self.condition)
        if mistake := repair.mistake():
            raise self.error(("repair",), mistake)
        return repair

    @cached_property
    def causes(self) -> list["CompiledCause"]:
        """How its findings can cause symptoms."""
        from preflight.rulebook.cause import compile_cause  # a check has no use for it

        specs = enumerate(self.spec.causes or ())
        return [compile_cause(spec, index, self) for index, spec in specs]

    @cached_property
    def launch(self) -> list[tuple[Evaluate, Advice]]:
        """Its advice for `env`, each with its condition."""
        if self.spec.launch and self.each != "host":
            raise self.error(("launch",), "launch is for a whole group", "Give `each: host`.")
        return [
            (self.condition(advice.when, "launch", index, "when"), advice)
            for index, advice in enumerate(self.spec.launch or ())
        ]
