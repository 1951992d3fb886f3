"""Time the initializers against training steps of the same model, and `core_numbers` at two sizes.

All times are CPU seconds on one thread.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import psutil
import torch
import torchvision
from scipy import sparse
from tabulate import tabulate
from torch import Tensor, nn

from hcore_init import core_numbers, dash_, fire_, gradinit_, hcore_normal_, redo_

MODEL_NAMES = {"ResNet-18": "resnet18", "ResNet-50": "resnet50", "ViT-B/16": "vit_b_16"}
SECTIONS = ("hcore", "methods", "cores")
STEP_BATCH_SIZE = 64
BATCH_COUNT = 2  # the batches that DASH and GradInit get

type ImageBatch = tuple[Tensor, Tensor]


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def create_batch(batch_size: int, image_size: int = 224) -> ImageBatch:
    return torch.randn(batch_size, 3, image_size, image_size), torch.arange(batch_size)


def compute_loss(model: nn.Module, batch: ImageBatch) -> Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def measure_step_seconds(model: nn.Module, batch_size: int) -> float:
    """The time of one SGD step at `batch_size`, scaled to `STEP_BATCH_SIZE`."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def run_step(batch: ImageBatch) -> None:
        optimizer.zero_grad()
        compute_loss(model, batch).backward()
        optimizer.step()

    run_step(create_batch(2))
    return measure_seconds(partial(run_step, create_batch(batch_size))) * STEP_BATCH_SIZE / batch_size


def get_peak_memory_bytes() -> int:
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


def measure_hcore_row(title: str, batch_size: int) -> tuple[object, ...]:
    """Call this in a new process, so that the peak memory is that of `hcore_normal_`."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    hcore_normal_(nn.Conv2d(3, 4, 3), torch.randn(1, 3, 8, 8))  # compiles the peeling
    model, (images, _) = torchvision.models.get_model(MODEL_NAMES[title]), create_batch(2)
    initial_memory_bytes = psutil.Process().memory_info().rss
    init_seconds = measure_seconds(partial(hcore_normal_, model, images[:1]))
    extra_megabytes = round((get_peak_memory_bytes() - initial_memory_bytes) / 1e6)
    with torch.no_grad():
        assert model(images).isfinite().all()
    step_seconds = measure_step_seconds(torchvision.models.get_model(MODEL_NAMES[title]), batch_size)
    return title, init_seconds, step_seconds, batch_size, init_seconds / step_seconds, extra_megabytes


def print_hcore_table(titles: list[str], is_full: bool) -> None:
    jobs = [(title, STEP_BATCH_SIZE if is_full or title == "ResNet-18" else 8) for title in titles]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.starmap(measure_hcore_row, jobs, chunksize=1)
    headers = "224×224", "hcore_normal_ (s)", "Step of 64 (s)", "Timed at batch", "Steps", "Extra memory (MB)"
    print(tabulate(rows, headers, "github", floatfmt=".2f"), end="\n\n")


def run_gradient_passes(model: nn.Module, batches: list[ImageBatch], is_second_order: bool = False) -> None:
    """Compute the gradient of the loss on each batch and, if `is_second_order`, the gradient of that one's norm."""
    parameters = list(model.parameters())
    for batch in batches:
        gradients = torch.autograd.grad(compute_loss(model, batch), parameters, create_graph=is_second_order)
        if is_second_order:
            torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients).sqrt(), parameters)


def print_methods_table(is_full: bool) -> None:
    """FIRE and ReDo against one training step, and DASH and GradInit against the gradient passes that they need."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    batch_size = STEP_BATCH_SIZE if is_full else 16
    batches = [create_batch(batch_size) for _ in range(BATCH_COUNT)]
    images, _ = create_batch(STEP_BATCH_SIZE)

    def measure_on_new_model(function: Callable[..., object], *args: object, **options: object) -> float:
        return measure_seconds(partial(function, torchvision.models.resnet18(), *args, **options))

    def measure_redo() -> float:
        model = torchvision.models.resnet18()
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.bias.data[::10] = -30  # makes a tenth of the units dormant
        return measure_seconds(partial(redo_, model, images))

    small_batch = create_batch(2, image_size=32)  # for the imports and compilation of the first calls
    measure_on_new_model(redo_, small_batch[0])
    measure_on_new_model(gradinit_, batches=[small_batch])
    step = "one step at batch 64", measure_step_seconds(torchvision.models.resnet18(), STEP_BATCH_SIZE)
    pass_seconds = measure_on_new_model(run_gradient_passes, batches)
    second_order_seconds = measure_on_new_model(run_gradient_passes, batches, is_second_order=True)
    passes = f"gradient passes at batch {batch_size}"
    # A bound that always holds, or never, makes every iteration of GradInit take the same branch.
    measure_gradinit = partial(measure_on_new_model, gradinit_, batches=batches, step_size=1e-7)
    rows = [
        ("fire_", measure_on_new_model(fire_), *step),
        ("redo_, on 64 samples", measure_redo(), *step),
        ("dash_", measure_on_new_model(dash_, batches=batches), f"{BATCH_COUNT} {passes}", pass_seconds),
        (
            "gradinit_, within the bound",
            measure_gradinit(max_gradient_norm=1e6),
            f"{2 * BATCH_COUNT} {passes}",
            2 * pass_seconds,
        ),
        (
            "gradinit_, above the bound",
            measure_gradinit(max_gradient_norm=1e-6),
            f"{BATCH_COUNT} second-order {passes}",
            second_order_seconds,
        ),
    ]
    headers = "ResNet-18, 224×224", "Time (s)", "Reference", "Reference (s)", "Ratio"
    print(tabulate([(*row, row[1] / row[3]) for row in rows], headers, "github", floatfmt=".2f"), end="\n\n")


def create_hypergraph(edge_count: int, mean_degree: int | None) -> np.ndarray | sparse.csr_array:
    """A random square incidence matrix, which is dense if `mean_degree` is None."""
    rng = np.random.default_rng(0)
    if mean_degree is None:
        vertex_count = round(edge_count**0.5)
        return rng.random((vertex_count, vertex_count))
    vertex_count = edge_count // mean_degree
    weights = rng.random(edge_count)
    rows, columns = rng.integers(0, vertex_count, (2, edge_count))
    return sparse.csr_array((weights, (rows, columns)), (vertex_count, vertex_count))


def measure_cores_row(mean_degree: int | None) -> tuple[object, ...]:
    graphs = [create_hypergraph(edge_count, mean_degree) for edge_count in (10**6, 10**7)]
    timings = [[measure_seconds(partial(core_numbers, graph)) for graph in graphs] for _ in range(3)]
    small_seconds, large_seconds = np.min(timings, axis=0)
    title = f"sparse, {mean_degree} edges a vertex" if mean_degree else "dense"
    return title, small_seconds, large_seconds, large_seconds / small_seconds


def print_cores_table() -> None:
    headers = "core_numbers, best of 3", "1M edges (s)", "10M edges (s)", "Ratio"
    print(tabulate(map(measure_cores_row, (10, 100, None)), headers, "github", floatfmt=".3g"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--models", nargs="*", choices=list(MODEL_NAMES), default=list(MODEL_NAMES))
    parser.add_argument("--full", action="store_true", help="time everything at batch 64, and not at 8 or 16")
    arguments = parser.parse_args()
    if "hcore" in arguments.sections:
        print_hcore_table(arguments.models, arguments.full)
    if "methods" in arguments.sections:
        print_methods_table(arguments.full)
    if "cores" in arguments.sections:
        print_cores_table()


if __name__ == "__main__":
    main()
