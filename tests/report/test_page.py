import re
import resource
import warnings
from html.parser import HTMLParser

import matplotlib
import pytest

import bayes_ctmc as bc
from bayes_ctmc.report.profile import Profile
from bayes_ctmc.results.model_summary import ModelSummary
from tests.cases import ILLNESS, cohort, count_model, load_case, read_cohort
from tests.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
MARKUP = '<img src=x onerror="y">{{ 7*7 }}'


class Page(HTMLParser):
    """A page's elements, and its text under each heading."""

    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.sections = {"": ""}
        self.heading = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag == "h2" and data.strip():
            self.heading = data
        self.sections[self.heading] = f"{self.sections.get(self.heading, '')} {data}"


def sample_posterior(model):
    return bc.sample(model, draws=250, random_seed=7, progressbar=False)


@pytest.fixture(scope="module")
def two_states():
    counts = bc.read_counts([[600, 400], [200, 800]], interval=1, unit="year", states=[MARKUP, "é"])
    return sample_posterior(bc.Model(counts))


@pytest.fixture(scope="module")
def page(two_states, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return Page(bc.write_report(two_states, path, title="<script>1</script>", horizon=1))


def test_page_starts_with_findings(page):
    assert list(page.sections)[1:] == [
        "What can be trusted", "States and data", "Rates and verdicts", "Modes",
        "The posterior against EM", "Curves", "Checks of fit", "Priors", "Convergence",
        "Versions and seed",
    ]  # fmt: skip
    assert "Determined: 2 of 2." in page.sections["What can be trusted"]
    assert "seed 7" in page.sections["Versions and seed"]


def test_curves_match_observed_proportions(page):
    medians = [float(x) for x in re.findall(r"(\d\.\d+) \(", page.sections["Curves"])]
    assert medians == pytest.approx([0.6, 0.4, 0.2, 0.8], abs=0.005)


def test_labels_are_escaped_and_links_are_local(page):
    assert f"{MARKUP} -> é" in page.sections["Rates and verdicts"]
    assert "script" not in {tag for tag, _ in page.elements}
    links = [attrs[k] for _, attrs in page.elements for k in ("src", "href") if k in attrs]
    assert links and all(link.startswith(("data:", "#")) for link in links)


def test_unrelated_file_is_not_replaced(two_states, tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        bc.write_report(two_states, path)
    with pytest.raises(ValueError, match="no covariate"):
        bc.write_report(two_states, path, at={"sex": 1}, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_aliased_modes_are_reported(reference, tmp_path):
    posterior = sample_posterior(
        count_model(load_case(reference, "posteriors.json", "ring4_aliased"))
    )
    page = Page(bc.write_report(posterior, tmp_path / "report.html"))
    assert "Aliased: 8 of 8." in page.sections["What can be trusted"]
    assert "An exact alias of mode 1" in page.sections["Modes"]


def test_reloaded_cohort_states_profile_and_omits_subjects(tmp_path):
    frame = cohort()
    frame["id"], frame["centre"] = "patient-" + frame["id"].astype(str), "site-" + frame["centre"]
    frame.loc[1, "dose"] = None
    model = bc.Model(
        read_cohort(frame), ILLNESS, covariates={("well", "ill"): "sex + dose"}, missing="drop",
        change_points=[2], pooling="centre", misclassification=[("well", "ill")],
    )  # fmt: skip
    bc.save_posterior(sample_posterior(model), tmp_path / "posterior.nc")
    reopened = bc.load_posterior(tmp_path / "posterior.nc")
    page = Page(bc.write_report(reopened, tmp_path / "report.html", at={"sex": 1}))
    dose = frame.groupby("id")["dose"].first().mean()
    for phrase in ("sex = 1", f"dose = {dose:.1f}", "a new centre", "rates that change at 2"):
        assert phrase in page.sections["Curves"]
    assert not re.search("patient-|site-", "".join(page.sections.values()))


def test_typical_level_is_weighted_by_counts():
    tables = {"rare": [[6, 4], [2, 8]], "usual": [[60, 0], [0, 80]]}
    arms = {k: bc.read_counts(table, interval=1, unit="year") for k, table in tables.items()}
    model = bc.Model(bc.combine(arms, by="arm"), covariates="arm")
    assert Profile.from_options(ModelSummary.from_model(model)).at == {"arm": "usual"}


def test_rerun_replaces_report_identically_without_global_changes(two_states, tmp_path):
    path = bc.write_report(two_states, tmp_path / "report.html")
    expected = path.read_bytes()
    path.write_bytes(expected[:500])
    filters = list(warnings.filters)
    settings = dict(matplotlib.rcParams)
    assert bc.write_report(two_states, path).read_bytes() == expected
    assert warnings.filters == filters
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("family", FAMILIES)
def test_report_and_mode_plots_support_every_family(family, tmp_path):
    create_model, profile = FAMILIES[family]
    posterior = bc.sample(create_model(), chains=2, draws=100, random_seed=1, progressbar=False)
    start_time = profile.get("start_time")
    path = bc.write_report(posterior, tmp_path / "report.html", start_time=start_time)
    curves_text = Page(path).sections["Curves"]
    assert start_time is None or f"starting at time {start_time:g}," in curves_text
    assert bc.plots.pairs(posterior).axes[0].lines
    assert bc.plots.mode_curves(posterior, **profile).axes[0].lines


def test_file_size_limit_raises_and_leaves_no_file(two_states, page, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            bc.write_report(two_states, tmp_path / "report.html")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []
