"""Compile a small subset of Python into an `Expression`. Nothing is `eval`ed.

Each part of an expression gets a type, so a misspelt fact is an error at load.
"""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from preflight.errors import suggest
from preflight.model.pci import parse_address
from preflight.model.rule import RuleSpec
from preflight.rulebook import runtime
from preflight.rulebook.catalogue import CLASSES, facts_of
from preflight.rulebook.expression import Expression, Node
from preflight.rulebook.runtime import ExpressionError
from preflight.rulebook.subjects import SUBJECT_KINDS
from preflight.rulebook.type_names import (
    element_type,
    expect_alike,
    expect_container,
    family_of,
    type_of,
    value_type,
)

MAX_LENGTH = 2000
MAX_DEPTH = 24

_CONSTANTS = {"true": True, "false": False, "on": "on", "off": "off"}
# These catch gaps in their arguments, so they cannot be plain functions. Each maps to the number
# of its arguments.
_SPECIAL = {"known": 1, "default": 2, "offered": 2}


class Typed(Struct, frozen=True):
    """A part of an expression, and the type of its value."""

    node: Node
    type: str


class _Loop(Struct, frozen=True):
    """The parts of `element for name in items if condition`."""

    detail: list[str | int]  # the name of its variable, and the steps charged for each item
    items: Node
    condition: Node
    element: Typed


def compile_expression(source: str, names: Mapping[str, Typed] | None = None) -> Expression:
    """Compile an expression. It can use `names`, or only `host` if none are given.

    Raise `ExpressionError` at a mistake.
    """
    syntax = _parse(source)
    compiler = _Compiler(names or {"host": _variable("host", "Host")})
    terms = [syntax]
    if isinstance(syntax, ast.BoolOp) and isinstance(syntax.op, ast.And):
        terms = syntax.values
    # The terms are compiled one by one, so an outermost `and` does not count towards MAX_DEPTH.
    parts = [compiler.compile(term) for term in terms]
    whole = Typed(_node("and", None, *parts), "bool") if len(parts) > 1 else parts[0]
    return Expression(whole.node, whole.type, compiler.facts, [*map(ast.unparse, terms)])


def names_in_rule(spec: RuleSpec, lets: Mapping[str, Expression]) -> dict[str, Typed]:
    """Return what a rule's expressions can name: the host, the subject, `params` and `lets`."""
    each = spec.each or "host"
    names = {"host": _variable("host", "Host")}
    names[each] = _variable("subject", SUBJECT_KINDS[each].type_name)
    for name, value in (spec.params or {}).items():
        names[f"params.{name}"] = _constant(value)
        names.setdefault(name, _constant(value))
    for name, expression in lets.items():
        names[name] = Typed(Node("let", name), expression.type)
    return names


def _constant(given: object) -> Typed:
    """Return an expression with a fixed value."""
    value = _canonical(given)
    return Typed(Node("constant", value), type_of(value))


def _variable(name: str, type_name: str) -> Typed:
    """Return an expression that looks a name up in its scope."""
    return Typed(Node("variable", name), type_name)


