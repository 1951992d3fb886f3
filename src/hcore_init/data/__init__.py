"""Data sets as in-memory tensors. This module imports nothing, so that planning a sweep does not import torch."""
