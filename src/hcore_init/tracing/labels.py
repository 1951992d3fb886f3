"""Integer labels for the elements of tensors."""

import torch
from torch import Tensor

from hcore_init.errors import UserError


class ElementLabels:
    """Maps each element of a tensor's storage to an integer, which is 0 until it is assigned.

    The labels belong to the storage, so views of a tensor and in-place writes need no special handling.
    """

    def __init__(self) -> None:
        # An int is the label of every element of that storage.
        self._labels_by_storage: dict[torch.UntypedStorage, Tensor | int] = {}

    def __getitem__(self, tensor: Tensor) -> Tensor:
        labels = self._get_storage_labels(tensor)
        if isinstance(labels, int):
            return torch.tensor(labels).expand(tensor.shape)
        return labels.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def __setitem__(self, tensor: Tensor, labels: Tensor | int) -> None:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_complex():
            raise UserError(
                "The model computes with sparse, nested or complex tensors. Trace a submodule without them."
            )
        storage = tensor.untyped_storage()
        element_count = storage.nbytes() // tensor.element_size()
        if isinstance(labels, int) and tensor.numel() == element_count:
            self._labels_by_storage[storage] = labels
            return
        previous_labels = self._get_storage_labels(tensor)
        if isinstance(previous_labels, int):
            self._labels_by_storage[storage] = torch.full((element_count,), previous_labels)
        self[tensor].copy_(torch.as_tensor(labels))

    def list_labels(self, tensor: Tensor) -> list[int]:
        """The distinct nonzero labels of the elements of `tensor`, in ascending order."""
        labels = self._get_storage_labels(tensor)
        distinct_labels = [labels] if isinstance(labels, int) else self[tensor].unique().tolist()
        return [label for label in distinct_labels if label != 0]

    def has_labels(self, tensor: Tensor) -> bool:
        """Whether any element of `tensor` has a nonzero label."""
        labels = self._get_storage_labels(tensor)
        return bool(labels if isinstance(labels, int) else self[tensor].any())

    def _get_storage_labels(self, tensor: Tensor) -> Tensor | int:
        if tensor.layout != torch.strided:
            return 0
        return self._labels_by_storage.get(tensor.untyped_storage(), 0)
