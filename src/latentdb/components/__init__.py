"""Factors, for people and for other programs."""
