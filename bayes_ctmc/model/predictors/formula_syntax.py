"""Parsing of formulas, which may use arithmetic and listed transforms but no other code.

formulaic evaluates a formula's factors as Python, and a saved posterior holds its formulas. Every
formula is therefore checked before any part of it is evaluated.
"""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

MAX_CONSTANT = 100
"""The limit on exponents, degrees and degrees of freedom."""
MAX_LENGTH = 20_000

_STATEFUL_FUNCTIONS = ("bs", "cr", "cs", "cc", "poly", "center", "scale", "standardize")
_NUMPY_FUNCTIONS = "log log2 log10 log1p exp sqrt abs sin cos minimum maximum"
_FUNCTIONS = (
    *("C", "I", *_STATEFUL_FUNCTIONS, "log", "log2", "log10", "exp"),
    *("Treatment", "contr.treatment", "contr.sum", "contr.poly"),
    *(f"np.{name}" for name in _NUMPY_FUNCTIONS.split()),
)
_ALLOWED_NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load, ast.Call),
)


@dataclass(frozen=True)
class ParsedFormula:
    """A formula that is safe to evaluate."""

    formula: Any
    term_columns: dict[str, frozenset[str]]
    """The data columns that each term uses."""
    categorical_columns: frozenset[str]
    """The columns that are a whole argument of ``C()``."""
    is_stateful: bool
    """Whether it has a transform that is fitted to the data."""
    ambiguity: str | None
    """The cause and remedy, if an operator is unlikely to mean what its author intends."""

    @property
    def columns(self) -> frozenset[str]:
        """The data columns that the formula uses."""
        return frozenset().union(*self.term_columns.values())


@lru_cache(maxsize=256)
def parse_formula(text: str) -> ParsedFormula:
    """Parse and check a formula, without evaluating any of it."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise ValueError(f"A formula is text such as 'sex + age'; got {str(text)[:80]!r}.")
    body = text.strip().removeprefix("~")
    try:
        tokens = list(tokenize(body))
        operators = "".join(token.token for token in tokens if token.kind.value == "operator")
        # formulaic evaluates the left side of `~` while it parses.
        formula = None if "~" in operators else Formula(body)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"Cannot read the formula {text!r}: {str(error).splitlines()[0]} Put a name that "
            "has spaces or signs between backticks, as in '`BMI (kg/m2)` + sex'."
        ) from error
    if not isinstance(formula, SimpleFormula) or "1" not in map(str, formula):
        raise ValueError(
            f"Write {text!r} as the covariates alone, such as 'sex + age', with no outcome. "
            "The baseline rate is its intercept, which cannot be removed."
        )
    checker = _ExpressionChecker(text)
    term_columns = {
        str(term): frozenset().union(*map(checker.check_factor, term.factors)) for term in formula
    }
    for previous, token in zip(tokens, tokens[1:], strict=False):
        is_power = token.kind.value == "operator" and token.token in ("^", "**")
        if is_power and previous.token != ")":
            checker.ambiguity = (
                f"outside I(), {token.token} expands interactions and would drop the power. "
                "Write a power with ** inside I(), as in 'age + I(age**2)'"
            )
    categorical_columns = frozenset(checker.categorical_columns)
    return ParsedFormula(
        formula, term_columns, categorical_columns, checker.is_stateful, checker.ambiguity
    )


class _ExpressionChecker:
    """Checks the Python expressions in one formula, and records what they use."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.aliases: dict[str, str] = {}
        self.categorical_columns: set[str] = set()
        self.is_stateful = False
        self.ambiguity: str | None = None

    def check_factor(self, factor: Any) -> set[str]:
        """Return the columns that a factor uses."""
        from formulaic.utils.code import sanitize_variable_names

        if factor.eval_method.value != "python":
            return {factor.expr} if factor.eval_method.value == "lookup" else set()
        code = sanitize_variable_names(factor.expr, {}, self.aliases)
        return self._check_node(ast.parse(code, mode="eval").body)

    def _check_node(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return {self.aliases.get(node.id, node.id)}
        if isinstance(node, ast.Attribute) and ast.unparse(node) in _FUNCTIONS:
            return set()
        function = node.func if isinstance(node, ast.Call) else None
        is_private = isinstance(node, ast.keyword) and (node.arg or "_").startswith("_")
        if not isinstance(node, _ALLOWED_NODES) or is_private:
            self._refuse(node)
        if function and ast.unparse(function) not in _FUNCTIONS:
            self._refuse(node)
        children = (child for child in ast.iter_child_nodes(node) if child is not function)
        columns = set().union(*map(self._check_node, children))
        if isinstance(node, ast.Call):
            self._check_call(node, columns)
        elif isinstance(node, ast.BinOp):
            self._check_operator(node)
        return columns

    def _check_call(self, node: ast.Call, columns: set[str]) -> None:
        name = ast.unparse(node.func)
        if name == "C" and node.args and isinstance(node.args[0], ast.Name):
            self.categorical_columns |= self._check_node(node.args[0])
        if name not in _STATEFUL_FUNCTIONS:
            return
        self.is_stateful = True
        # formulaic pastes the text of such a call into a double-quoted string of generated code.
        if re.search(r'["\\]', ast.unparse(node)) or not columns:
            self._refuse(node)
        sizes = [keyword.value for keyword in node.keywords if keyword.arg in ("df", "degree")]
        sizes += node.args[1:2] if name not in ("scale", "standardize") else []
        if not all(map(_is_small_constant, sizes)):
            self._refuse(node)

    def _check_operator(self, node: ast.BinOp) -> None:
        operands = (node.left, node.right)
        is_constant = not any(isinstance(child, ast.Name) for child in ast.walk(node))
        is_large = isinstance(node.op, ast.LShift) or (
            isinstance(node.op, ast.Pow) and is_constant and not all(map(_is_number, operands))
        )
        if isinstance(node.op, ast.Pow) and is_constant and not _is_small_constant(node.right):
            is_large = True
        if is_large or any(map(_is_sequence, operands)):
            self._refuse(node)
        are_comparisons = [isinstance(operand, ast.Compare) for operand in operands]
        if isinstance(node.op, ast.BitXor) and not any(are_comparisons):
            self.ambiguity = "^ is a bitwise XOR. Write a power with **, as in 'I(age**2)'"
        elif isinstance(node.op, ast.Add | ast.Sub) and all(are_comparisons):
            self.ambiguity = (
                "a sum of comparisons is a logical OR. Write it with |, or count them as in "
                "'I(1 * (x > 0) + 1 * (y > 0))'"
            )

    def _refuse(self, node: ast.AST) -> None:
        raise ValueError(
            f"The formula {self.text!r} may not contain {ast.unparse(node)!r}. Formulas allow "
            f"arithmetic, comparisons and {', '.join(_FUNCTIONS)}, with degrees up to "
            f"{MAX_CONSTANT}; add anything else as a column."
        )


def _is_number(node: ast.AST) -> bool:
    operand = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(operand, ast.Constant) and isinstance(operand.value, int | float)


def _is_small_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant) and node.value is None:
        return True
    return _is_number(node) and abs(ast.literal_eval(node)) <= MAX_CONSTANT


def _is_sequence(node: ast.AST) -> bool:
    """Whether a node is a list or text, directly or through ``I()``, which `*` would repeat."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "I":
        return any(map(_is_sequence, [*node.args, *(keyword.value for keyword in node.keywords)]))
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return is_text or isinstance(node, ast.List | ast.Tuple)
