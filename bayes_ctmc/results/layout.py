"""The DataTree that every fit returns, and the model that is stored in it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .. import __version__
from ..backends.log_density import LogDensity, apply_prior_power
from ..core.dimensions import SAMPLE
from ..data.storage import panel_from_dataset, panel_to_dataset
from ..model.model import Model
from .migrations import read_format_1_model
from .model_storage import deserialize_model, serialize_model

FORMAT_VERSION = 2
PARAMETER = "parameter"
OBSERVATION = "observation"
OBSERVED_VARIABLE = "state"
MAX_OBSERVED_DATA = 10_000_000

_MODEL_READERS = {1: read_format_1_model, 2: deserialize_model}
_MODEL_KEY = "bayes_ctmc_model"


class PosteriorDraws(NamedTuple):
    """What a sampler returns. Arrays are by chain and draw."""

    theta: np.ndarray
    statistics: Mapping[str, np.ndarray]
    """The sampler's statistics, and each draw's "mode"."""
    mode_probabilities: np.ndarray
    mode_errors: np.ndarray
    problems: list[str]
    details: Mapping[str, Any]


@dataclass(frozen=True)
class _AttachedModel:
    """A result's own model, kept in a variable's `encoding`, which no file or pickle receives.

    Rebuilding the model of a large cohort takes seconds, and cannot restore a user's PyMC code.
    """

    description: str
    model: Model

    def __deepcopy__(self, memo: Any) -> _AttachedModel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


@cache
def _format_versions() -> str:
    packages = ("pymc", "pytensor", "nutpie", "arviz", "numba", "numpy")
    return json.dumps({"bayes_ctmc": __version__} | {name: version(name) for name in packages})


def create_variables(model: Model, values: xr.DataArray) -> xr.Dataset:
    """Return `rate` and the model's other variables, for values along `parameter`."""
    layout, dimensions = model.layout, values.dims[:-1]
    variables = layout.compute_variables(values.values).items()
    return xr.Dataset(
        {name: ((*dimensions, *layout.dimensions[name]), array) for name, array in variables},
        {name: values[name] for name in dimensions} | layout.coords,
        {"unit": model.data.unit},
    )


def label_draws(model: Model, array: np.ndarray) -> xr.DataArray:
    """Label an array with dimensions (chain, draw, parameter)."""
    coords = {name: np.arange(size) for name, size in zip(SAMPLE, array.shape, strict=False)}
    return xr.DataArray(array, coords | {PARAMETER: model.layout.names}, (*SAMPLE, PARAMETER))


def _create_draw_groups(
    density: LogDensity, theta: np.ndarray, group: str
) -> dict[str, xr.Dataset]:
    model = density.model
    values = label_draws(model, density.compute_values(theta))
    variables = create_variables(model, values)
    if model.external_prior:
        variables = _merge_user_variables(density.compute_user_variables(theta), variables)
        theta = np.nan_to_num(model.layout.unconstrain(values.values))
    return {
        group: variables,
        f"unconstrained_{group}": values.copy(data=theta).to_dataset(name="theta"),
    }


def _merge_user_variables(user: xr.Dataset, variables: xr.Dataset) -> xr.Dataset:
    """Add to the user's variables each of ours whose name and dimensions are free."""
    for name, variable in variables.items():
        shared = [dimension for dimension in variable.dims if dimension in user.variables]
        if name not in user.variables and all(
            user[x].variable.equals(variable[x].variable) for x in shared
        ):
            user[name] = variable
    return user.assign_attrs(variables.attrs)


def create_model_groups(model: Model) -> dict[str, xr.Dataset]:
    """Return the root attributes and the data groups."""
    description, data = serialize_model(model), panel_to_dataset(model.selected_data)
    digest = hashlib.sha256(f"{description}{data.attrs}".encode())
    for array in data.variables.values():
        digest.update(np.ascontiguousarray(array.values).data)
    attrs = {
        "format_version": FORMAT_VERSION,
        "model": description,
        "fingerprint": digest.hexdigest(),
    }
    groups = {"/": xr.Dataset(attrs=attrs | {"unit": model.data.unit}), "constant_data": data}
    table = model.fitted_data.intervals
    if table["weight"].sum() <= MAX_OBSERVED_DATA:
        codes = np.repeat(table["destination"].to_numpy(), table["weight"].to_numpy())
        labels = json.dumps([str(code) for code in model.fitted_data.codes])
        groups["observed_data"] = xr.Dataset(
            {OBSERVED_VARIABLE: (OBSERVATION, codes, {"codes": labels})}
        )
    return groups


def _assemble_tree(
    density: LogDensity, groups: dict[str, xr.Dataset], attrs: Mapping[str, Any]
) -> xr.DataTree:
    groups |= create_model_groups(density.model)
    groups["/"].attrs |= {
        "prior_power": density.prior_power,
        "versions": _format_versions(),
        **attrs,
    }
    return attach_model(xr.DataTree.from_dict(groups), density.model)


