import os
import shutil
import subprocess
import sys
import zipfile
from importlib import resources
from pathlib import Path

import pytest

import hcore_init

REPOSITORY_ROOT = Path(__file__).parents[1]
# The directory of each package in the repository, by its path in the wheel.
PACKAGE_DIRECTORIES = {
    "hcore_init": "src/hcore_init",
    "hcore_init/configs": "configs",
    "hydra_plugins": "src/hydra_plugins",
}
GENERATED_FILES = shutil.ignore_patterns("__pycache__", "*.egg-info")


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(directory) for path in paths}


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    """The contents of a wheel that was built from the sdist, so that it tests both."""
    source_directory = tmp_path_factory.mktemp("source")
    for name in ("src", "configs"):
        shutil.copytree(REPOSITORY_ROOT / name, source_directory / name, symlinks=True, ignore=GENERATED_FILES)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source_directory)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source_directory], check=True, capture_output=True)
    output_directory = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        wheel.extractall(output_directory)
    return output_directory


def test_sources_contain_no_symlinks():
    """A clone with `core.symlinks=false`, the default on Windows, has a text file in place of each symlink."""
    paths = [*(REPOSITORY_ROOT / "src").rglob("*"), *(REPOSITORY_ROOT / "configs").rglob("*")]
    assert [path for path in paths if path.is_symlink()] == []


def test_editable_install_uses_the_sources_and_configs_of_this_checkout():
    assert Path(hcore_init.__file__).parent.samefile(REPOSITORY_ROOT / "src" / "hcore_init")
    assert Path(str(resources.files("hcore_init.configs"))).samefile(REPOSITORY_ROOT / "configs")


@pytest.mark.parametrize(("package_path", "repository_path"), PACKAGE_DIRECTORIES.items())
def test_wheel_contains_every_source_file(wheel_directory, package_path, repository_path):
    expected_files = list_files(REPOSITORY_ROOT / repository_path)
    assert expected_files
    assert expected_files - list_files(wheel_directory / package_path) == set()


def test_wheel_keeps_hydra_plugins_a_namespace_package(wheel_directory):
    """An `__init__.py` would hide the joblib and submitit launchers."""
    assert not (wheel_directory / "hydra_plugins" / "__init__.py").exists()


def test_wheel_composes_its_configs_in_an_empty_directory(wheel_directory, tmp_path):
    code = f"""
import hcore_init.cli.train, hcore_init.configs, hydra_plugins.hcore_sweeper
for module in (hcore_init, hcore_init.configs, hydra_plugins.hcore_sweeper):
    assert module.__file__.startswith({str(wheel_directory)!r}), module
hcore_init.cli.train.main()
"""
    environment = os.environ | {"PYTHONPATH": str(wheel_directory)}
    result = subprocess.run(
        [sys.executable, "-c", code, "--help"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "table1" in result.stdout, result.stderr
