import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.cli.study import data as study_data
from bayes_ctmc.cli.study.document import Node, StudyError
from bayes_ctmc.cli.study.expressions import Interpreter
from bayes_ctmc.cli.study.plan import Study, validate_tables
from bayes_ctmc.report import page
from tests.cases import ILLNESS, cohort
from tests.cli.helpers import TABLE, run_command

COUNTS = '[data]\nreader = "counts"\nfile = "table.csv"\ninterval = 1\nunit = "year"\n'
VISITS = """[data]
reader = "visits"
file = "visits.csv"
subject = "id"
time = "t"
state = "state"
unit = "year"
states = ["well", "ill", "dead"]
exact_entry = "dead"
"""
QUICK = "[sampling]\ndraws = 100\nchains = 2\n"
DECISION = """[decision]
threshold = 1000
horizon = 10
discount = 0.035
start = "well"
[decision.strategies.a]
costs = { ill = 100 }
[decision.strategies.b]
based_on = "a"
"""


@pytest.fixture(autouse=True)
def visits_file(working_directory):
    cohort(30).to_csv("visits.csv", index=False)


def load_study(text):
    Path("s.toml").write_text(text, encoding="utf-8")
    root = Node.from_file(Path("s.toml"))
    validate_tables(root)
    return Study.from_document(root)


def load_draws(directory):
    return bc.load_posterior(f"{directory}/posterior.nc").posterior["rate"]


def test_model_table_equals_python_options():
    import pymc as pm

    study = load_study(
        VISITS
        + """[model]
        transitions = ["well -> ill", "well->dead", ["ill", "well"], "Ill -> dead"]
        rate_prior = { "well -> ill" = "lognormal(log(0.5), 1)" }
        stay_prior = { ill = "interval_prior(1, 5)" }
        fixed_rates = { "well -> dead" = 0.05 }
        covariates = { "well -> ill" = "sex + dose", "ill -> dead" = "sex" }
        shared_effects = { sex = [["well -> ill", "ill -> dead"]] }
        effect_prior = { dose = { "well -> ill" = "Normal(0, sigma=0.2)" } }
        misclassification = { "well -> ill" = 0.1, "ill -> well" = "default" }
        """
    )
    expected = bc.ModelSpec(
        transitions=ILLNESS,
        rate_prior={("well", "ill"): pm.LogNormal.dist(np.log(0.5), 1)},
        stay_prior={"ill": bc.interval_prior(1, 5)},
        fixed_rates={("well", "dead"): 0.05},
        covariates={("well", "ill"): "sex + dose", ("ill", "dead"): "sex"},
        shared_effects={"sex": [[("well", "ill"), ("ill", "dead")]]},
        effect_prior={("dose", ("well", "ill")): pm.Normal.dist(0, 0.2)},
        misclassification={("well", "ill"): 0.1, ("ill", "well"): None},
    )
    assert study.models[""].spec == expected


def test_named_models_override_shared_options():
    models = load_study(
        VISITS
        + """[model]
        covariates = "sex"
        [models.hidden]
        outcomes = { dose = "normal", age = { family = "gamma", covariates = "sex" } }
        [models.phases]
        covariates = "dose"
        sojourn = { well = "coxian(2)" }
        [models.smooth]
        time_dependence = { "well -> ill" = "gompertz" }
        """
    ).models
    assert models["hidden"].covariates == "sex"
    assert models["smooth"].time_dependence == {("well", "ill"): "gompertz"}
    assert models["hidden"].outcomes["age"] == bc.Outcome("gamma", covariates="sex")
    assert (models["phases"].covariates, models["phases"].sojourn["well"]) == ("dose", bc.Coxian(2))


def test_documented_examples_are_valid():
    text = (Path(__file__).parents[2] / "docs" / "study-files.md").read_text("utf-8")
    for name in ("control.csv", "treated.csv"):
        Path(name).write_text(TABLE if name == "control.csv" else TABLE.replace("60", "90"))
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert [len(load_study(example).models) for example in examples] == [2, 2]


