"""What the machine that builds gr-fdsic has. Run as a script, it names the missing packages."""

import importlib.metadata
import os
import re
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


def missing_requirements() -> list[str]:
    project = tomllib.loads(Path(__file__).parent.with_name("pyproject.toml").read_text())[
        "project"
    ]
    missing = []
    for requirement in project["dependencies"]:
        name, _, least = requirement.partition(">=")
        try:
            if _numbers(importlib.metadata.version(name)) < _numbers(least):
                missing.append(requirement)
        except importlib.metadata.PackageNotFoundError:
            missing.append(requirement)
    return missing


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


if __name__ == "__main__" and (wanted := missing_requirements()):
    system = ["--user", "--break-system-packages"] if sys.prefix == "/usr" else []
    pip = [sys.executable, "-m", "pip", "install", *system, *wanted, *numpy_limit()]
    print(f"\ngr-fdsic needs Python packages that are missing. Run:\n\n  {shlex.join(pip)}\n")
