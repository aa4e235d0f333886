"""Draw the README's picture, docs/images/aliasing.png, from simulated data."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from PIL import Image

import bayes_ctmc as bc
from bayes_ctmc.plots import style

OUTPUT_PATH = Path(__file__).parent / "images" / "aliasing.png"
STATES = ["A", "B", "C", "D"]
FORWARD = list(zip("ABCD", "BCDA", strict=True))
BACKWARD = [pair[::-1] for pair in FORWARD]
CORNERS = {"A": (0, 1), "B": (1, 1), "C": (1, 0), "D": (0, 0)}
TRUE_RATES = (3.4, 0.3)
TIMES = np.linspace(0, 1.25, 101)


def create_truth() -> xr.DataArray:
    forward = np.roll(np.eye(len(STATES)), 1, axis=1)
    rates = TRUE_RATES[0] * forward + TRUE_RATES[1] * forward.T
    return bc.as_generator(rates, STATES, "year", fill_diagonal=True)


def fit_ring(truth: xr.DataArray) -> tuple[xr.DataTree, bc.Estimate]:
    """Return the posterior and EM's estimate, from subjects seen twice, a year apart."""
    table = bc.simulate_counts(truth, 100_000, interval=1, random_seed=1)
    data = bc.read_counts(table, interval=1, unit="year")
    model = bc.Model(data, FORWARD + BACKWARD, shared_rates=[FORWARD, BACKWARD])
    with warnings.catch_warnings(category=bc.FitWarning, action="ignore"):
        posterior = bc.sample(model, random_seed=1, progressbar=False)
        return posterior, bc.fit_em(model, random_seed=0)


def draw_ring(axes: Axes, generators: xr.DataArray, color: str, title: str) -> None:
    """Draw the faster direction of a mode, with both median rates in the middle."""
    medians = generators.median("sample")
    rates = [medians.loc[pairs[0]].item() for pairs in (FORWARD, BACKWARD)]
    arrow_style = {"arrowstyle": "-|>", "mutation_scale": 16, "shrinkA": 13, "shrinkB": 12}
    for origin, destination in FORWARD if rates[0] > rates[1] else BACKWARD:
        ends = (CORNERS[origin], CORNERS[destination])
        axes.add_patch(FancyArrowPatch(*ends, color=color, linewidth=2.5, **arrow_style))
    box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": style.FOREGROUND}
    for state, corner in CORNERS.items():
        axes.text(*corner, state, ha="center", va="center", size=10, bbox=box)
    label = "A → B  {:.1f}\nB → A  {:.1f}\na year".format(*rates)
    axes.text(0.5, 0.5, label, ha="center", va="center", size=9)
    axes.set_title(title, color=color, fontsize=10, fontweight="bold")
    axes.set(xlim=(-0.2, 1.2), ylim=(-0.2, 1.2), aspect="equal")
    axes.set_axis_off()


def predict_share(generators: xr.DataArray) -> xr.DataArray:
    return bc.occupancy(generators, TIMES, start="A").sel(state="B")


def draw_figure(posterior: xr.DataTree, estimate: bc.Estimate, truth: xr.DataArray) -> Figure:
    figure = Figure(figsize=(8, 3.9), layout="constrained", facecolor="white")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    panels = figure.subplot_mosaic("0P;1P", width_ratios=[1, 2.5])
    axes = style.apply_axes_style(panels["P"])
    generators = bc.generator(posterior).stack(sample=("chain", "draw"), create_index=False)
    modes = posterior["sample_stats"]["mode"].values.ravel()
    for mode, mass in enumerate(posterior["modes"]["mass"].values):
        draws = generators.isel(sample=modes == mode).transpose("sample", ...)
        color = style.get_color(mode)
        draw_ring(panels[str(mode)], draws, color, f"Posterior mode {mode}: {mass:.0%}")
        share = predict_share(draws).median("sample")
        axes.plot(TIMES, share, color=color, linewidth=4, alpha=0.7, label=f"Mode {mode}")
    axes.plot(TIMES, predict_share(estimate.generator), "k--", linewidth=1.2, label="One run of EM")
    axes.plot(TIMES, predict_share(truth), "k:", linewidth=1.5, label="Truth")
    observed = bc.model_of(posterior).data.counts().loc["A"]
    point = (1, observed["B"] / observed.sum())
    axes.plot(*point, "o", color=style.FOREGROUND, markersize=8)
    axes.annotate(
        "The data: both\nfit equally well", point, (0, 12), textcoords="offset points", ha="center"
    )
    axes.set(xlim=(0, TIMES[-1]), ylim=(0, 0.4), xticks=np.arange(0, 1.3, 0.25))
    axes.set(xlabel="Years since being in A", ylabel="Probability of being in B")
    axes.set_title("One table of yearly moves, two different processes", fontsize=11)
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    return figure


def main() -> None:
    truth = create_truth()
    posterior, estimate = fit_ring(truth)
    print("Log-likelihoods of EM's end points:", [x.log_likelihood for x in estimate.optima])
    draw_figure(posterior, estimate, truth).savefig(OUTPUT_PATH, dpi=160)
    Image.open(OUTPUT_PATH).convert("RGB").quantize(128).save(OUTPUT_PATH, optimize=True)


if __name__ == "__main__":
    main()
