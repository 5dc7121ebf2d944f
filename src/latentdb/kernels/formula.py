"""An elementwise NumPy function, traced and differentiated so that any device can compile it."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from latentdb.errors import Error

Expression = Any
"""A float, the name of an input ("x" or "m"), or a tuple: a primitive's name, then its operands."""

PRIMITIVES = {
    *("add", "subtract", "multiply", "divide", "exp", "expm1", "log", "log1p", "sqrt"),
    *("less", "less_equal", "equal", "where"),
}


def _apply(name: str, *operands: Expression) -> Expression:
    """Build a term, folding what is known, so that x = 0 drops the work that x multiplies."""
    if all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):
            return float(getattr(np, name)(*operands))
    match (name, *operands):
        case ("multiply", 0.0, _) | ("multiply", _, 0.0) | ("divide", 0.0, _):
            return 0.0
        case ("add", 0.0, a) | ("multiply", 1.0, a):
            return a
        case ("add" | "subtract", a, 0.0) | ("multiply" | "divide", a, 1.0):
            return a
        case ("subtract", ("subtract", a, b), c) if a == c:
            return _apply("subtract", 0.0, b)
        case ("subtract", a, b) if a == b:
            return 0.0
        case ("where", float(test), yes, no):
            return yes if test else no
        case ("where", _, yes, no) if yes == no:
            return yes
    return (name, *operands)


def _power(a: Any, b: Any) -> Any:
    if isinstance(b, Traced):
        return np.exp(b * np.log(a))
    if b < 0:
        return 1 / _power(a, -b)
    if b == 0.5:
        return np.sqrt(a)
    if b == int(b):
        return a * _power(a, b - 1) if b else 1.0
    return np.where(a == 0, 0.0, np.exp(b * np.log(a)))


# Ties all go one way, which makes the slope of logaddexp right where its operands are equal.
_DERIVED: dict[str, Callable[..., Any]] = {
    "negative": lambda a: 0.0 - a,
    "square": lambda a: a * a,
    "power": _power,
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "absolute": lambda a: np.where(a < 0, -a, a),
    "maximum": lambda a, b: np.where(a < b, b, a),
    "minimum": lambda a, b: np.where(a < b, a, b),
    "logaddexp": lambda a, b: (
        np.where(a < b, b, a) + np.log1p(np.exp(np.where(a < b, a - b, b - a)))
    ),
    "tanh": lambda a: 1 - 2 / (np.exp(2 * np.minimum(a, 20.0)) + 1),
}


class Traced(NDArrayOperatorsMixin):
    """Stands in for an array, and records what NumPy is asked to do with it."""

    def __init__(self, term: Expression) -> None:
        self.term = term

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **_: Any) -> Any:
        name = function.__name__
        if name in _DERIVED:
            return _DERIVED[name](*operands)
        if name not in PRIMITIVES or method != "__call__":
            known = ", ".join(sorted([*PRIMITIVES, *_DERIVED]))
            raise Error(f"A loss cannot use numpy.{name}. It can use: {known}.")
        return Traced(_apply(name, *map(_term, operands)))

    def __array_function__(self, function: Any, types: Any, operands: Any, _: Any) -> Any:
        return self.__array_ufunc__(function, "__call__", *operands)

    def __bool__(self) -> bool:
        raise Error("A loss works on whole arrays: write numpy.where(test, yes, no), not `if`.")


def _term(value: Any) -> Expression:
    return value.term if isinstance(value, Traced) else float(value)


def _slope(term: Expression) -> Any:
    """The derivative with respect to m."""
    if not isinstance(term, tuple) or term[0] in ("less", "less_equal", "equal"):
        return Traced(1.0 if term == "m" else 0.0)
    name, *operands = term
    traced: list[Any] = [Traced(one) for one in (term, operands[0], operands[-1])]
    result, a, b = traced
    da, db = _slope(operands[0]), _slope(operands[-1])
    rules: dict[str, Callable[[], Any]] = {
        "add": lambda: da + db,
        "subtract": lambda: da - db,
        "multiply": lambda: da * b + a * db,
        "divide": lambda: (da - result * db) / b,
        "exp": lambda: da * result,
        "expm1": lambda: da * np.exp(a),
        "log": lambda: da / a,
        "log1p": lambda: da / (1 + a),
        "sqrt": lambda: da / (2 * result),
        "where": lambda: np.where(a, _slope(operands[1]), db),
    }
    return rules[name]()


class Formula:
    """The value of f(x, m) and its slope in m, as terms. Get one from `trace`."""

    def __init__(self, value: Expression) -> None:
        self.value, self.slope = value, _slope(value).term
        self.digest = hashlib.sha256(repr((value, self.slope)).encode()).hexdigest()[:20]

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process too, equal formulas are one object."""
        return _formula, (self.value,)

    def emit(self, x: Any, m: Any, constant: Callable[[float], Any], vocabulary: Any) -> list[Any]:
        """Value and slope in another language: `vocabulary` has a method for each primitive."""
        done = {"x": x, "m": m}

        def visit(term: Expression) -> Any:
            if isinstance(term, float):
                return constant(term)
            if term not in done:
                done[term] = getattr(vocabulary, term[0])(*map(visit, term[1:]))
            return done[term]

        return [visit(self.value), visit(self.slope)]


@cache
def _formula(value: Expression) -> Formula:
    return Formula(value)


def trace(function: Callable[[Any, Any], Any]) -> Formula:
    """Equal functions give one and the same object, which compiled code is keyed on."""
    return _formula(_term(function(Traced("x"), Traced("m"))))