def _canonical(value: object) -> object:
    """Spell a PCI address as facts do: 75:00.0 becomes 0000:75:00.0. Leave all else as it is."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, str) and value[-2:-1] == ".":
        return parse_address(value) or value
    return value


def _parse(source: str) -> ast.expr:
    """Return the syntax tree of one expression, which may span lines."""
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"longer than {MAX_LENGTH} characters, which is the limit")
    try:
        return ast.parse(f"({source}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ExpressionError(
            f"`{source.strip()[:80]}` is not an expression: {getattr(error, 'msg', error)}",
            "Write it as in Python: ==, and, or, not.",
        ) from None


class _Compiler:
    """Checks the names and types in Python's syntax tree, and turns it into nodes."""

    def __init__(self, names: Mapping[str, Typed], depth: int = 0) -> None:
        self.names = names
        self.depth = depth
        self.size = 0  # how many nodes it has compiled
        self.facts: dict[str, Node] = {}  # those that it read, by their dotted names

    def compile(self, syntax: ast.expr) -> Typed:
        """Compile a piece of syntax with the method for its kind."""
        method = _METHODS_BY_SYNTAX.get(type(syntax))
        if method is None:
            raise _not_allowed(syntax)
        self.depth += 1
        self.size += 1
        if self.depth > MAX_DEPTH:
            raise ExpressionError(f"nested past the limit of {MAX_DEPTH} levels")
        compiled = method(self, syntax)
        self.depth -= 1
        return compiled

    def _literal(self, syntax: ast.Constant) -> Typed:
        if not isinstance(syntax.value, bool | int | float | str):
            hint = "Test a fact with known(fact)."
            raise ExpressionError(f"{syntax.value!r} is not allowed", hint)
        return _constant(syntax.value)

    def _name(self, syntax: ast.Name) -> Typed:
        if syntax.id in self.names:
            return self.names[syntax.id]
        if syntax.id in _CONSTANTS:
            return _constant(_CONSTANTS[syntax.id])
        raise ExpressionError(f"unknown name {syntax.id}", suggest(syntax.id, self.names))

    def _parameter(self, name: str) -> Typed:
        known = [key.removeprefix("params.") for key in self.names if key.startswith("params.")]
        if name not in known:
            raise ExpressionError(f"unknown parameter {name}", suggest(name, known))
        return self.names[f"params.{name}"]

    def _attribute(self, syntax: ast.Attribute) -> Typed:
        name = syntax.attr
        if isinstance(syntax.value, ast.Name) and syntax.value.id == "params":
            return self._parameter(name)
        owner = self.compile(syntax.value)
        facts = facts_of(owner.type)
        if name not in facts:
            hint = suggest(name, facts) if facts else f"A value of type {owner.type} has no facts."
            raise ExpressionError(f"unknown field {ast.unparse(syntax)}", hint)
        node = _fact_of(owner.node, name)
        type_name = facts[name].type
        if type_name not in CLASSES and not type_name.startswith("dict"):
            dotted = _dotted_name(syntax)
            if dotted and dotted != "host.boot.options":  # too long for a report
                self.facts[dotted] = node
        return Typed(node, type_name)

    def _list(self, syntax: ast.List | ast.Tuple | ast.Set) -> Typed:
        parts = [self.compile(element) for element in syntax.elts]
        for part in parts[1:]:
            expect_alike(parts[0].type, part.type, syntax)
        type_name = _list_type(parts[0].type if parts else "any", syntax)
        if all(part.node.kind == "constant" for part in parts):
            return Typed(Node("constant", [part.node.detail for part in parts]), type_name)
        return Typed(_node("list", None, *parts), type_name)

    def _boolean(self, syntax: ast.BoolOp) -> Typed:
        kind = "and" if isinstance(syntax.op, ast.And) else "or"
        return Typed(_node(kind, None, *map(self.compile, syntax.values)), "bool")

    def _unary(self, syntax: ast.UnaryOp) -> Typed:
        operand = self.compile(syntax.operand)
        name = _operator_name(syntax.op, runtime.UNARY, syntax)
        if name != "Not":
            expect_alike(operand.type, "int", syntax)
        return Typed(_node("unary", name, operand), "bool" if name == "Not" else "int")

    def _binary(self, syntax: ast.BinOp) -> Typed:
        name = _operator_name(syntax.op, runtime.OPERATORS, syntax)
        left, right = self.compile(syntax.left), self.compile(syntax.right)
        expect_alike(left.type, right.type, syntax)
        if name != "Add":
            expect_alike(left.type, "int", syntax)
        return Typed(_node("arithmetic", name, left, right), left.type)

    def _compare(self, syntax: ast.Compare) -> Typed:
        """Compile a comparison. A chain such as `a < b < c` means `a < b and b < c`."""
        operands = [self.compile(operand) for operand in (syntax.left, *syntax.comparators)]
        steps = []
        for op, left, right in zip(syntax.ops, operands, operands[1:], strict=False):
            name = _operator_name(op, runtime.COMPARISONS, syntax)
            compared = element_type(right.type) if name in ("In", "NotIn") else right.type
            expect_alike(left.type, compared, syntax)
            steps.append(_node("comparison", name, left, right))
        return Typed(steps[0] if len(steps) == 1 else Node("and", None, steps), "bool")

    def _conditional(self, syntax: ast.IfExp) -> Typed:
        test = self.compile(syntax.test)
        if_true, if_false = self.compile(syntax.body), self.compile(syntax.orelse)
        expect_alike(if_true.type, if_false.type, syntax)
        return Typed(_node("conditional", None, test, if_true, if_false), if_true.type)

    def _subscript(self, syntax: ast.Subscript) -> Typed:
        container, key = self.compile(syntax.value), self.compile(syntax.slice)
        expect_alike(key.type, "str" if container.type.startswith("dict") else "int", syntax)
        return Typed(_node("index", None, container, key), value_type(container.type))

    def _loop(self, syntax: ast.GeneratorExp | ast.ListComp) -> _Loop:
        clause = syntax.generators[0]
        if len(syntax.generators) > 1 or clause.is_async or not isinstance(clause.target, ast.Name):
            raise ExpressionError("a comprehension takes one `for` with one name", "Nest them.")
        items = self.compile(clause.iter)
        # The prefix keeps the variable from overwriting `host` or `subject` in the scope.
        name = f"for {clause.target.id}"
        item = _variable(name, element_type(items.type))
        body = _Compiler({**self.names, clause.target.id: item}, self.depth)
        condition = body._boolean(ast.BoolOp(ast.And(), clause.ifs))
        element = body.compile(syntax.elt)
        self.size += body.size
        steps_per_item = body.size // 4 + 1
        return _Loop([name, steps_per_item], items.node, condition.node, element)

    def _comprehension(self, syntax: ast.GeneratorExp | ast.ListComp) -> Typed:
        loop = self._loop(syntax)
        node = Node("comprehension", loop.detail, [loop.items, loop.condition, loop.element.node])
        return Typed(node, _list_type(loop.element.type, syntax))

    def _quantifier(self, name: str, argument: ast.expr) -> Typed:
        """Compile a call of `any` or `all`."""
        is_any = name == "any"
        if isinstance(argument, ast.List | ast.Tuple):
            return self._boolean(ast.BoolOp(ast.Or() if is_any else ast.And(), argument.elts))
        if not isinstance(argument, ast.GeneratorExp | ast.ListComp):
            values = self.compile(argument)
            expect_container(values.type)
            return Typed(_node("function", name, values), "bool")

        # One element that passes the filter settles it: a true one for any, a false one for all.
        loop = self._loop(argument)
        deciding = loop.element.node if is_any else _negated(loop.element.node)
        settles = Node("and", None, [*loop.condition.operands, deciding])
        is_settled = Node("exists", loop.detail, [loop.items, settles])
        return Typed(is_settled if is_any else _negated(is_settled), "bool")

    def _call(self, syntax: ast.Call) -> Typed:
        if isinstance(syntax.func, ast.Attribute) and not syntax.keywords:
            return self._method(syntax, syntax.func)
        if not isinstance(syntax.func, ast.Name) or syntax.keywords:
            raise _not_allowed(syntax)
        name = syntax.func.id
        _check_call(name, len(syntax.args))
        if name in ("any", "all"):
            return self._quantifier(name, syntax.args[0])
        arguments = [self.compile(argument) for argument in syntax.args]
        if name == "known":
            return Typed(_node(name, None, *arguments), "bool")
        if name in ("default", "offered"):
            wanted, otherwise = arguments
            expect_alike(wanted.type, otherwise.type, syntax)
            return Typed(_node(name, None, wanted, otherwise), wanted.type)
        return Typed(_node("function", name, *arguments), _result_type(name, arguments))

    def _method(self, syntax: ast.Call, attribute: ast.Attribute) -> Typed:
        name = attribute.attr
        if name not in runtime.METHODS:
            raise _not_allowed(syntax)
        method = runtime.METHODS[name]
        owner = self.compile(attribute.value)
        if family_of(owner.type) != method.owner or len(syntax.args) != method.arguments:
            raise ExpressionError(
                f".{name}() takes a {method.owner} and {method.arguments} arguments"
            )
        arguments = [self.compile(argument) for argument in syntax.args]
        if arguments and family_of(arguments[0].type) != "list":
            expect_alike(arguments[0].type, "str", syntax)
        type_name = value_type(owner.type) if method.result == "item" else method.result
        return Typed(_node("method", name, owner, *arguments), type_name)


