"""A package, so that its tests share one cluster and then close it."""
