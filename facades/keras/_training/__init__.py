"""Runs a model over data in batches: to predict, to evaluate and to train."""
