"""Decide which tables and figures a directory of runs gets, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hcore_init.analysis import convexity_figures, findings
from hcore_init.analysis.figures import cores, curves, diagnostics, forest
from hcore_init.analysis.grouping import group_settings
from hcore_init.analysis.hcore_grid import find_hcore_grid
from hcore_init.analysis.leaderboard_section import build_leaderboard_sections
from hcore_init.analysis.paper import HCORE, KAIMING
from hcore_init.analysis.published_summary import PublishedSummary, read_published_summary
from hcore_init.analysis.render.plot import Plot
from hcore_init.analysis.render.table import Table
from hcore_init.analysis.report_options import ReportOptions, find_report_options
from hcore_init.analysis.run_collection import RunCollection, read_run_collection
from hcore_init.analysis.section import ReportItem, Section, drop_empty_items
from hcore_init.analysis.settings import Setting, SettingKind, list_method_names
from hcore_init.analysis.tables import convexity, gains, main_test, ranking, table1
from hcore_init.errors import UserError

_MAX_FINDINGS = 12


@dataclass(frozen=True)
class Report:
    runs: RunCollection
    sections: list[Section]

    @property
    def settings(self) -> list[Setting]:
        return [section.setting for section in self.sections if section.setting]

    @property
    def census(self) -> str:
        """How many runs the report includes, and how many it leaves out."""
        return self.runs.describe_counts()

    @property
    def findings(self) -> list[str]:
        """The sentences of the summary that opens the page."""
        sentences = [finding for section in self.sections for finding in section.findings]
        if len(sentences) > _MAX_FINDINGS:
            return [
                *sentences[:_MAX_FINDINGS],
                f"The sections below have {len(sentences) - _MAX_FINDINGS} more results.",
            ]
        return sentences

    @property
    def main_figure(self) -> Plot | None:
        """The first figure of gains with intervals, or else the first figure."""
        return max(self.figures(), key=lambda plot: plot.is_main, default=None)

    def tables(self, *patterns: str) -> list[Table]:
        """The tables whose names match any of the glob `patterns`. Without patterns, all tables."""
        return [item for item in self._select_items(patterns) if isinstance(item, Table)]

    def figures(self, *patterns: str) -> list[Plot]:
        """The figures whose names match any of the glob `patterns`. Without patterns, all figures."""
        return [item for item in self._select_items(patterns) if isinstance(item, Plot)]

    def _select_items(self, patterns: Sequence[str]) -> list[ReportItem]:
        items = [item for section in self.sections for item in section.items]
        if not patterns:
            return items
        return [item for item in items if any(fnmatchcase(item.name, pattern) for pattern in patterns)]


def load_report(directory: Path | str, options: ReportOptions | None = None) -> Report:
    """Build the report of the runs under a directory.

    Args:
        directory: A runs directory, a results directory or one run. Without runs, the report has no sections.
        options: The baseline and the display names. By default, those in `directory/report.yaml` if it exists.

    Raises:
        ValueError: `directory` does not exist, a run cannot be read, or the baseline is not among the methods.
    """
    directory = Path(directory).expanduser()
    runs = read_run_collection(directory)
    options = options or find_report_options(directory)
    settings = group_settings(runs.completed, options)
    _check_baseline(settings, options)
    is_published = all(record.info.get("published") for record in runs.completed)
    published_summary = None if is_published else read_published_summary()
    return Report(runs, build_sections(settings, options, published_summary))


def build_sections(
    settings: list[Setting], options: ReportOptions, published_summary: PublishedSummary | None
) -> list[Section]:
    """Leaderboards and the user's own comparisons, then the two papers, then searches and superseded runs."""
    current_settings = [setting for setting in settings if not setting.is_superseded]
    test_settings = [setting for setting in current_settings if setting.kind == SettingKind.TEST]
    convexity_settings = [setting for setting in current_settings if setting.kind == SettingKind.CONVEXITY]

    def build_setting_sections(selected_settings: list[Setting]) -> list[Section]:
        return [_build_setting_section(setting, published_summary) for setting in selected_settings]

    sections = [
        *build_leaderboard_sections(settings, options),
        *build_setting_sections([setting for setting in test_settings if not setting.reproduces_table1]),
        _build_overview_section([setting for setting in test_settings if setting.is_primary], published_summary),
        *build_setting_sections([setting for setting in test_settings if setting.reproduces_table1]),
        *build_setting_sections(convexity_settings),
    ]
    if any(setting.is_paper_setup for setting in convexity_settings):
        sections.append(Section("scale-mechanism", "The scale mechanism", [convexity_figures.scale_figure()]))
    sections += build_setting_sections(
        [setting for setting in current_settings if setting.kind == SettingKind.VALIDATION]
    )
    sections += build_setting_sections([setting for setting in settings if setting.is_superseded])
    return [section for section in sections if section.items]


