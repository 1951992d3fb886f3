"""The report as one HTML page, which needs no network and has no script."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hcore_init.analysis.metrics import get_data_description, is_diverged
from hcore_init.analysis.render.plot import PlotFiles
from hcore_init.analysis.report import Report
from hcore_init.analysis.settings import Setting
from hcore_init.analysis.text import format_count

_MAX_LISTED_ITEMS = 100
_MAX_EXPANDED_ROWS = 25  # a longer table is collapsed


def render_page(report: Report, files_by_plot: dict[str, PlotFiles]) -> str:
    environment = Environment(
        loader=PackageLoader("hcore_init.analysis.render", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"encode_base64": _encode_base64, "describe_provenance": _describe_provenance}
    # A note is written out under the first table that has it, and later tables link to its number.
    first_tables: dict[str, str] = {}
    for table in report.tables():
        for note in table.notes:
            first_tables.setdefault(note, table.name)
    return environment.get_template("page.html.j2").render(
        report=report,
        files_by_plot=files_by_plot,
        main_figure=report.main_figure,
        first_tables=first_tables,
        note_numbers={note: number for number, note in enumerate(first_tables, 1)},
        max_expanded_rows=_MAX_EXPANDED_ROWS,
    )


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _describe_provenance(setting: Setting) -> dict[str, str]:
    """What the runs of `setting` have in common, and what trained them."""
    records = setting.records
    entries = {"runs": format_count(len(records), "run"), **setting.shared_values}
    entries |= {f"data.{key}": value for key, value in get_data_description(records[0]).items()}
    for key in ("commit", "hardware", "device", "versions"):
        entries[key] = "; ".join(
            sorted({_format_value(record.info[key]) for record in records if record.info.get(key)})
        )
    entries["diverged"] = [record.name for record in records if is_diverged(record)]
    texts = {key: _format_value(value) for key, value in entries.items()}
    return {key: text for key, text in texts.items() if text}


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    if not isinstance(value, list):
        return str(value)
    text = ", ".join(map(str, value[:_MAX_LISTED_ITEMS]))
    if len(value) > _MAX_LISTED_ITEMS:
        text += f" and {len(value) - _MAX_LISTED_ITEMS} more"
    return text
