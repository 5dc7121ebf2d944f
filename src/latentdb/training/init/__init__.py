"""The parameters that a fit starts from."""
