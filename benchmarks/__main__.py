"""Time bayes_ctmc beside its peers, and print medians over seeds. Run nothing else meanwhile."""

import argparse
import sys
from functools import partial, update_wrapper
from pathlib import Path

import pandas as pd

from . import breadth, decision, latent_speed, regression, scale, speed

SECTIONS = {
    section.__name__: section
    for section in (
        speed.efficiency, speed.against_msm, speed.whole_process, speed.modes, speed.gradient,
        speed.own_pymc, latent_speed.latent, decision.totals, decision.submission,
        scale.rows, scale.laplace, scale.states, breadth.breadth,
    )
}  # fmt: skip

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="a directory with cav.csv and sp2000.csv")
parser.add_argument(
    "sections", nargs="*", help=f"of {', '.join(SECTIONS)}, regression; by default all"
)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--baseline", type=Path, help="for regression: an unpacked release")
arguments = parser.parse_args()
if arguments.baseline:
    section = partial(regression.compare_with_baseline, baseline=arguments.baseline)
    SECTIONS["regression"] = update_wrapper(section, section.func)
for name in set(arguments.sections) - set(SECTIONS):
    parser.error("regression needs --baseline" if name == "regression" else f"no section {name!r}")
for name in arguments.sections or SECTIONS:
    rows = []
    for row in SECTIONS[name](arguments.data, arguments.seeds):
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    table = pd.DataFrame(rows)
    medians = table.groupby("work", sort=False).median()
    print(
        f"\n{name}: {SECTIONS[name].__doc__}\n{medians.to_string(float_format='{:.3g}'.format)}",
        flush=True,
    )
