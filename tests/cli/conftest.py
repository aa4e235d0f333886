import pytest

import bayes_ctmc as bc
from bayes_ctmc.report import page
from tests.cli.helpers import TABLE, run_command


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text(TABLE)


@pytest.fixture
def capture_model(monkeypatch):
    """Run a command until it samples, and return the model that it would fit."""

    class SamplingStarted(Exception):
        pass

    def raise_model(model, **options):
        raise SamplingStarted(model)

    def capture(*arguments, command="fit"):
        with pytest.raises(SamplingStarted) as caught:
            print(run_command(command, *arguments).output)
        return caught.value.args[0]

    monkeypatch.setattr(bc, "sample", raise_model)
    return capture


@pytest.fixture
def stub_page(monkeypatch):
    monkeypatch.setattr(page, "render_page", lambda *_, **__: "<p>page</p>")
