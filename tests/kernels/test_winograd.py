"""Winograd's transforms against a direct correlation."""

import numpy as np
import pytest

from hcore_init.kernels.cpu.winograd import compute_transforms


@pytest.mark.parametrize("tap_count", range(1, 13))
def test_transforms_compute_two_outputs_of_a_correlation(tap_count):
    generator = np.random.default_rng(tap_count)
    taps, inputs = generator.standard_normal(tap_count), generator.standard_normal(tap_count + 1)
    input_transform, filter_transform, output_transform = map(np.array, compute_transforms(tap_count))
    outputs = output_transform @ ((filter_transform @ taps) * (input_transform @ inputs))
    np.testing.assert_allclose(outputs, np.correlate(inputs, taps), rtol=1e-12)