def test_serialized_spec_is_accepted():
    prior = bc.interval_prior(0.1, 2)
    spec = bc.ModelSpec(
        transitions=ILLNESS, rate_prior=dict.fromkeys(ILLNESS[:2], prior), stay_prior={"ill": prior}
    )
    root = Node(tomllib.loads(VISITS) | {"model": tomllib.loads(spec.to_toml())})
    assert Study.from_document(root).models[""].spec == spec


def test_reader_option_needs_only_a_signature(monkeypatch):
    def read_scaled(source, *, scale: int):
        return bc.read_counts(scale * pd.read_csv(source, index_col=0), interval=1, unit="day")

    monkeypatch.setitem(study_data.READERS, "scaled", read_scaled)
    study = load_study('[data]\nreader = "scaled"\nfile = "table.csv"\nscale = 3')
    assert study.models[""].data.counts().loc["well", "ill"] == 120


@pytest.mark.parametrize(
    ("text", "location", "advice"),
    [
        (COUNTS + "[modle]", "line 6, modle", "'model'?"),
        (COUNTS.replace("reader", "reder"), "line 2, data.reder", "'reader'?"),
        (COUNTS.replace('"counts"', '"cuonts"'), "line 2, data.reader", "'counts'?"),
        (COUNTS.replace("table.csv", "tabel.csv"), "line 3, data.file", "'table.csv'?"),
        (COUNTS.replace("interval", "intervall"), "line 4, data.intervall", "'interval'?"),
        (COUNTS.replace("interval = 1", ""), "line 1, data", "Fill in `interval`"),
        (COUNTS.replace("year", "yaer"), "line 5, data.unit", "'year'?"),
        (COUNTS.replace('"year"', "year"), "line 5, column 8", "straight quotes"),
        (VISITS.replace('= "state"', '= "stat"'), "line 6, data.state", "'state'?"),
        (VISITS + "exact_times = 'yes'", "line 10, data.exact_times", "true or false"),
        (VISITS + "[model]\ncovariates = 'sex + doze'", "line 11, model.covariates", "'dose'?"),
        (VISITS + "[model]\npooling = 'center'", "line 11, model.pooling", "'centre'?"),
        (VISITS + "[models.'a b']\nmissing = 'dorp'", 'line 11, models."a b".missing', "'drop'?"),
        (VISITS + "[model.sojourn]\nill = 'weibul'", "line 11, model.sojourn.ill", "'weibull'?"),
        (VISITS + "[model.sojourn]\nil = 'gamma'", "line 11, model.sojourn.il", "'ill'?"),
        (VISITS + "[model.outcomes]\ndose = 'norml'", "line 11, model.outcomes.dose", "'normal'?"),
        (
            COUNTS + "[model]\ntransitions = [\n'well -> ill',\n# a comment\n'ill -> wel',\n]",
            "line 10, model.transitions",
            "'well'?",
        ),
        (COUNTS + "[model]\nrate_prior = 'Gama(1, 2)'", "line 7, model.rate_prior", "'Gamma'?"),
        (COUNTS + "[model]\nrate_prior = 'Gamma(mu=1, sigm=2)'", "line 7", "'sigma'?"),
        (COUNTS + "[model]\nrate_prior = 'Normal(0, 1)'", "line 7, model.rate_prior", "positive"),
        (COUNTS + "[model]\nabsorbing = 4", "line 7, model.absorbing", "one of: well, ill"),
        (COUNTS + "[sampling]\ndraws = '500'", "line 7, sampling.draws", "an integer"),
        (COUNTS + "[sampling]\nmethod = 'nut'", "line 7, sampling.method", "'nuts'?"),
        (COUNTS + "[sampling]\nseed = 1", "line 7, sampling.seed", "'random_seed'?"),
        (COUNTS + "[report]\nhorizon = -1", "line 7, report.horizon", "positive"),
        (COUNTS + "[report]\nstart = 'wel'", "line 7, report.start", "'well'?"),
        (
            VISITS + "[model]\ncovariates = 'sex'\n[report.profiles]\na.sex = 0\nb.sx = 1",
            "line 14, report.profiles.b.sx",
            "'sex'?",
        ),
        (COUNTS + DECISION.replace("ill =", "il ="), "line 12, decision.strategies.a", "'ill'?"),
        (COUNTS + DECISION + "start_cots = 1", "line 15", "'start_cost'?"),
        (COUNTS + DECISION + "start_cost = '2 * prize'\n[decision.parameters]\nprice = 1",
         "line 15", "'price'?"),
        (COUNTS + DECISION + "[decision.parameters]\na = 'b'\nb = '2 * a'", "line 16", "itself"),
    ],
)  # fmt: skip
def test_error_has_location_and_advice(text, location, advice):
    with pytest.raises(StudyError) as caught:
        load_study(text)
    assert str(caught.value).startswith(f"s.toml, {location}")
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    "template",
    [
        VISITS + '[model]\ncovariates = "sex + I({})"',
        VISITS + '[model]\nrate_prior = "{}"',
        VISITS + '[model]\nrate_prior = "interval_prior(1, {})"',
        VISITS + '[model.outcomes.dose]\nfamily = "normal"\ncovariates = "{} ~ sex"',
        COUNTS + '[decision.parameters]\np = "1 + {}"\n' + DECISION.replace("{ ill = 100 }", "[]"),
    ],
)
def test_code_is_rejected_without_evaluation(template):
    with pytest.raises(StudyError, match="line"):
        load_study(template.format("open('ran', 'w').write('x')"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "text", ["9 ** 9 ** 9", "1 / 0", "log(-1)", "(1).real", "2 ^ 3", "1,000", "-" * 499 + "x", ""]
)
def test_invalid_arithmetic_is_rejected(text):
    with pytest.raises(ValueError, match="cost"):
        Interpreter().evaluate(Node(text, ("cost",)))


def test_decision_equals_python_analysis():
    plan = load_study(
        COUNTS
        + """[decision]
        threshold = 1000
        horizon = inf
        discount = { 0 = 0.035, 30 = 0.03 }
        start = { well = 0.5, ill = 0.5 }
        draws = 50
        random_seed = 3
        mortality = { age = 60, state = "dead", rates = { 60 = 0.01, 70 = 0.05 } }
        [decision.parameters]
        effect = "1 - exp(-`hazard ratio`)"
        "hazard ratio" = "interval_prior(0.5, 1.1)"
        [decision.strategies.new]
        based_on = "old"
        costs.care = { ill = 100 }
        costs.drug = { during = { well = "2 * effect" }, until = 5 }
        hazard_ratios = { waning = { "well -> ill" = "hazard ratio" }, since = 5, until = 8 }
        [decision.strategies.old]
        utilities = { well = 0.9, ill = 0.6 }
        transition_costs = { "well -> ill" = 50, dead = 10 }
        """
    ).decision
    generator = bc.as_generator([[-0.4, 0.4], [0.2, -0.2]], ["well", "ill"], "year")
    ratio = decision.Parameter("hazard ratio", bc.interval_prior(0.5, 1.1))
    shared = {
        "utilities": {"well": 0.9, "ill": 0.6},
        "transition_costs": {("well", "ill"): 50, "dead": 10},
    }
    drug = decision.During({"well": 2 * (1 - np.exp(-ratio))}, until=5)
    strategies = {
        "new": decision.Strategy(
            generator,
            costs=[{"ill": 100}, drug],
            hazard_ratios=decision.Waning({("well", "ill"): ratio}, since=5, until=8),
            **shared,
        ),
        "old": decision.Strategy(generator, **shared),
    }
    expected = decision.evaluate(
        strategies, horizon=np.inf, discount={0: 0.035, 30: 0.03}, start={"well": 0.5, "ill": 0.5},
        mortality=decision.Mortality(age=60, state="dead", rates={60: 0.01, 70: 0.05}), draws=50,
        random_seed=3,
    )  # fmt: skip
    actual = plan.evaluate({"": generator})
    pd.testing.assert_frame_equal(actual.cost, expected.cost)
    pd.testing.assert_frame_equal(actual.effect, expected.effect)


@pytest.mark.parametrize("command", ["fit", "run"])
def test_written_study_repeats_unseeded_draws_after_move(command, stub_page):
    Path("project").mkdir()
    Path("project/table.csv").write_text(TABLE)
    prior = 'rate_prior = "interval_prior(0.1, 2)"'
    Path("project/s.toml").write_text(f"output = 'out'\n{COUNTS}{QUICK}[model]\n{prior}")
    flags = [
        "--interval",
        "1",
        "--unit",
        "year",
        "--rate-prior",
        "0.1,2",
        "--draws",
        "50",
        "--output",
        "project/out",
    ]
    arguments = ["project/s.toml"] if command == "run" else ["project/table.csv", *flags]
    assert run_command(command, *arguments).exit_code == 0
    shutil.move("project", "moved")
    Path("table.csv").unlink()
    assert run_command("run", "moved/out/study.toml").exit_code == 0
    assert load_draws("moved/out/study-fit").equals(load_draws("moved/out"))


def test_outputs_never_replace_inputs(stub_page):
    text = COUNTS + QUICK
    Path("study.toml").write_text(text)
    Path("other.toml").write_text(text)
    Path("out").mkdir()
    Path("out/contrasts.csv").hardlink_to("table.csv")
    for arguments, message in [
        (["study.toml", "--output=."], "is the study file"),
        (["other.toml", "--output=."], "not written by an earlier run"),
        (["study.toml", "--output=out"], "is the data file"),
    ]:
        assert message in run_command("run", *arguments, "--overwrite").stderr
    assert (Path("study.toml").read_text(), Path("table.csv").read_text()) == (text, TABLE)


def test_trial_writes_arms_contrasts_and_decision(stub_page, monkeypatch):
    monkeypatch.setattr(page, "_render_analysis", lambda *_: "page")
    Path("new.csv").write_text(",well,ill\nwell,90,10\nill,20,80\n")
    sources = "sources.old = {}\nsources.'../new'.file = 'new.csv'\n"
    strategies = DECISION.replace("costs =", "rates = 'old'\ncosts =") + "rates = '../new'\n"
    Path("s.toml").write_text(COUNTS + sources + strategies + QUICK + "[report]\nhorizon = 1")
    assert run_command("run", "s.toml").exit_code == 0
    contrasts = pd.read_csv("s-fit/contrasts.csv", index_col=[0, 1, 2])
    difference = contrasts.loc["probability after 1 year", "../new − old", "ill"]
    standard_error = np.sqrt((0.4 * 0.6 + 0.1 * 0.9) / 100)
    expected = stats.norm(-0.3, standard_error).ppf([0.5, 0.025, 0.975])
    assert difference.tolist() == pytest.approx(expected, abs=0.05)
    costs = pd.read_csv("s-fit/decision.csv", index_col=0)["cost"]
    assert costs["b"] < costs["a"]
    assert 'href="fits/2-new/report.html"' in Path("s-fit/report.html").read_text()
    Path("s.toml").write_text(COUNTS + QUICK)
    assert run_command("run", "s.toml", "--overwrite").exit_code == 0
    assert not {"fits", "psa", "decision.csv"} & {path.name for path in Path("s-fit").iterdir()}


def test_sources_with_by_are_one_fit_with_contrasted_arms():
    sources = "by = 'group'\nsources.old = {}\nsources.new.interval = 2\n"
    study = load_study(COUNTS + sources + "[model]\ncovariates = 'group'")
    assert study.models[""].data.intervals["duration"].unique().tolist() == [1, 2]
    assert study.report.profiles == "group"
