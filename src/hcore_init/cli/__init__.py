"""The `hcore-train`, `hcore-report` and `hcore-wandb` commands."""
