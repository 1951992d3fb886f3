"""Runs and traces a model on an example input, without changing the model."""
