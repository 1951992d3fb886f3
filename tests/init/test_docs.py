import doctest
import inspect
import re
import runpy
from pathlib import Path

import pytest
import torch

import hcore_init

REPOSITORY_ROOT = Path(__file__).parents[2]
API_DOCS = runpy.run_path(str(REPOSITORY_ROOT / "scripts/api_docs.py"))
EXPORTS = {export.__name__: export for export in API_DOCS["list_exports"]()}
# Their examples read a runs directory.
EXPORTS_WITH_FILE_INPUT = ("load_model", "load_runs")


@pytest.mark.filterwarnings("ignore:::lightning")
def test_examples_of_the_guide_run_and_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    page = (REPOSITORY_ROOT / "docs/initialise.md").read_text("utf-8")
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, namespace)
    assert namespace["report"].changed == ["0", "4"]
    assert namespace["callback"].reports[3].changed == ["net.0", "net.3"]
    for model in (namespace["model"], namespace["classifier"]):
        assert (model(namespace["images"]).argmax(1) == namespace["labels"]).float().mean() > 0.8
    namespace["orthogonal_"](namespace["model"], None, generator=torch.Generator())
    weight = namespace["model"][4].weight
    torch.testing.assert_close(weight @ weight.T, torch.eye(10))


def test_api_page_is_current():
    assert API_DOCS["API_PAGE_PATH"].read_text("utf-8") == API_DOCS["render_page"](), "Run python scripts/api_docs.py"


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS.keys())
def test_docstring_describes_the_arguments_and_the_result(export):
    docstring, signature = inspect.getdoc(export), inspect.signature(export)
    for name in signature.parameters:
        assert f"\n    {name}: " in docstring, name
    assert "\nExample:\n" in docstring
    assert inspect.isclass(export) or "\nReturns:\n" in docstring
    for cls in API_DOCS["find_result_classes"](signature.return_annotation):
        for name in inspect.get_annotations(cls):
            assert name.startswith("_") or f"\n    {name}: " in inspect.getdoc(cls), f"{cls.__name__}.{name}"


@pytest.mark.parametrize("name", [name for name in EXPORTS if name not in EXPORTS_WITH_FILE_INPUT])
def test_docstring_example_prints_its_stated_output(name):
    namespace = EXPORTS | {"torch": torch, "nn": torch.nn, "hcore_init": hcore_init}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(EXPORTS[name]), namespace, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted
    assert not results.failed
