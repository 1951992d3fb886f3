"""The normalization statistics in the form that the CPU and CUDA gather kernels read."""

from collections.abc import Sequence

import torch
from torch import Tensor


def flatten_normalization(
    mean: Tensor | None, std: Tensor | None, shape: Sequence[int], device: torch.device
) -> Tensor:
    """`[2, features]`: the mean and the standard deviation of each feature of a sample."""
    if mean is None or std is None:
        mean, std = torch.zeros(()), torch.ones(())
    return torch.stack([statistic.to(device, torch.float32).expand(*shape).flatten() for statistic in (mean, std)])
