"""Augmentation, label noise, warm starts, and the options of the sequential loop."""

import math
from collections import Counter

import pytest
import torch
from scipy.stats import chi2_contingency, chisquare
from torchvision.transforms import v2

from hcore_init import records
from hcore_init.data.augmentation import CropFlip
from hcore_init.data.tensors import Data, Split
from hcore_init.training import sequential
from hcore_init.training.sampling import Sampler, split_into_batches
from hcore_init.training.trainer import Trainer
from tests.training.helpers import create_random_data, read_result_bytes, read_rows

CPU = torch.device("cpu")


@pytest.mark.parametrize(("padding", "height", "width"), [(4, 32, 32), (2, 5, 7), (0, 4, 4)])
def test_crop_flip_has_the_distribution_of_torchvision(padding, height, width):
    image, count = torch.arange(2 * height * width).view(2, height, width), 3000
    transform = v2.Compose([v2.RandomCrop((height, width), padding, padding_mode="reflect"), v2.RandomHorizontalFlip()])
    torch.manual_seed(0)
    expected = Counter(transform(image).numpy().tobytes() for _ in range(count))
    crop_flip = CropFlip(padding)
    crops = crop_flip.sample_crops(count, torch.Generator().manual_seed(0))
    actual = Counter(crop.numpy().tobytes() for crop in crop_flip.apply_crops(image.repeat(count, 1, 1, 1), crops))
    assert actual.keys() == expected.keys() and len(actual) == 2 * (2 * padding + 1) ** 2
    assert chi2_contingency([[actual[key], expected[key]] for key in actual]).pvalue > 0.01


def test_label_noise_is_uniform_fixed_across_epochs_and_only_in_training(plan_sweep):
    (spec,) = plan_sweep("label_noise=0.4").specs
    clean_split = Split(torch.zeros(5000, 1), torch.zeros(5000, dtype=torch.int64))
    sampler = Sampler(spec.config, Data(clean_split, clean_split, tuple("0123456789"), validation=clean_split), CPU)

    def get_targets(seed, epoch):
        samples = sampler.sample_epoch([seed], epoch)
        return samples.targets[0][samples.indices[0].argsort()]

    redrawn_counts = get_targets(0, 1).bincount() - torch.tensor([3000] + [0] * 9)
    assert redrawn_counts.min() > 0 and chisquare(redrawn_counts).pvalue > 0.01
    assert torch.equal(get_targets(0, 1), get_targets(0, 2)) and not torch.equal(get_targets(0, 1), get_targets(1, 1))
    assert not clean_split.targets.any()


def test_a_warm_start_repeats_one_subset_and_then_uses_all_samples(plan_sweep):
    (spec,) = plan_sweep("warm_start.fraction=0.1 warm_start.epochs=2 batch_size=8").specs
    data = create_random_data((3,), 200)
    sampler = Sampler(spec.config, data, CPU)
    first, second, third = (Counter(sampler.sample_epoch([0], epoch).indices[0].tolist()) for epoch in (1, 2, 3))
    assert first == second and list(first.values()) == [10] * 20
    assert third == Counter(range(200))
    # An initializer sees only the data that the next epoch trains on.
    subset_rows = sorted(data.normalize(data.train.inputs[list(first)]).tolist())
    assert sorted(torch.cat([inputs for inputs, _ in sampler.create_batches(0, 1)]).tolist()) == subset_rows
    assert sorted(sampler.get_example(0, 1, 256)[0].tolist()) == subset_rows
    assert len(sampler.create_batches(0, 3)) == 25


def test_the_optimizer_and_schedule_restart_after_a_warm_start(plan_sweep):
    overrides = "warm_start.fraction=0.5 warm_start.epochs=2 epochs=6 schedule=cosine optimizer=adam optimizer.lr=1e-3"
    (spec,) = plan_sweep(f"{overrides} model=mlp model.hidden=[5] batch_size=10").specs
    trainer = Trainer(spec, create_random_data((6,), 30), CPU)
    run, states = trainer.start_run(spec), []
    for _ in range(6):
        states += [trained_run.get_state().optimizer for trained_run in trainer.train_epoch([run])]
    assert [int(state["state"][0]["step"]) for state in states] == [3, 6, 3, 6, 9, 12]
    progress = [1 / 2, 1, 1 / 4, 2 / 4, 3 / 4, 1]
    expected_rates = [1e-3 * (1 + math.cos(math.pi * fraction)) / 2 for fraction in progress]
    assert [state["param_groups"][0]["lr"] for state in states] == pytest.approx(expected_rates, abs=1e-12)


@pytest.mark.parametrize("sample_count", [1, 8, 9, 10])
def test_every_sample_trains_once_and_no_batch_has_one_sample(sample_count):
    batches = split_into_batches(torch.arange(sample_count), 4)
    assert torch.cat(batches).tolist() == list(range(sample_count))
    assert min(map(len, batches)) > 1 or sample_count == 1


def test_max_gradient_norm_bounds_each_step(plan_sweep):
    (spec,) = plan_sweep("max_gradient_norm=0.01 optimizer.lr=1 optimizer.momentum=0 batch_size=30").specs
    trainer = Trainer(spec, create_random_data((1, 8, 8), 30), CPU)
    run = trainer.start_run(spec)
    initial_state = run.get_state().model
    final_state = next(trainer.train_epoch([run])).get_state().model
    assert math.hypot(*((final_state[name] - initial_state[name]).norm() for name in initial_state)) == pytest.approx(
        0.01, rel=1e-3
    )


def test_bf16_rounds_the_forward_pass_and_keeps_float32_weights(train_sweep):
    fp32_spec, bf16_spec = train_sweep("precision=fp32,bf16 epochs=1")
    losses = [read_rows(spec)[0]["train_loss"] for spec in (fp32_spec, bf16_spec)]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.02)
    assert torch.load(bf16_spec.directory / "weights.pt", weights_only=True)["fc1.weight"].dtype == torch.float32


def test_compile_runs_full_training_batches_through_one_graph(train_sweep, monkeypatch):
    graphs, compile_model = [], torch.compile

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda model, **options: compile_model(model, backend=record_graph, **options)
    )
    compiled_spec, eager_spec = (
        train_sweep(f"{overrides} init=hcore")[0] for overrides in ("compile=true", "max_gradient_norm=1000")
    )
    assert len(graphs) == 1
    assert read_rows(compiled_spec)[-1] == pytest.approx(read_rows(eager_spec)[-1], rel=1e-3)


def test_an_optimizer_that_views_its_gradients_trains_convolutions(train_sweep):
    (spec,) = train_sweep("optimizer=custom optimizer._target_=torch.optim.LBFGS +optimizer.max_iter=1 epochs=1")
    assert records.read_info(spec.directory)["status"] == "finished"


def test_channels_last_does_not_affect_initializers_and_records(train_sweep, monkeypatch):
    formats, train_step = set(), sequential.SequentialRunner.train_step

    def record_format(runner, *batch):
        formats.add(runner.runs[0].model.conv2.weight.is_contiguous(memory_format=torch.channels_last))
        return train_step(runner, *batch)

    monkeypatch.setattr(sequential.SequentialRunner, "train_step", record_format)
    _, branch = train_sweep("max_gradient_norm=1000 init=kaiming,hcore")
    (single_spec,) = train_sweep("max_gradient_norm=1000 init=hcore", "alone")
    assert formats == {True}
    assert torch.load(branch.directory / "weights.pt", weights_only=True)["conv2.weight"].is_contiguous()
    assert read_result_bytes(branch.directory) == read_result_bytes(single_spec.directory)
