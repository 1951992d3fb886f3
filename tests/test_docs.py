"""The README's Python examples run as written, and the links between the pages resolve."""

import re
from pathlib import Path

import pytest

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
PAGES = [*REPOSITORY_DIRECTORY.glob("*.md"), *REPOSITORY_DIRECTORY.glob("docs/*.md")]


def list_anchors(page):
    """The anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_examples_run():
    readme = (REPOSITORY_DIRECTORY / "README.md").read_text(encoding="utf-8")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(example, namespace)
    assert namespace["model"](namespace["example_input"]).isfinite().all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert not broken_links
