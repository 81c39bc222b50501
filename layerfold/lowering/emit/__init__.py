"""The typed layer over MLIR's builders: expressions, loops, tensors, buffers and dispatches."""