# All the syntax that an expression can use.
_METHODS_BY_SYNTAX: dict[type, Callable[[_Compiler, Any], Typed]] = {
    ast.Constant: _Compiler._literal,
    ast.Name: _Compiler._name,
    ast.Attribute: _Compiler._attribute,
    ast.List: _Compiler._list,
    ast.Tuple: _Compiler._list,
    ast.Set: _Compiler._list,
    ast.BoolOp: _Compiler._boolean,
    ast.UnaryOp: _Compiler._unary,
    ast.BinOp: _Compiler._binary,
    ast.Compare: _Compiler._compare,
    ast.IfExp: _Compiler._conditional,
    ast.Subscript: _Compiler._subscript,
    ast.GeneratorExp: _Compiler._comprehension,
    ast.ListComp: _Compiler._comprehension,
    ast.Call: _Compiler._call,
}


def _node(kind: str, detail: str | None, *operands: Typed) -> Node:
    return Node(kind, detail, [operand.node for operand in operands])


def _fact_of(owner: Node, name: str) -> Node:
    """Return the node for `owner.name`. A whole path such as `gpu.link.width` takes one node."""
    if owner.kind == "variable":
        return Node("fact of variable", [owner.detail, name])
    if owner.kind == "fact of variable":
        variable, path = owner.detail
        return Node("fact of variable", [variable, f"{path}.{name}"])
    return Node("fact", name, [owner])


