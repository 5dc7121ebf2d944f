"""Turn tables into a probabilistic database."""
