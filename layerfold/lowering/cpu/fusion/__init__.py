"""What shares a kernel with a layer: its post-ops, and other layers depth first."""
