"""Writing a Network in the formats of other tools."""