def _check_baseline(settings: list[Setting], options: ReportOptions) -> None:
    methods = [method for setting in settings for method in setting.methods]
    if methods and options.baseline and options.baseline not in (*list_method_names(settings), *options.rows):
        choices = ", ".join(sorted({method.name for method in methods}))
        raise UserError(f"baseline={options.baseline} is not a method of these runs. Choose from: {choices}.")


def _build_overview_section(primary_settings: list[Setting], published_summary: PublishedSummary | None) -> Section:
    """The tables that span data sets."""
    grids = [grid for setting in primary_settings if (grid := find_hcore_grid(setting))]
    paper_grids = [grid for grid in grids if grid.setting.is_paper_setup]
    items = [
        table1.build_summary_table(paper_grids),
        table1.build_table1("table1", grids),
        table1.build_comparison_table(paper_grids, published_summary),
        *main_test.build_main_test_tables(primary_settings),
        gains.build_recipes_table(primary_settings),
    ]
    grid_findings = [finding for grid in grids for finding in findings.describe_grid(grid)]
    return Section("overview", "Overview", drop_empty_items(items), grid_findings)


def _build_setting_section(setting: Setting, published_summary: PublishedSummary | None) -> Section:
    title, methods = setting.title, setting.methods
    items: list[ReportItem | None]
    if setting.kind == SettingKind.CONVEXITY:
        title = f"Convexification: {title}"
        items = [
            convexity.build_accuracy_table(setting, published_summary),
            convexity.build_std_table(setting),
            convexity_figures.build_convergence_plot(setting),
        ]
    elif setting.kind == SettingKind.VALIDATION:
        title = f"Search: {title}"
        items = [ranking.build_ranking_table(setting), curves.build_curves_plot(setting, methods)]
    else:
        methods = gains.select_main_methods(setting)
        items = _list_test_items(setting)
    items += [
        diagnostics.build_diagnostics_plot(setting, methods),
        convexity.build_curvature_table(setting),
        convexity_figures.build_curvature_plot(setting),
    ]
    return Section(setting.slug, title, drop_empty_items(items), findings.describe_setting(setting, methods), setting)


def _list_test_items(setting: Setting) -> list[ReportItem | None]:
    items: list[ReportItem | None] = []
    grid = find_hcore_grid(setting)
    if grid:
        if setting.is_superseded or not setting.is_primary:
            items.append(table1.build_table1(f"table1-{setting.slug}", [grid], setting.title))
        items += [table1.build_restart_grid_table(grid), *curves.build_grid_plots(grid)]
    methods = gains.select_main_methods(setting)
    is_covered_by_table1 = grid is not None and all(method.variant in (KAIMING, HCORE) for method in methods)
    items += [
        gains.build_gains_table(setting, methods, is_printed=not is_covered_by_table1),
        forest.build_gains_plot(setting, methods),
        gains.build_contrasts_table(setting, methods),
    ]
    if not (is_covered_by_table1 and grid and grid.hcore):
        items.append(curves.build_curves_plot(setting, methods))
    if len(methods) < len(setting.methods):
        items.append(gains.build_grid_table(setting))
    return [*items, cores.cores_figure(setting)]
