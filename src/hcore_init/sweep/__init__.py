"""From Hydra overrides to launched jobs. This package trains nothing."""
