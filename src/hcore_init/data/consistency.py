"""Validates the result of every loader: each split is usable, and consistent with the training split."""

import logging

import torch
from torch import Tensor

from hcore_init.data.scales import describe_scale_mismatch
from hcore_init.data.tensors import Data, Split, iterate_chunk_slices
from hcore_init.errors import UserError

logger = logging.getLogger(__name__)

# A class with fewer samples than this can be missing from a split by chance.
_MIN_COMMON_CLASS_SIZE = 5
# A common class that training lacks is an error if it has at least this fraction of a split's samples.
_MIN_UNTRAINED_CLASS_FRACTION = 0.05
# The labels that scikit-learn, Hugging Face and PyTorch's `ignore_index` give to unlabeled samples.
_MISSING_LABEL_MARKERS = ("-1", "-100")
# Above this many training samples, mostly distinct labels indicate a regression target, as in scikit-learn.
_MAX_SIZE_WITH_DISTINCT_LABELS = 20


def check_data(data: Data, source: str) -> None:
    """Raise `UserError`, starting with `source`, if training on `data` would give a meaningless result."""
    for name, split in data.splits.items():
        if mismatch_message := _describe_invalid_split(split, len(data.classes)):
            raise UserError(f"{source}: the {name} split {mismatch_message}")
    train_class_count = len(data.train.targets.unique())
    if train_class_count < 2 or len(data.test) < 2:
        raise UserError(
            f"{source} has {train_class_count} training class(es) and {len(data.test)} test sample(s). "
            "Give at least two of each."
        )
    for name, split in data.splits.items():
        if split is not data.train and (mismatch_message := _describe_mismatch(data, split, name)):
            raise UserError(f"{source}: {mismatch_message}")
    train_counts = _count_classes(data, data.train)
    if marker := _find_missing_label_marker(train_counts):
        raise UserError(
            f"{source} has the label {marker} beside classes numbered from 0, which marks unlabeled samples. "
            "Remove those samples, or give them a non-negative label if they are a class."
        )
    if untrained_classes := [name for name, count in train_counts.items() if count == 0]:
        logger.warning(
            f"{source}: no training sample for {len(untrained_classes)} class(es), such as {untrained_classes[0]!r}."
        )


def _describe_invalid_split(split: Split, class_count: int) -> str | None:
    inputs, targets = split.inputs, split.targets
    if targets.dtype != torch.int64 or targets.shape != inputs.shape[:1] or inputs.numel() == 0:
        return (
            f"has inputs of shape {tuple(inputs.shape)} and {targets.dtype} targets of shape {tuple(targets.shape)}. "
            "Give at least one sample, and one int64 target for each."
        )
    if targets.min() < 0 or targets.max() >= class_count:
        return (
            f"has targets from {int(targets.min())} to {int(targets.max())}. "
            f"With {class_count} classes, they must lie between 0 and {class_count - 1}."
        )
    chunks = [inputs[chunk_slice] for chunk_slice in iterate_chunk_slices(inputs.shape)]
    if inputs.is_floating_point() and not all(chunk.isfinite().all() for chunk in chunks):
        return "has inputs that are NaN or infinite. Replace those values, or remove their samples."
    if len(targets.unique()) > 1 and all((chunk == inputs[0]).all() for chunk in chunks):
        return (
            f"is constant: all {len(split):,} samples are identical, so nothing distinguishes their classes. "
            "Check how the data was converted and saved."
        )
    return None


def _describe_mismatch(data: Data, split: Split, split_name: str) -> str | None:
    sample_shape = tuple(split.inputs.shape[1:])
    # The lengths of sequences of token ids may differ, and their magnitudes have no meaning.
    has_token_ids = data.mean is None and not data.train.inputs.is_floating_point()
    if not has_token_ids and sample_shape != data.input_shape:
        return (
            f"a training sample has shape {data.input_shape}, and a {split_name} sample has shape {sample_shape}. "
            "Save both splits with the same shape."
        )
    mismatch_message = _describe_class_mismatch(
        _count_classes(data, data.train), _count_classes(data, split), split_name
    )
    if mismatch_message or has_token_ids:
        return mismatch_message
    return describe_scale_mismatch(data.train.inputs, split.inputs, data.source_offset, split_name)


