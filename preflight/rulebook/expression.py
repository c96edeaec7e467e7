"""A compiled expression, and how it is evaluated in three-valued logic.

An expression is a tree of plain records, so those of the shipped rules can be stored as JSON.
A missing fact raises a `Gap` up through the tree. Only `and`, `or`, `any`, `all`, `known`,
`default` and `offered` can stop it.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, List  # noqa: UP035

from msgspec import Struct

from preflight.model.gaps import Absent, Gap, Unknown, all_of, any_of
from preflight.rulebook import runtime
from preflight.rulebook.runtime import Scope

_getter_of = functools.cache(operator.attrgetter)


class Node(Struct, array_like=True, omit_defaults=True):
    """One operation of an expression, such as a comparison, with the nodes that it works on.

    `_EVALUATORS` has a function for each `kind`, whose docstring says what `detail` holds.
    """

    kind: str
    detail: Any = None
    # This is a `List` because Python 3.10 does not resolve the name in `list["Node"]`.
    operands: List["Node"] = []  # noqa: UP006

    def evaluate(self, scope: Scope) -> Any:
        """Return the node's value for the subject that `scope` holds, or raise a gap."""
        return _EVALUATORS[self.kind](self, scope)


class Expression(Struct, omit_defaults=True):
    """An expression whose names and types have been checked.

    Where it is stored, `facts` is kept only for `require` and `let`, and `terms` only for `when`.
    """

    tree: Node
    type: str
    facts: dict[str, Node] = {}  # those that a result shows, by their dotted names
    # The text of each operand if the expression is an `and`, and otherwise its own text.
    terms: list[str] = []


def _constant(node: Node, scope: Scope) -> Any:
    """Return the fixed value that `detail` holds."""
    return node.detail


def _variable(node: Node, scope: Scope) -> Any:
    """Return the host, the subject or a loop's present item. `detail` is its name."""
    return scope.names[node.detail]


def _fact_of_variable(node: Node, scope: Scope) -> Any:
    """Return a variable's fact. `detail` is the variable's name, and a path like `link.width`."""
    name, path = node.detail
    return _getter_of(path)(scope.names[name])


def _let(node: Node, scope: Scope) -> Any:
    """Evaluate the `let` that `detail` names, once for each subject, even if it raises a gap."""
    key = f"let {node.detail}"
    if key not in scope.names:
        try:
            scope.names[key] = scope.lets[node.detail](scope)
        except Gap as gap:
            scope.names[key] = gap
    value = scope.names[key]
    if isinstance(value, Gap):
        raise value
    return value


def _fact(node: Node, scope: Scope) -> Any:
    """Return the operand's fact that `detail` names."""
    return getattr(node.operands[0].evaluate(scope), node.detail)


def _list(node: Node, scope: Scope) -> list[Any]:
    return [operand.evaluate(scope) for operand in node.operands]


def _and(node: Node, scope: Scope) -> bool:
    return all_of(lambda operand: operand.evaluate(scope), node.operands)


def _or(node: Node, scope: Scope) -> bool:
    return any_of(lambda operand: operand.evaluate(scope), node.operands)


def _both_operands(node: Node, scope: Scope) -> tuple[Any, Any]:
    """Evaluate two operands.

    If one is unknown and the other absent, raise `Absent`: reading the first would not help.
    """
    left, right = node.operands
    try:
        first = left.evaluate(scope)
    except Unknown:
        try:
            right.evaluate(scope)
        except Absent:
            raise
        except Gap:
            pass
        raise
    return first, right.evaluate(scope)


def _unary(node: Node, scope: Scope) -> Any:
    """Apply the operator that `detail` names to one operand."""
    return runtime.UNARY[node.detail](node.operands[0].evaluate(scope))


def _arithmetic(node: Node, scope: Scope) -> Any:
    """Apply the operator that `detail` names to two operands."""
    left, right = _both_operands(node, scope)
    return runtime.arithmetic(runtime.OPERATORS[node.detail], left, right, scope)


def _comparison(node: Node, scope: Scope) -> Any:
    """Compare two operands in the way that `detail` names."""
    return runtime.COMPARISONS[node.detail](*_both_operands(node, scope))


def _index(node: Node, scope: Scope) -> Any:
    return runtime.item(*_both_operands(node, scope))


def _conditional(node: Node, scope: Scope) -> Any:
    test, if_true, if_false = node.operands
    chosen = if_true if test.evaluate(scope) else if_false
    return chosen.evaluate(scope)


def _function(node: Node, scope: Scope) -> Any:
    """Call the function that `detail` names, with the operands."""
    return runtime.FUNCTIONS[node.detail].call(*_list(node, scope))


def _method(node: Node, scope: Scope) -> Any:
    """Call the method that `detail` names. The first operand is its owner."""
    owner, *arguments = _list(node, scope)
    return getattr(owner, node.detail)(*arguments)


def _known(node: Node, scope: Scope) -> bool:
    try:
        return node.operands[0].evaluate(scope) is not None
    except Gap:
        return False


def _fallback(node: Node, scope: Scope, caught: type[Gap]) -> Any:
    """Return the first operand's value, or the second's if the first raises this kind of gap."""
    wanted, otherwise = node.operands
    try:
        return wanted.evaluate(scope)
    except caught:
        return otherwise.evaluate(scope)


def _for_item(item: Any, loop: Node, body: Node, scope: Scope) -> Any:
    """Evaluate a part of a loop, with the loop's variable set to the item.

    A loop's `detail` is a pair: the name of its variable, and the steps charged for each item.
    """
    name, _ = loop.detail
    outer_item = scope.names.get(name)  # an outer loop can use the same name
    scope.names[name] = item
    try:
        return body.evaluate(scope)
    finally:
        scope.names[name] = outer_item


def _comprehension(node: Node, scope: Scope) -> list[Any]:
    """Evaluate `[element for name in items if condition]`."""
    items, condition, element = node.operands
    _, steps_per_item = node.detail
    elements = []
    for item in items.evaluate(scope):
        scope.spend(steps_per_item)
        if _for_item(item, node, condition, scope):
            elements.append(_for_item(item, node, element, scope))
    return elements


def _exists(node: Node, scope: Scope) -> bool:
    """Evaluate `any(condition for name in items)`. One item that is known to fit settles it."""
    items, condition = node.operands
    _, steps_per_item = node.detail

    def fits(item: Any) -> Any:
        scope.spend(steps_per_item)
        return _for_item(item, node, condition, scope)

    return any_of(fits, items.evaluate(scope))


_EVALUATORS: dict[str, Callable[[Node, Scope], Any]] = {
    "constant": _constant,
    "variable": _variable,
    "fact of variable": _fact_of_variable,
    "let": _let,
    "fact": _fact,
    "list": _list,
    "and": _and,
    "or": _or,
    "unary": _unary,
    "arithmetic": _arithmetic,
    "comparison": _comparison,
    "index": _index,
    "conditional": _conditional,
    "function": _function,
    "method": _method,
    "known": _known,
    "default": lambda node, scope: _fallback(node, scope, Gap),
    "offered": lambda node, scope: _fallback(node, scope, Absent),
    "comprehension": _comprehension,
    "exists": _exists,
}
