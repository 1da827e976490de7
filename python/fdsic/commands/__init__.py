"""One module for each `fdsic` subcommand, with `add_arguments(parser)` and `run(args) -> int`."""
