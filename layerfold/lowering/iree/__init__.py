"""IREE's compiler: its flags, the calls to it, and its failures."""
