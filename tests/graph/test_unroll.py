import numpy as np
import pytest
import torch
from torch import nn

from hcore_init import core_numbers
from hcore_init.errors import UserError
from hcore_init.graph.conv_cores import compute_conv_core_numbers
from hcore_init.graph.unroll import ConvGeometry, unroll_convolution

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def create_random_convolution(seed):
    """A convolution with random type and options and some zero weights, and a compatible input."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    axis_count, groups = int(rng.choice([1, 2, 2, 3])), int(rng.integers(1, 4))
    kernel, stride, dilation, padding = (
        tuple(rng.integers(low, high, axis_count).tolist()) for low, high in [(1, 4), (1, 4), (1, 3), (0, 3)]
    )
    channels = (groups * rng.integers(1, 4, 2)).tolist()
    options = {"dilation": dilation, "groups": groups, "bias": False, "dtype": torch.float64}
    if seed % 3 == 0:
        output_padding = tuple(rng.integers(0, stride).tolist())
        conv = getattr(nn, f"ConvTranspose{axis_count}d")(*channels, kernel, stride, padding, output_padding, **options)
    else:
        mode = str(rng.choice(["zeros", "reflect", "replicate", "circular"]))
        stride, padding = (1, str(rng.choice(["same", "valid"]))) if seed % 5 == 0 else (stride, padding)
        conv = getattr(nn, f"Conv{axis_count}d")(*channels, kernel, stride, padding, padding_mode=mode, **options)
    conv.requires_grad_(False).weight.mul_(torch.rand(conv.weight.shape) < 0.8)
    return conv, torch.randn(1, channels[0], *rng.integers(5, 11 - axis_count, axis_count), dtype=torch.float64)


@pytest.mark.parametrize("seed", range(90))
def test_unrolled_matrix_matches_convolution_and_tiled_cores(seed):
    conv, sample = create_random_convolution(seed)
    weight, geometry, output = conv.weight.numpy(), ConvGeometry.from_module(conv, sample.shape), conv(sample)
    matrix = unroll_convolution(weight, geometry)
    np.testing.assert_allclose(matrix @ sample.numpy().ravel(), output.numpy().ravel(), atol=1e-12)
    assert geometry.compute_output_shape(conv.kernel_size) == output.shape[2:]
    for sign, min_size in [(1, 2), (-1, 2), (1, 1), (1, 3)]:
        expected = core_numbers((sign * matrix).maximum(0), min_size)
        np.testing.assert_allclose(compute_conv_core_numbers(sign * weight, geometry, min_size), expected, rtol=1e-10)


def test_wide_layer_matches_unrolled_cores():
    weight, geometry = np.random.default_rng(0).normal(size=(9, 70, 3, 3)), ConvGeometry((7, 6), padding=1)
    expected = core_numbers(unroll_convolution(weight, geometry).maximum(0))
    np.testing.assert_allclose(compute_conv_core_numbers(weight, geometry), expected, rtol=1e-10)


def test_transposed_convolution_with_output_size_argument():
    conv, sample = nn.ConvTranspose1d(2, 3, 3, stride=3, bias=False).requires_grad_(False), torch.randn(2, 4)
    output = conv(sample, output_size=[14])
    matrix = unroll_convolution(conv.weight.numpy(), ConvGeometry.from_module(conv, sample.shape, output.shape))
    np.testing.assert_allclose(matrix @ sample.numpy().ravel(), output.numpy().ravel(), atol=1e-6)


def test_kernel_that_reads_only_padding_has_zero_cores():
    geometry = ConvGeometry((1,), padding=1, dilation=2)
    assert compute_conv_core_numbers(np.ones((2, 1, 2)), geometry).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("shape", "message"), [((5,), "cannot convolve"), ((2, 9), "too small"), ((10**5, 10**5), "limit")]
)
def test_incompatible_input_shape_raises(shape, message):
    with pytest.raises(UserError, match=message):
        compute_conv_core_numbers(np.ones((2, 2, 3, 3)), ConvGeometry(shape))
