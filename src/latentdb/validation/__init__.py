"""Splits, samples of held-out cells, scoring and calibration."""
