"""The initialization that keeps the weights from the model's constructor."""

from typing import Any

from torch import nn


def default_(model: nn.Module, example_input: Any = None) -> None:
    """Change nothing. Built-in layers keep PyTorch's initialization, and a pretrained model keeps its weights."""
