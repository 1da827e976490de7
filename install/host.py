"""What the machine that builds gr-fdsic has. Run as a script, it prints a requirements.txt."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path


def _output(*command: str | Path) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def has_gnuradio() -> bool:
    """A conda Python can use only its own environment's."""
    own = Path(sys.base_prefix, "bin")
    conda = Path(sys.base_prefix, "conda-meta").is_dir()
    return bool(shutil.which("gnuradio-config-info", path=own if conda else None))


def has_compiler() -> bool:
    return _output(*shlex.split(os.environ.get("CXX") or "c++"), "--version") is not None


def numpy_limit() -> list[str]:
    """A GNU Radio that was built on NumPy 1 fails to import under NumPy 2."""
    if not has_gnuradio():
        return []
    python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
    version = _output(python, "-I", "-c", "import numpy; print(numpy.__version__)")
    return ["numpy<2"] if version and version.startswith("1.") else []


if __name__ == "__main__":
    pyproject = tomllib.loads(Path(__file__).parent.with_name("pyproject.toml").read_text())
    print(*pyproject["project"]["dependencies"], *numpy_limit(), sep="\n")
