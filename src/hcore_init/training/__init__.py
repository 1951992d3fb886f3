"""Trains a list of runs and records them. `cohort.py` is the entry point. This package does not import `sweep`."""
