"""Fused kernels for stacked layers."""
