"""Predictions, suggestions, samples and explanations, as frames."""
