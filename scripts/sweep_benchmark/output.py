"""Tables and the chart of the benchmark's results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from tabulate import tabulate

from sweep_benchmark.cases import BenchmarkCase
from sweep_benchmark.coordinator import TimingResult

ENGINE_COLOR, BASELINE_COLOR = "#0072b2", "#999999"


def print_results(case: BenchmarkCase, results: Sequence[TimingResult]) -> None:
    """Print the table and the comparisons of the implementations that completed at least one round."""
    results = [result for result in results if result.microseconds]
    if not results:
        return
    medians = {result.implementation.label: median(result.microseconds) for result in results}
    baseline = results[0].implementation.label
    rows = [_format_row(result, medians[baseline]) for result in results]
    headers = "", "µs, median", "Range", f"Speed-up over {baseline}", "Outside the steps, ms", "Peak GB"
    print(f"\n{tabulate(rows, headers, 'github', disable_numparse=True)}\n")
    for label, baselines in case.comparisons.items():
        measured_baselines = [baseline for baseline in baselines if baseline in medians]
        if label in medians and measured_baselines:
            fastest_baseline = min(measured_baselines, key=medians.__getitem__)
            ratio = medians[label] / medians[fastest_baseline]
            print(f"[{label}] takes {ratio:.3f} times as long as [{fastest_baseline}]: a speed-up of {1 / ratio:.2f}x")


def _format_row(result: TimingResult, baseline_microseconds: float) -> list[str]:
    microseconds = result.microseconds
    return [
        result.implementation.label,
        f"{median(microseconds):.4g}",
        f"{min(microseconds):.4g} to {max(microseconds):.4g}",
        f"{baseline_microseconds / median(microseconds):.2f}x",
        f"{median(result.overhead_milliseconds):.2f}" if result.overhead_milliseconds else "",
        f"{result.peak_memory_bytes / 1e9:.2f}",
    ]


def draw_chart(results_by_case: Mapping[str, Sequence[TimingResult]], path: Path) -> None:
    """Draw one panel of bars for each case."""
    import matplotlib.pyplot as plt

    panel_count = len(results_by_case)
    figure, (panels,) = plt.subplots(
        1, panel_count, figsize=(5.2 * panel_count, 3), layout="constrained", squeeze=False
    )
    for axes, (case_name, results) in zip(panels, results_by_case.items(), strict=True):
        measured_results = [result for result in results if result.microseconds]
        bars = axes.barh(
            [result.implementation.label for result in measured_results],
            [median(result.microseconds) for result in measured_results],
            color=[ENGINE_COLOR if result.implementation.is_engine else BASELINE_COLOR for result in measured_results],
        )
        axes.bar_label(bars, fmt="%.3g", padding=2)
        axes.set(title=f"{case_name.upper()} network", xlabel="µs per sample and run (lower is better)")
        axes.margins(x=0.15)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
