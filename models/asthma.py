"""Two asthma treatments, from tables of week-to-week transitions (Kavuru and others, 2000).

STW and UTW are successfully and unsuccessfully treated weeks, Hex and Pex are exacerbations managed
in hospital and in primary care, and TF is treatment failure.
"""

import warnings

import pandas as pd
import xarray as xr

import bayes_ctmc as bc

# The tables below give each rate's verdict, so the warning that refers to them is redundant.
warnings.filterwarnings("ignore", "The data do not determine", bc.FitWarning)
pd.set_option("display.float_format", "{:.3g}".format)


def format_interval(draws: xr.DataArray) -> str:
    median, lower, upper = draws.quantile([0.5, 0.025, 0.975]).values
    return f"{median:.3f} (95% interval {lower:.3f} to {upper:.3f})"


for seed, arm in enumerate(["Seretide", "Fluticasone"], 1):
    model = bc.Model(bc.load_asthma(arm), absorbing=["TF"])
    posterior = bc.sample(model, random_seed=seed)

    table = bc.verdicts(posterior)[["median", "lower", "upper", "verdict"]]
    em = bc.compare_estimates(posterior).droplevel("estimate")
    table["EM"] = em["value"].round(4).map("{:.3g}".format).mask(em["depends_on_start"], "varies")
    print(f"\n{arm}: rates per week, with 95% intervals\n{table.rename_axis(None).to_string()}")

    weeks = [12, 52, 104]
    failure = {"from_state": "STW", "to_state": "TF"}
    continuous = bc.transition_matrix(bc.generator(posterior), weeks).sel(failure)
    discrete = bc.fit_discrete(model, steps=weeks, random_seed=seed).sel(failure)
    print("\nProbability of treatment failure, from a successfully treated week")
    for week in weeks:
        print(
            f"  by week {week:3}: {format_interval(continuous.sel(time=week))}; "
            f"discrete-time model {format_interval(discrete.sel(time=week))}"
        )

print(
    "\nNobody was ever seen in Hex, so its rates estimate nothing: the prior sets them, and EM's"
    "\nanswer varies with its start. Beyond the trial's 12 weeks, both models extrapolate."
)
