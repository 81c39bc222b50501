"""The scales, tables and fixed-point arithmetic that the reference and the lowerings share."""
