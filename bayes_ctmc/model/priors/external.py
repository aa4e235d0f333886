"""A prior for the rates that the user writes in PyMC."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import MissingCodeError


@dataclass(frozen=True)
class ExternalPrior:
    """The user's code: a function that creates the rates, or a whole `pm.Model`.

    A saved posterior keeps only its `name`.
    """

    name: str
    code: Any = field(default=None, compare=False, repr=False)
    is_whole_model: bool = False

    def get_code(self) -> Any:
        """Return the function or the PyMC model."""
        if self.code is None:
            raise MissingCodeError(
                f"This needs the PyMC code of the prior ({self.name}), which is not saved with a "
                "posterior. Define the model again in Python, and use that model or its new fit."
            )
        return self.code

    def create_rates(self, transitions: Sequence[Any]) -> Any:
        """Run the function in the current PyMC model, and return its vector of rates."""
        import pytensor.tensor as pt

        function: Callable[[Sequence[Any]], Any] = self.get_code()
        rates = function(list(transitions))
        if isinstance(rates, dict):
            rates = [rates.get(transition) for transition in transitions]
        try:
            rates = pt.stack(rates) if isinstance(rates, list | tuple) else pt.as_tensor(rates)
            shape = tuple(rates.shape.eval(mode="FAST_COMPILE").tolist())
        except NotImplementedError, TypeError, ValueError:
            shape = None
        if shape != (len(transitions),):
            raise ValueError(
                f"rate_prior={self.name} must return one rate for each of the {len(transitions)} "
                f"transitions {list(transitions)}; got {rates if shape is None else shape}."
            )
        return pt.specify_shape(rates.astype("float64"), shape)
