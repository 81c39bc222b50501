"""Matrix products and convolutions, and the microkernel that they share."""
