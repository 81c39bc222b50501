"""The kernels for attention and for rotary embeddings."""