def _negated(node: Node) -> Node:
    return Node("unary", "Not", [node])


def _not_allowed(syntax: ast.AST) -> ExpressionError:
    """Return the error for Python that is outside the subset."""
    is_small = sum(1 for _ in ast.walk(syntax)) < 100  # unparsing a deep tree could overflow
    shown = ast.unparse(syntax)[:80] if is_small else type(syntax).__name__
    return ExpressionError(
        f"`{shown}` is not allowed", "`preflight rules --facts` lists what expressions can use."
    )


def _operator_name(op: ast.AST, allowed: Mapping[str, object], syntax: ast.expr) -> str:
    """Return an operator's name, such as Add or NotIn. Raise unless it is among the allowed."""
    name = type(op).__name__
    if name not in allowed:
        raise _not_allowed(syntax)
    return name


def _list_type(element: str, syntax: ast.expr) -> str:
    """Return the type of a list of such elements. Lists nest two deep at most."""
    if element.count("[") > 1:
        raise _not_allowed(syntax)
    return f"list[{element}]"


def _check_call(name: str, argument_count: int) -> None:
    """Raise unless there is such a function, and it takes this many arguments."""
    if name in runtime.FUNCTIONS:
        fits = 1 <= argument_count <= runtime.FUNCTIONS[name].most_arguments
    elif name in _SPECIAL:
        fits = argument_count == _SPECIAL[name]
    else:
        hint = suggest(name, [*runtime.FUNCTIONS, *_SPECIAL])
        raise ExpressionError(f"the function {name} is not allowed", hint)
    if not fits:
        raise ExpressionError(f"{name}() has the wrong number of arguments")


def _result_type(name: str, arguments: list[Typed]) -> str:
    """Return the type that a plain function gives. Raise if it needs a list and has none."""
    result = runtime.FUNCTIONS[name].result
    first_type = arguments[0].type
    if result == "item":
        return element_type(first_type) if len(arguments) == 1 else first_type
    if result == "list":
        return f"list[{element_type(first_type)}]"
    if name in ("len", "sum"):
        expect_container(first_type)
    return result


def _dotted_name(syntax: ast.expr) -> str | None:
    """Return the text of syntax such as `gpu.link.width`, or None if it is more than names."""
    if isinstance(syntax, ast.Name):
        return syntax.id
    if isinstance(syntax, ast.Attribute) and (owner := _dotted_name(syntax.value)):
        return f"{owner}.{syntax.attr}"
    return None
