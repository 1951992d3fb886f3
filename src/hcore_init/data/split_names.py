"""The names under which users store each split, as directories or as arrays. Does not import torch."""

SPLIT_ALIASES = {
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "validation": ("val", "valid", "validation"),
}


def assign_test_split[Source](sources: dict[str, Source]) -> dict[str, Source]:
    """Use the validation split as the test split if there is no other."""
    if "test" in sources:
        return sources
    return {"test" if name == "validation" else name: source for name, source in sources.items()}
