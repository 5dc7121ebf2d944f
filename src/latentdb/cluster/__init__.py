"""Fitting on a Dask cluster: one objective over shards, or whole fits side by side.

Dask is imported only once a cluster is asked for.
"""
