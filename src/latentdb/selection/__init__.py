"""Candidates, the tuner, ensembles and the refit: the path from a database to a model."""
