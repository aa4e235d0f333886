"""Predictions for several arms or profiles, and their contrasts with a reference."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from .. import plots
from ..core.dimensions import PROFILE
from ..core.text import format_interval
from ..ctmc.quantities.probabilities import occupancy
from ..ctmc.quantities.totals import time_in_state
from ..results.fit_result import FitResult
from ..results.model_summary import ModelSummary
from ..results.prediction import generator
from .blocks import Block, Finding, Image, Section, Table
from .profile import Profile

_MAX_DRAWS = 4000
_MAX_CURVE_DRAWS = 500
QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Arms by name, the reference first. Arms of one fit share its draws; fits are independent."""

    arms: dict[str, tuple[FitResult, Profile]]
    start: Hashable
    seed: int

    @property
    def reference(self) -> str:
        return next(iter(self.arms))

    @cached_property
    def models(self) -> dict[str, ModelSummary]:
        return {name: ModelSummary.from_source(result) for name, (result, _) in self.arms.items()}

    @property
    def horizon(self) -> float:
        return self.arms[self.reference][1].horizon

    @property
    def are_fits_separate(self) -> bool:
        return len({id(result) for result, _ in self.arms.values()}) > 1

    @cached_property
    def _draws(self) -> dict[str, FitResult]:
        """Equally many draws of each arm, with separate fits shuffled independently."""
        results = {id(result): result for result, _ in self.arms.values()}
        count = min(_MAX_DRAWS, *(len(result.value_rows) for result in results.values()))
        rng = np.random.default_rng(self.seed)
        shuffled = {
            key: result.with_values(rng.permutation(result.get_spaced_rows(count)))
            for key, result in results.items()
        }
        return {name: shuffled[id(result)] for name, (result, _) in self.arms.items()}

    def _create_generators(self, draw_count: int) -> Iterator[tuple[str, xr.DataArray]]:
        for name, result in self._draws.items():
            subset = result.with_values(result.value_rows[:draw_count])
            yield name, generator(subset, **self.arms[name][1].generator_options)

    @cached_property
    def quantities(self) -> dict[str, dict[str, pd.DataFrame]]:
        """For each quantity and arm, the draws, with a column for each state or transition."""
        span = self.arms[self.reference][1].format_horizon(self.models[self.reference])
        probabilities = {}
        times = {}
        for name, generators in self._create_generators(_MAX_DRAWS):
            probabilities[name] = _convert_to_frame(
                occupancy(generators, self.horizon, start=self.start)
            )
            times[name] = _convert_to_frame(
                time_in_state(generators, self.horizon, start=self.start)
            )
        quantities = {f"probability after {span}": probabilities, f"time within {span}": times}
        if self.are_fits_separate and not any(x.baseline_description for x in self.models.values()):
            quantities["rate"] = {
                name: _convert_to_frame(x.variables["rate"]) for name, x in self._draws.items()
            }
        return quantities

    @cached_property
    def table(self) -> pd.DataFrame:
        """The median and 95% interval by quantity, arm or contrast, and state or transition."""
        tables = {}
        for quantity, arms in self.quantities.items():
            for name, draws in arms.items():
                tables[quantity, name] = _summarize_draws(draws)
            base, *others = arms.values()
            for name, draws in zip(list(arms)[1:], others, strict=True):
                shared = draws.columns.intersection(base.columns, sort=False)
                contrast = draws / base if quantity == "rate" else draws - base
                label = f"{name} {'/' if quantity == 'rate' else '−'} {self.reference}"
                tables[quantity, label] = _summarize_draws(contrast[shared])
        return pd.concat(tables, names=["quantity", "arm", "label"])

    def format_quantity(self, quantity: str) -> pd.DataFrame:
        """Return a quantity's intervals as text, with a column for each arm and contrast."""
        table = self.table.xs(quantity)
        cells = pd.Series([format_interval(*row) for row in table.values], table.index)
        order = {"index": table.index.unique("label"), "columns": table.index.unique("arm")}
        return cells.unstack("arm").reindex(**order).fillna("").rename_axis(quantity)

    @property
    def caption(self) -> str:
        """The starting state, and the covariates of each arm."""
        sentences = [f"Medians and 95% intervals, for a subject who starts in {self.start}."]
        for name, generators in self._create_generators(1):
            start_time = generators.attrs.get("start_time", 0.0)
            if text := self.arms[name][1].format_caption(self.models[name], start_time):
                sentences.append(text.replace("Profile", f"Profile of {name}", 1))
        return " ".join(sentences)

    def describe_differences(self) -> Finding:
        """Return the differences in time in state whose intervals exclude zero."""
        quantity = list(self.quantities)[1]
        table = self.table.xs(quantity).drop(list(self.arms), level="arm")
        excludes_zero = (table["lower"] > 0) | (table["upper"] < 0)
        labels = [
            f"{state}, {arm}: {format_interval(*row)}"
            for (arm, state), *row in table[excludes_zero].itertuples(name=None)
        ]
        title = f"Contrasts with {self.reference}."
        text = (
            f"From state {self.start}, {len(labels)} of {len(table)} differences in the {quantity} "
        )
        return Finding("info", title, f"{text}have a 95% interval that excludes 0.", labels)

    def build_section(self) -> Section:
        """Show each arm's curves, and a table for each quantity."""
        times = np.linspace(0, self.horizon, 41)
        curves = [
            occupancy(generators, times, start=self.start).expand_dims({PROFILE: [name]})
            for name, generators in self._create_generators(_MAX_CURVE_DRAWS)
        ]
        figure = plots.curves(xr.concat(curves, PROFILE, join="outer"))
        pairing = (
            "The fits are treated as independent."
            if self.are_fits_separate
            else "Contrasts are computed within each draw."
        )
        blocks: list[Block] = [
            f"{self.caption} {pairing} A contrast is causal only if the arms were randomised, and "
            "may rest on the prior if the data do not determine the rates.",
            Image.from_figure(figure, f"The probability of each state, from {self.start}."),
        ]
        captions = (
            "The probability of being in each state, and its difference.",
            "The expected time in each state, and its difference.",
            f"Rates per {self.models[self.reference].unit}, and their ratio.",
        )
        for quantity, caption in zip(self.quantities, captions, strict=False):
            blocks.append(Table.from_frame(self.format_quantity(quantity), caption))
        return Section("Contrasts", blocks)


def _convert_to_frame(draws: xr.DataArray) -> pd.DataFrame:
    return pd.DataFrame(draws.squeeze("chain").transpose("draw", ...).to_pandas())


def _summarize_draws(draws: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: draws.quantile(level) for name, level in QUANTILES.items()})
