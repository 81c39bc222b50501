"""CPUs: vector kernels, generated for each layer's exact shapes."""
