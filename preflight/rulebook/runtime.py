"""What compiled expressions run on: their variables, their budget, and their operators."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from preflight.facts.samples import median
from preflight.model.gaps import Absent, Unknown
from preflight.model.words import show

Evaluate = Callable[["Scope"], Any]  # a compiled expression
Template = Callable[["Scope"], str]  # a compiled message

MAX_STEPS = 2_000_000  # for one check, over all its rules
_VERSION = r"\d+(\.\d+)*([-+~_].*)?"  # 595.71.05, or 6.8.0-45-generic
_LARGEST = 2**128


class ExpressionError(Exception):
    """A mistake in an expression. Whoever catches it adds the file and the line."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class Scope:
    """The present subject's variables, the present rule's `let`s, and the steps taken so far."""

    def __init__(self, **names: Any) -> None:
        self.names = names
        self.lets: dict[str, Evaluate] = {}
        self.steps = 0

    def spend(self, steps: int = 1) -> None:
        """Count work against the limit."""
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise ExpressionError(
                f"the check takes more than {MAX_STEPS} steps, which is the limit"
            )


class Function(Struct, frozen=True):
    """A function that expressions can call."""

    call: Callable[..., Any]
    result: str  # a type; "item" for that of the values it is given, or "list" for a list of those
    most_arguments: int = 1


class Method(Struct, frozen=True):
    """A method of Python's that expressions can call."""

    owner: str  # the type that has it
    arguments: int
    result: str  # a type, or "item" for that of the owner's values


def _shift(value: int, bits: int) -> int:
    if not 0 <= bits <= 64:
        raise ExpressionError("a shift must be by 0 to 64 bits")
    return value << bits


def arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any, scope: Scope) -> Any:
    """Apply an operator, within the limits on time and size."""
    if isinstance(a, str | list):
        if function is not operator.add:
            raise TypeError("text and lists can only be added")
        scope.spend(len(a) + len(b))
    elif isinstance(b, str | list):
        raise TypeError("text and lists can only be added to their like")
    try:
        value = function(a, b)
    except ZeroDivisionError:
        raise Unknown("The rule divides by a figure that is zero.") from None
    if isinstance(value, int) and abs(value) > _LARGEST:
        raise ExpressionError("a number grows past 2**128, which is the limit")
    return value


def item(container: Any, key: Any) -> Any:
    """Index a list or a mapping. What is not there is absent."""
    try:
        return container[key]
    except LookupError:
        raise Absent(f"There is no entry {key}.") from None


def sort_keys(values: Sequence[Any]) -> Sequence[Any]:
    """Return a sort key for each value. Versions go by their numbers: 1000.1 follows 595.71.05."""
    if not all(isinstance(value, str) and re.fullmatch(_VERSION, value) for value in values):
        return values
    numbers = [[int(part) for part in re.findall(r"\d{1,18}", value)] for value in values]
    longest = max(map(len, numbers))
    return [parts + [0] * (longest - len(parts)) for parts in numbers]


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Wrap a comparison so that it orders versions by their numbers."""
    return lambda a, b: compare(*sort_keys((a, b))) if isinstance(a, str) else compare(a, b)


def extreme(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """Wrap min, max or median so that it takes a list or several values, and orders versions."""

    def pick(*arguments: Any) -> Any:
        values = arguments[0] if len(arguments) == 1 else arguments
        if not values:
            raise Absent("There is nothing to compare with.")
        keys = sort_keys(values)
        return values[keys.index(function(keys))]

    return pick


def number(value: Any) -> int:
    """Return the integer for a figure, or for text such as 0x2c."""
    try:
        return int(value, 0) if isinstance(value, str) else int(value)
    except ValueError:
        raise Unknown(f"{value!r} is not a number.") from None


# Operators go by the names of their classes in Python's `ast` module.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "LShift": _shift,
    "RShift": operator.rshift,
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "Not": operator.not_,
    "USub": operator.neg,
    "Invert": operator.invert,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": _ordered(operator.lt),
    "LtE": _ordered(operator.le),
    "Gt": _ordered(operator.gt),
    "GtE": _ordered(operator.ge),
    "In": lambda a, b: a in b,
    "NotIn": lambda a, b: a not in b,
}
FUNCTIONS = {
    "any": Function(any, "bool"),
    "all": Function(all, "bool"),
    "len": Function(len, "int"),
    "abs": Function(abs, "float"),
    "int": Function(number, "int"),
    "text": Function(show, "str"),
    "round": Function(round, "int"),
    "sum": Function(sum, "float"),
    "min": Function(extreme(min), "item", most_arguments=8),
    "max": Function(extreme(max), "item", most_arguments=8),
    "median": Function(extreme(median), "item", most_arguments=8),
    "distinct": Function(lambda values: list(dict.fromkeys(values)), "list"),
}
METHODS = {
    "startswith": Method("str", arguments=1, result="bool"),
    "endswith": Method("str", arguments=1, result="bool"),
    "isdigit": Method("str", arguments=0, result="bool"),
    "lower": Method("str", arguments=0, result="str"),
    "get": Method("dict", arguments=2, result="item"),
}
