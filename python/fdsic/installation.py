"""Why an import failed, and how to put the installation right."""

import importlib.util
import re
import shlex
import sys
import sysconfig
from pathlib import Path

from fdsic_core.errors import REBUILD, InstallationError

PACKAGE = Path(__file__).parent
REQUIREMENTS = PACKAGE / "requirements.txt"  # only in an installation by CMake


def explain(error: ImportError) -> InstallationError:
    """For an error from importing GNU Radio, the compiled blocks or a Python dependency."""
    if isinstance(error, InstallationError):
        return error
    return InstallationError(_cause_and_fix(error), name=error.name)


def _cause_and_fix(error: ImportError) -> str:
    runtime = importlib.util.find_spec("gnuradio.gr") if _has_gnuradio() else None
    name = error.name or ""
    if isinstance(error, ModuleNotFoundError) and not name.startswith(("gnuradio", "pmt")):
        package = name.partition(".")[0]
        return f"{package} is not installed. Run: {_pip_for(package)}"
    if runtime is None or runtime.origin is None:
        return (
            f"GNU Radio 3.10 is not installed for {sys.executable}. Install it "
            "(apt install gnuradio gnuradio-dev), and make any venv with --system-site-packages"
        )
    if re.search(r"numpy|_ARRAY_API", str(error), re.IGNORECASE):
        return (
            "GNU Radio was built for NumPy 1 and cannot use the NumPy that is installed. "
            f"Run: {_pip('numpy<2')}"
        )
    ours = PACKAGE / f"fdsic_python{sysconfig.get_config_var('EXT_SUFFIX')}"
    if not ours.exists():
        return (
            f"the compiled extension, {ours.name}, is missing: gr-fdsic was installed without "
            "GNU Radio or a compiler, or for another Python. Install g++ gnuradio-dev "
            f"pybind11-dev libfftw3-dev libeigen3-dev, then {REBUILD}"
        )
    if "unknown base type" in str(error):
        theirs = next(Path(runtime.origin).parent.glob("gr_python*.so"), None)
        return (
            f"gr-fdsic and GNU Radio were built with different pybind11 ABIs ({_abi(ours)} and "
            f"{_abi(theirs)}). Use the pybind11 and compiler that GNU Radio was built with "
            f"(Debian's pybind11-dev, not pip's), delete any build folder, then {REBUILD}"
        )
    return f"{error}. If GNU Radio or the sources have changed since the last build, {REBUILD}"


def _has_gnuradio() -> bool:
    return importlib.util.find_spec("gnuradio") is not None


def _pip(*words: str) -> str:
    system = ["--user", "--break-system-packages"] if sys.prefix == "/usr" else []
    return shlex.join([sys.executable, "-m", "pip", "install", *system, *words])


def _pip_for(package: str) -> str:
    if REQUIREMENTS.is_file():
        return _pip("-r", str(REQUIREMENTS))
    numpy = sys.modules.get("numpy")
    return _pip(package, *(["numpy<2"] if numpy and numpy.__version__.startswith("1.") else []))


def _abi(binary: Path | None) -> str:
    found = binary and re.search(rb"__pybind11_internals_(v\w+)__", binary.read_bytes())
    return found[1].decode() if found else "unknown"


if __name__ == "__main__":  # the last step of `cmake --install`
    print(f"\nInstall the Python packages that gr-fdsic needs with:\n\n  {_pip_for('')}\n")
