"""Start GNU Radio Companion so that it finds this installation's blocks and Python packages."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from fdsic_core.errors import InputError

from ..installation import PACKAGE

BLOCK_FOLDERS = ("grc", "share/gnuradio/grc/blocks")  # in a checkout, and under a prefix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("flowgraphs", nargs="*", metavar="FILE.grc", help="to open")
    parser.add_argument(
        "--compile", action="store_true", help="run grcc on them instead, into this folder"
    )


def run(args: argparse.Namespace) -> int:
    name = "grcc" if args.compile else "gnuradio-companion"
    program = shutil.which(name, path=Path(sys.base_prefix, "bin")) or shutil.which(name)
    if program is None:
        raise InputError(f"{name} is not installed (Debian: gnuradio; conda-forge: gnuradio-grc)")
    additions = {"GRC_BLOCKS_PATH": _blocks(), "PYTHONPATH": PACKAGE.parents[1]}
    environment = os.environ | {
        key: os.pathsep.join(filter(None, [str(path), os.environ.get(key)]))
        for key, path in additions.items()
    }
    os.dup2(sys.stdout.fileno(), 1)  # which `run_command` had pointed at stderr
    # Companion's first line names the system's Python, which does not see a venv.
    os.execve(sys.executable, [sys.executable, program, *args.flowgraphs], environment)


def _blocks() -> Path:
    for parent in PACKAGE.resolve().parents:
        for folder in BLOCK_FOLDERS:
            if (parent / folder / "fdsic_canceller.block.yml").is_file():
                return parent / folder
    raise InputError("the block definitions are not installed; see docs/install.md")
