"""The `fdsic` command. Each subcommand is a module in `commands`, imported only when chosen."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from fdsic_core.output.console import run_command

COMMANDS = {
    "demo": "cancel the self-interference of a simulated radio",
    "cancel": "cancel the self-interference in a recording",
    "inspect": "say what is in a tx and rx pair, and what limits its cancellation",
    "sweep": "plot cancellation against level, bandwidth or calibration length",
    "link": "receive a remote signal under self-interference and count its bit errors",
    "bench": "measure whether this machine keeps up with the radio",
    "companion": "start GNU Radio Companion with these blocks",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    return run_command("fdsic", lambda: _dispatch(words))


def _dispatch(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="fdsic",
        description="Remove a full-duplex radio's own transmission from what it receives.",
        epilog="Start with `fdsic demo`. `fdsic COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f".commands.{name}", __package__)
            subparser.description = module.__doc__
            subparser.set_defaults(run=module.run)
            module.add_arguments(subparser)
    args = parser.parse_args(words)
    if args.version:
        from fdsic_core import __version__

        print(f"fdsic {__version__}")
        return 0
    if "run" not in args:
        parser.print_help()
        return 2
    try:
        return int(args.run(args))
    except ImportError as error:
        from .installation import explain

        raise explain(error) from error


if __name__ == "__main__":
    sys.exit(main())
