"""From a source to a Model. The public functions are in `api`.

MLIR is imported only where it is used, so that a model found in the cache needs none of it.
"""
