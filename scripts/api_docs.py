"""Write docs/api.md from the docstrings of the exports of `hcore_init`, and of the classes that they return."""

import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hcore_init
from hcore_init.lightning import InitCallback

API_PAGE_PATH = Path(__file__).parents[1] / "docs/api.md"
HEADER = """# API

<!-- Generated from the docstrings by scripts/api_docs.py. Edit those, then run it again. -->

Import each function from `hcore_init`, and `InitCallback` from `hcore_init.lightning`. The examples also assume
`import torch` and `from torch import nn`. Invalid input raises `hcore_init.errors.UserError`, a `ValueError`."""
# A section's title, and its indented lines with any blank lines between them.
SECTION_PATTERN = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:\n* +.*\n)+)", re.MULTILINE)


def list_exports() -> list[Callable[..., Any]]:
    return [*(getattr(hcore_init, name) for name in hcore_init.__all__), InitCallback]


def find_result_classes(annotation: Any) -> Iterator[type]:
    """This package's classes in a type annotation, and recursively in their public fields."""
    for argument in typing.get_args(annotation):
        yield from find_result_classes(argument)
    if inspect.isclass(annotation) and annotation.__module__.startswith("hcore_init"):
        yield annotation
        for name, field_type in inspect.get_annotations(annotation).items():
            if not name.startswith("_"):
                yield from find_result_classes(field_type)


def format_signature(function: Callable[..., Any]) -> str:
    """The signature without annotations, because the docstring describes the types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{function.__name__}{inspect.Signature(parameters)}"


def format_section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Example":
        return f"```pycon\n{body}\n```\n"
    if title == "Returns":
        return f"**Returns:** {body}\n"
    items = re.sub(r"^\**(\w+): ", r"- `\1`: ", body, flags=re.MULTILINE)
    return f"**{'Arguments' if title == 'Args' else title}:**\n\n{items}\n"


def format_docstring(definition: object) -> str:
    return SECTION_PATTERN.sub(format_section, f"{inspect.getdoc(definition)}\n").strip()


def format_class(cls: type) -> str:
    """The docstring of `cls`, and a line for each public property and method that has a docstring."""
    lines = []
    for name, member in vars(cls).items():
        is_method_or_property = inspect.isfunction(member) or isinstance(member, property)
        if is_method_or_property and not name.startswith("_") and member.__doc__:
            summary = " ".join(member.__doc__.strip().split("\n\n")[0].split())
            lines.append(f"- `{format_signature(member) if callable(member) else name}`: {summary}")
    parts = [f"### `{cls.__name__}`", format_docstring(cls)]
    if lines:
        parts += ["**Properties and methods:**", "\n".join(lines)]
    return "\n\n".join(parts)


def render_page() -> str:
    parts = [HEADER]
    result_classes: dict[type, None] = {}  # an ordered set
    for export in list_exports():
        signature = textwrap.fill(format_signature(export), 100, subsequent_indent="    ")
        parts += [f"## `{export.__name__}`", f"```python\n{signature}\n```", format_docstring(export)]
        result_classes |= dict.fromkeys(find_result_classes(inspect.signature(export).return_annotation))
    parts += ["## Returned classes", *map(format_class, result_classes)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    API_PAGE_PATH.write_text(render_page(), "utf-8")