def create_prior_tree(density: LogDensity, theta: np.ndarray, random_seed: int) -> xr.DataTree:
    """Return the result for prior draws of theta, by chain and draw."""
    density = density.refine_model(theta)
    return _assemble_tree(
        density, _create_draw_groups(density, theta, "prior"), {"random_seed": random_seed}
    )


def create_posterior_tree(
    density: LogDensity, draws: PosteriorDraws, random_seed: int
) -> xr.DataTree:
    """Return the result of a fit. Modes are renumbered by mass; those with no draw are omitted."""
    density, theta = density.refine_model(draws.theta), draws.theta
    groups = _create_draw_groups(density, theta, "posterior")
    prior = density.draw_prior(theta[..., 0].size, np.random.default_rng([random_seed, 1]))
    groups |= _create_draw_groups(density, prior.reshape(theta.shape), "prior")
    if density.model.external_prior:
        log_prior = density.compute_log_density(theta) - density.compute_log_likelihood(theta)
        groups["unconstrained_posterior"]["log_prior"] = SAMPLE, log_prior
    else:
        del groups["unconstrained_prior"]

    order = np.argsort(-draws.mode_probabilities, kind="stable")
    order = order[np.isin(order, draws.statistics["mode"])]
    rank = np.zeros(len(draws.mode_probabilities), int)
    rank[order] = range(len(order))
    statistics = {**draws.statistics, "mode": rank[draws.statistics["mode"]]}
    coords = {name: groups["posterior"][name] for name in SAMPLE}
    groups["sample_stats"] = xr.Dataset(
        {name: (SAMPLE, x) for name, x in statistics.items()}, coords
    )
    masses = {
        "mass": ("mode", draws.mode_probabilities[order]),
        "mcse": ("mode", draws.mode_errors[order]),
    }
    groups["modes"] = xr.Dataset(masses, {"mode": range(len(order))})
    attrs = {**draws.details, "random_seed": random_seed, "problems": json.dumps(draws.problems)}
    return _assemble_tree(density, groups, attrs)


def get_draw_group(tree: xr.DataTree) -> str:
    """Return the name of the group that holds a result's draws."""
    return "posterior" if "posterior" in tree else "prior"


def attach_model(tree: xr.DataTree, model: Model) -> xr.DataTree:
    """Keep `model` with the result, and with its copies and subsets."""
    theta = tree[f"unconstrained_{get_draw_group(tree)}"].variables["theta"]  # type: ignore[union-attr]
    theta.encoding[_MODEL_KEY] = _AttachedModel(tree.attrs["model"], model)
    return tree


def model_of(posterior: xr.DataTree) -> Model:
    """The model, with its data, from which a posterior was drawn."""
    is_result = isinstance(posterior, xr.DataTree) and "format_version" in posterior.attrs
    if not is_result or (group := f"unconstrained_{get_draw_group(posterior)}") not in posterior:
        raise ValueError(
            "This needs a whole result of bc.sample, bc.fit_laplace or bc.load_posterior. "
            "bc.sample also takes a PyMC model; bc.as_generator labels draws from another sampler."
        )
    if (format_version := posterior.attrs["format_version"]) not in _MODEL_READERS:
        raise ValueError(
            f"This posterior has format {format_version}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade bayes_ctmc."
        )
    attached = posterior[group]["theta"].encoding.get(_MODEL_KEY)
    if attached and attached.description == posterior.attrs["model"]:
        return attached.model
    data = panel_from_dataset(posterior["constant_data"].to_dataset())
    model = _MODEL_READERS[format_version](posterior.attrs["model"], data)
    attach_model(posterior, model)
    return model


def upgrade_tree(tree: xr.DataTree) -> xr.DataTree:
    """Return a result in the current format. Its draws and any added groups are unchanged."""
    model = model_of(tree)
    if tree.attrs["format_version"] == FORMAT_VERSION:
        return tree
    groups = create_model_groups(model)
    # Exports shuffle draws by the fingerprint, so it must not change.
    tree.attrs |= groups.pop("/").attrs | {"fingerprint": tree.attrs["fingerprint"]}
    if "prior" not in tree:
        template = tree["unconstrained_posterior"].to_dataset()["theta"]
        theta = model.layout.draw_prior(template[..., 0].size, np.random.default_rng(0))
        values = model.layout.constrain(apply_prior_power(theta, tree.attrs["prior_power"]))
        groups["prior"] = create_variables(
            model, template.copy(data=values.reshape(template.shape))
        )
    for name, group in groups.items():
        if name == "constant_data" or name not in tree:
            tree[name] = xr.DataTree(group)
    return attach_model(tree, model)
