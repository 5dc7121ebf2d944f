"""Columns of labels, and the numbers and dates that they spell."""
