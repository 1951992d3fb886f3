"""The user's own images, in train/CLASS/ and test/CLASS/."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from hcore_init.data.image_decoding import ImageFormat, choose_image_format, decode_image
from hcore_init.data.image_listing import ImageListing, LabeledImage, list_images
from hcore_init.data.normalization import compute_normalization
from hcore_init.data.splitting import create_permutation
from hcore_init.data.tensors import Data, Split, iterate_chunk_slices

logger = logging.getLogger(__name__)


def folder(
    data_dir: Path,
    path: str,
    image_size: int | Sequence[int] | None,
    max_side: int,
    channels: int | None,
    split_seed: int,
) -> Data:
    """The target of `dataset=folder`. `configs/dataset/folder.yaml` describes the options."""
    listing = list_images(Path(path))
    _log_skipped_files(listing)
    image_format = choose_image_format(listing, image_size, max_side, channels)
    # Classes come from all splits, so that one that is missing from a split shifts no labels.
    classes = tuple(sorted({image.class_name for images in listing.splits.values() for image in images}))
    splits = {}
    for split_name, images in listing.splits.items():
        shuffled_images = [images[index] for index in create_permutation(len(images), split_seed).tolist()]
        splits[split_name] = _decode_split(split_name, shuffled_images, image_format, classes)
    train_inputs = splits["train"].inputs
    chunks = (train_inputs[chunk_slice] for chunk_slice in iterate_chunk_slices(train_inputs.shape))
    normalization = compute_normalization(chunks, allow_offset=False)
    metadata = {"image_shape": list(image_format.shape), "skipped_files": len(listing.skipped_paths)}
    return normalization.create_data(splits, classes, metadata=metadata)


def _decode_split(name: str, images: list[LabeledImage], image_format: ImageFormat, classes: Sequence[str]) -> Split:
    inputs = np.empty((len(images), *image_format.shape), image_format.dtype)
    for index, image in enumerate(tqdm(images, f"Reading {name} images", delay=2, disable=None)):
        inputs[index] = decode_image(image.path, image_format)
    class_indices = {class_name: index for index, class_name in enumerate(classes)}
    return Split(torch.from_numpy(inputs), torch.tensor([class_indices[image.class_name] for image in images]))


def _log_skipped_files(listing: ImageListing) -> None:
    if listing.unlabeled_test_directory:
        logger.warning(f"{listing.unlabeled_test_directory} has no labels, so the validation split is the test split.")
    if listing.skipped_paths:
        logger.warning(
            f"Skipped {len(listing.skipped_paths):,} file(s) that are not images in a class directory, "
            f"such as {listing.skipped_paths[0]}."
        )
