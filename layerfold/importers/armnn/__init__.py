"""The importer of the networks that Arm NN serializes. It begins in `model`."""