def _describe_class_mismatch(train_counts: dict[str, int], split_counts: dict[str, int], split_name: str) -> str | None:
    train_classes = [name for name, count in train_counts.items() if count]
    split_classes = [name for name, count in split_counts.items() if count]
    extra_classes = [name for name in split_classes if not train_counts[name]]
    train_size = sum(train_counts.values())
    if extra_classes and train_size > _MAX_SIZE_WITH_DISTINCT_LABELS and 2 * len(train_classes) > train_size:
        return (
            f"its {train_size:,} training samples have {len(train_classes):,} distinct labels, and the {split_name} "
            f"split has {len(extra_classes):,} more, so the labels are measurements or identifiers. Only "
            "classification is supported: give a class for each sample, for example by binning the values."
        )
    hint = "Label both splits with the same classes."
    if extra_classes == split_classes:
        return (
            f"the {split_name} split shares no class with the train split: it has {_format_names(split_classes)}, "
            f"and train has {_format_names(train_classes)}. {hint}"
        )
    train_spellings = {_normalize_spelling(name): name for name in train_classes}
    for name in extra_classes:
        if train_name := train_spellings.get(_normalize_spelling(name)):
            return f"the class {name!r} of the {split_name} split is spelled {train_name!r} in train. {hint}"
    # Shifted or renamed labels leave a common class without a counterpart on both sides.
    size_ratio = sum(split_counts.values()) / train_size
    common_extra_classes = [name for name in extra_classes if split_counts[name] >= _MIN_COMMON_CLASS_SIZE]
    common_missing_classes = [
        name
        for name in train_classes
        if not split_counts[name] and train_counts[name] * size_ratio >= _MIN_COMMON_CLASS_SIZE
    ]
    if common_extra_classes and common_missing_classes:
        return (
            f"the labels of the {split_name} split are shifted or renamed: only it has the class(es) "
            f"{_format_names(common_extra_classes)}, and only train has {_format_names(common_missing_classes)}. "
            f"{hint}"
        )
    split_size = sum(split_counts.values())
    for name in common_extra_classes:
        if split_counts[name] >= _MIN_UNTRAINED_CLASS_FRACTION * split_size:
            return (
                f"{split_counts[name]:,} of the {split_size:,} {split_name} samples have the label {name!r}, which no "
                "training sample has, so no model can predict it. Remove those samples, or add that class to train."
            )
    return None


def _find_missing_label_marker(train_counts: dict[str, int]) -> str | None:
    """The one of `_MISSING_LABEL_MARKERS` that is the only class besides 0 to K - 1, if there is one."""
    if train_counts.keys() <= {"-1", "0", "1"} and train_counts.get("-1"):
        return None  # signed classes, as in sentiment analysis
    other_classes = train_counts.keys() - {str(index) for index in range(len(train_counts) - 1)}
    return next((marker for marker in _MISSING_LABEL_MARKERS if other_classes == {marker}), None)


def _count_classes(data: Data, split: Split) -> dict[str, int]:
    """The number of samples for each class name."""
    counts: Tensor = split.targets.bincount(minlength=len(data.classes))
    counts_by_name = dict.fromkeys(data.classes, 0)
    for name, count in zip(data.classes, counts.tolist(), strict=True):
        counts_by_name[name] += count  # two classes can have one name, as in ImageNet
    return counts_by_name


def _normalize_spelling(class_name: str) -> str:
    return " ".join(str(class_name).casefold().replace("_", " ").split())


def _format_names(names: list[str], max_count: int = 3) -> str:
    text = ", ".join(map(repr, names[:max_count]))
    return f"{text}, ..." if len(names) > max_count else text
