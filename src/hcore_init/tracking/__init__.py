"""Weights & Biases logging. The records on disk are the source, and each W&B run is a copy of one.

`tracker` is the entry point, `sender` its background thread, and `client` the only module that logs through W&B.
`metadata` and `history` convert a record to W&B's fields, `agent` supports `wandb agent`, and `dashboard` saves the
workspace.
"""
