import io
from functools import partial

import pytest
from PIL import Image

from hcore_init.analysis import published_summary
from hcore_init.analysis.render import output
from hcore_init.analysis.render.plot import PlotFiles
from tests.analysis.helpers import write_run


@pytest.fixture
def runs_directory(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def add_run(runs_directory):
    """`helpers.write_run` into `runs_directory`."""
    return partial(write_run, runs_directory)


@pytest.fixture
def summary_path(tmp_path, monkeypatch):
    """An empty published summary, in place of the package's."""
    path = tmp_path / "published.yaml"
    path.write_text("{}")
    monkeypatch.setattr(published_summary, "SUMMARY_PATH", path)
    return path


@pytest.fixture
def stub_figure_rendering(monkeypatch):
    """For tests that inspect no image, since rendering takes most of a report's time."""
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "png")
    files = PlotFiles(file.getvalue(), b"")
    monkeypatch.setattr(output, "render_plots", lambda plots: {plot.name: files for plot in plots})
