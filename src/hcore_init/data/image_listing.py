"""Lists the images of a directory with their splits and classes. Does not import torch."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hcore_init.data.checks import wrap_read_errors
from hcore_init.data.split_names import SPLIT_ALIASES, assign_test_split
from hcore_init.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")
# Tiny ImageNet keeps the images of its validation and test splits in this directory, and not in class directories.
_UNLABELED_DIRECTORY_NAME = "images"


class LabeledImage(NamedTuple):
    class_name: str
    path: Path


@dataclass(frozen=True)
class ImageListing:
    root: Path
    splits: dict[str, list[LabeledImage]]  # sorted by path
    skipped_paths: list[Path]  # files that are not images, or have no class
    unlabeled_test_directory: Path | None  # the validation split replaces it

    @property
    def image_paths(self) -> list[Path]:
        return [image.path for images in self.splits.values() for image in images]


def list_images(root: Path) -> ImageListing:
    splits: dict[str, list[LabeledImage]] = {}
    skipped_paths: list[Path] = []
    unlabeled_test_directory = None
    with wrap_read_errors(root):
        directories = _find_split_directories(root)
        for split_name, directory in directories.items():
            images, other_paths = _list_split(directory)
            if images:
                splits[split_name] = images
                skipped_paths += other_paths
            elif split_name == "test" and "validation" in directories and any(map(_has_image_suffix, other_paths)):
                unlabeled_test_directory = directory
            else:
                raise UserError(
                    f"{directory} has no images in class directories. Put them in {directory / 'CLASS'}, "
                    f"as files that end in {', '.join(IMAGE_SUFFIXES)}."
                )
    return ImageListing(root, assign_test_split(splits), skipped_paths, unlabeled_test_directory)


def _find_split_directories(root: Path) -> dict[str, Path]:
    subdirectories = [entry for entry in _list_entries(root) if entry.is_dir()] if root.is_dir() else []
    directories = {}
    for split_name, aliases in SPLIT_ALIASES.items():
        matches = [directory for directory in subdirectories if directory.name.lower() in aliases]
        if len(matches) > 1:
            raise UserError(f"Both {matches[0]} and {matches[1]} could be the {split_name} split. Rename one of them.")
        if matches:
            directories[split_name] = matches[0]
    if "train" not in directories or len(directories) < 2:
        subdirectory_names = ", ".join(directory.name for directory in subdirectories[:8]) or "none"
        raise UserError(
            f"{root} must be a directory that contains train/CLASS/ and test/CLASS/ (or val/CLASS/). "
            f"Its subdirectories: {subdirectory_names}."
        )
    return directories


def _list_split(directory: Path) -> tuple[list[LabeledImage], list[Path]]:
    """The images that have a class, and all other files."""
    entries = _list_entries(directory)
    has_class_directories = any(entry.is_dir() and entry.name != _UNLABELED_DIRECTORY_NAME for entry in entries)
    annotations_path = directory / f"{directory.name}_annotations.txt"
    is_annotated = not has_class_directories and annotations_path in entries
    annotations = _read_annotations(annotations_path) if is_annotated else None
    images, other_paths = [], []
    for entry in entries:
        for path in _iterate_files(entry):
            if not _has_image_suffix(path):
                if path != annotations_path:
                    other_paths.append(path)
            elif annotations is not None:
                if (file_name := _normalize_name(path.name)) not in annotations:
                    raise UserError(f"{annotations_path} gives no class for {path}. Add its line, or remove the image.")
                images.append(LabeledImage(annotations[file_name], path))
            elif path == entry or not has_class_directories:
                other_paths.append(path)
            else:
                images.append(LabeledImage(_normalize_name(entry.name), path))
    return images, other_paths


def _read_annotations(path: Path) -> dict[str, str]:
    """The class of each file name, in Tiny ImageNet's format: name, class and bounding box, separated by tabs."""
    classes: dict[str, str] = {}
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        fields = [_normalize_name(field.strip()) for field in line.split("\t" if "\t" in line else None)]
        if len(fields) < 2 or not fields[1]:
            raise UserError(f"{path}, line {line_number}, must have a file name and a class, separated by a tab.")
        file_name, class_name = fields[:2]
        if classes.setdefault(file_name, class_name) != class_name:
            raise UserError(f"{path}, line {line_number}, gives {file_name} a second class. Keep one of them.")
    return classes


def _has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _list_entries(directory: Path) -> list[Path]:
    """Sorted, without hidden files and those that operating systems create."""
    entries = [
        path
        for path in directory.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILE_NAMES
    ]
    return sorted(entries, key=lambda path: _normalize_name(path.name))


def _iterate_files(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (resolved_path := path.resolve()) not in ancestors:  # a symbolic link can form a cycle
        for entry in _list_entries(path):
            yield from _iterate_files(entry, (*ancestors, resolved_path))


def _normalize_name(name: str) -> str:
    """To Unicode NFC: macOS can store é as two code points."""
    return unicodedata.normalize("NFC", name)
