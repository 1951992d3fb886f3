"""`make test` executes the notebooks themselves, with `scripts/run_notebooks.py --check`."""

import subprocess
import sys
from pathlib import Path

import nbformat

from hcore_init.analysis.notebook import show

RUNNER_PATH = Path(__file__).parents[2] / "scripts/run_notebooks.py"


def test_show_prints_the_command_for_missing_runs(capsys):
    show([None], "experiment=table1")
    assert "`hcore-train -m experiment=table1`" in capsys.readouterr().out


def test_runner_writes_outputs_unless_it_only_checks(tmp_path):
    path = tmp_path / "example.ipynb"
    cell = nbformat.v4.new_code_cell("import warnings; warnings.warn('names a path'); print(6 * 7)")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path)
    for flags, expected_outputs in ((["--check"], []), ([], ["42\n"])):
        subprocess.run([sys.executable, RUNNER_PATH, path, *flags], check=True)
        assert [output.text for output in nbformat.read(path, 4).cells[0].outputs] == expected_outputs
