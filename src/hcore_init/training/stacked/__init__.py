"""Trains several runs of one architecture as a single model."""
