"""Folds, given splits and baselines."""
