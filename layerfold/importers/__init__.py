"""Other formats in, Networks out. No importer knows a target."""
