"""Residual networks for small images (He et al., 2016): a 3×3 stem of stride 1, with no pooling after it."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn
from torchvision.models.resnet import BasicBlock

from hcore_init.errors import UserError
from hcore_init.models.networks import unpack_image_shape


def build_cifar_resnet(
    input_shape: Sequence[int], num_classes: int, channels: Sequence[int], blocks_per_stage: int
) -> nn.Sequential:
    """A ResNet of basic blocks, with torchvision's layer names and initialization.

    Args:
        input_shape: The channels, height and width of a sample.
        num_classes: The number of logits.
        channels: The width of each stage. Each stage after the first halves the resolution.
        blocks_per_stage: The number of blocks in a stage, with two convolutions each.
    """
    if not channels or blocks_per_stage < 1:
        raise UserError(f"model.channels={channels} and model.blocks_per_stage={blocks_per_stage} give no blocks.")
    image_channels, _, _ = unpack_image_shape(input_shape)
    in_channels = channels[0]
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(image_channels, in_channels, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(in_channels),
        relu=nn.ReLU(inplace=True),
    )
    for index, out_channels in enumerate(channels, 1):
        stride = 1 if index == 1 else 2
        layers[f"layer{index}"] = _build_stage(in_channels, out_channels, stride, blocks_per_stage)
        in_channels = out_channels
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(in_channels, num_classes))
    model = nn.Sequential(layers)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return model


def _build_stage(in_channels: int, out_channels: int, stride: int, block_count: int) -> nn.Sequential:
    projection = None
    if stride != 1:
        convolution = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)
        projection = nn.Sequential(convolution, nn.BatchNorm2d(out_channels))
    first_block = BasicBlock(in_channels, out_channels, stride, projection)
    return nn.Sequential(first_block, *(BasicBlock(out_channels, out_channels) for _ in range(block_count - 1)))
