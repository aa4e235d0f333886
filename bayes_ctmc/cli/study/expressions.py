"""Distributions and arithmetic in text. The syntax tree is interpreted, and never executed."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

import bayes_ctmc as bc

from .document import Node, StudyError, format_value
from .signatures import get_parameters, is_required

MAX_LENGTH = 500
PYMC_DISTRIBUTIONS = (
    "Beta", "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "HalfStudentT",
    "InverseGamma", "Laplace", "LogNormal", "Logistic", "LogitNormal", "Normal", "StudentT",
    "Triangular", "TruncatedNormal", "Uniform", "Weibull",
)  # fmt: skip
_FUNCTIONS: dict[str, np.ufunc] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@dataclass(frozen=True)
class Interpreter:
    """Evaluates text. `parameters` has a function that returns the value of each name."""

    parameters: Mapping[str, Callable[[], Any]] = field(default_factory=dict)

    def evaluate(self, node: Node) -> Any:
        """Return the number, distribution or expression of parameters that `node` states."""
        if type(node.value) in (int, float):
            return node.value
        if not isinstance(node.value, str) or len(node.value) > MAX_LENGTH:
            raise node.create_error(
                f'Expected a number, or text of up to {MAX_LENGTH} characters such as "Gamma(mu=2, '
                f'sigma=1)"; got {format_value(node.value)[:80]}.'
            )
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._evaluate_text(node.value.strip(), node)
        except StudyError:
            raise
        except SyntaxError, RecursionError, MemoryError:
            raise node.create_error(f"{node.value!r} is not a valid expression.") from None
        except (ArithmeticError, ValueError, TypeError) as error:
            raise node.create_error(f"{node.value!r} is invalid: {error}") from error

    def _evaluate_text(self, text: str, node: Node) -> Any:
        if text in self.parameters:
            return self.parameters[text]()
        # A name in backticks becomes a string constant.
        source = re.sub(r"`([^`]*)`", lambda match: repr(match[1]), text)
        if re.fullmatch(r"[^\W\d]\w*( \w+)+", source):
            raise node.create_name_error("parameter", text, self.parameters)
        match ast.parse(source, mode="eval").body:
            case ast.Call(func=ast.Name(id=name)) as call if name not in _FUNCTIONS:
                return self._create_distribution(name, call, node)
            case ast.Tuple():
                raise ValueError("write a number without commas, as in 12500.5.")
            case tree:
                value = self._evaluate_tree(tree, node)
                return float(value) if isinstance(value, Real) else value

    def _evaluate_tree(self, tree: ast.expr, node: Node) -> Any:
        match tree:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return np.float64(number)
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                if name not in self.parameters:
                    raise node.create_name_error("parameter", name, self.parameters)
                return self.parameters[name]()
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._evaluate_tree(operand, node))
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](*(self._evaluate_tree(x, node) for x in (left, right)))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                if len(args) != (count := _FUNCTIONS[name].nin):
                    raise ValueError(f"{name} takes {count} argument(s); got {len(args)}.")
                return _FUNCTIONS[name](*(self._evaluate_tree(x, node) for x in args))
        raise ValueError(
            f"{ast.unparse(tree)!r} is not allowed. Use numbers, parameters, + - * / ** and "
            f"{', '.join(_FUNCTIONS)}. A distribution must be a whole value."
        )

    def _create_distribution(self, name: str, call: ast.Call, node: Node) -> Any:
        function = _get_constructor(name, node)
        parameters = get_parameters(function, ["args"])
        arguments = dict(zip(parameters, call.args, strict=False))
        if len(arguments) < len(call.args):
            raise ValueError(f"the arguments of {name} are {', '.join(parameters)}.")
        for keyword in call.keywords:
            if keyword.arg not in parameters or keyword.arg in arguments:
                raise node.create_name_error("argument", keyword.arg, parameters.keys() - arguments)
            arguments[keyword.arg] = keyword.value
        if missing := [x for x in parameters if is_required(parameters[x]) and x not in arguments]:
            raise ValueError(f"{name} needs {' and '.join(missing)}.")
        values = {key: self._evaluate_tree(tree, node) for key, tree in arguments.items()}
        if not all(isinstance(value, Real) for value in values.values()):
            raise ValueError(f"the arguments of {name} must be numbers, not parameters.")
        return function(**{key: float(value) for key, value in values.items()})


def _get_constructor(name: str, node: Node) -> Callable[..., Any]:
    if name == "interval_prior":
        return bc.interval_prior
    pymc_names = {pymc_name.lower(): pymc_name for pymc_name in PYMC_DISTRIBUTIONS}
    if name.lower() not in pymc_names:
        names = ["interval_prior", *PYMC_DISTRIBUTIONS, *_FUNCTIONS]
        raise node.create_name_error("distribution", name, names)
    import pymc as pm

    return getattr(pm, pymc_names[name.lower()]).dist
