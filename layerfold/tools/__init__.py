"""The `layerfold` command, a file for each subcommand."""
