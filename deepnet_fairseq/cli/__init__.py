"""The `deepnet` command: one thin module for each subcommand."""
