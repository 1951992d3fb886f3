"""Any model of the optional `timm` package, sized for the data set."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from torch import nn

from hcore_init.errors import UserError
from hcore_init.models.networks import unpack_image_shape


def build_timm_model(
    input_shape: Sequence[int], num_classes: int, architecture: str, pretrained: bool = False, **options: Any
) -> nn.Module:
    """`timm.create_model(architecture, pretrained, **options)`, with the data's channels, size and classes."""
    try:
        import timm
    except ImportError as error:
        raise UserError("model=timm needs the timm package. Install it with: pip install timm") from error

    channel_count, height, width = unpack_image_shape(input_shape)
    source, model_name = timm.models.parse_model_name(architecture)
    shape_options: dict[str, Any] = {"in_chans": channel_count}
    if source is None:  # a name in timm's registry, and not a Hub repository or a directory
        if not timm.is_model(model_name):
            suggestions = ", ".join(get_close_matches(model_name, timm.list_models())) or "see timm.list_models()"
            raise UserError(f"model.architecture={architecture} is not a timm model. Nearest names: {suggestions}.")
        pretrained_config = timm.get_pretrained_cfg(model_name)
        if pretrained_config is not None and pretrained_config.fixed_input_size:
            shape_options["img_size"] = height if height == width else (height, width)
    model: nn.Module = timm.create_model(architecture, pretrained, num_classes=num_classes, **shape_options | options)
    return model
