"""What the kernels of CPUs and of GPUs share: fusion, post-ops, weights and slices of channels."""
