"""scikit-build-core, fitted to the machine it runs on.

Without GNU Radio the wheel holds all but the blocks. Without a compiler it holds the Python
packages alone, which is all that training needs. Where GNU Radio needs NumPy 1, the wheel requires
that, so pip never upgrades it.
"""

import sys
from typing import Any

import host
from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist  # noqa: F401

Settings = dict[str, Any] | None


def _fitted(settings: Settings) -> Settings:
    if not host.has_compiler():
        print("gr-fdsic: there is no C++ compiler, so only training will work", file=sys.stderr)
        return {"wheel.cmake": "false", **(settings or {})}
    if not host.has_gnuradio():
        print("gr-fdsic: there is no GNU Radio, so the blocks are left out", file=sys.stderr)
        return {"cmake.define.FDSIC_BLOCKS": "OFF", **(settings or {})}
    return settings


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    """The blocks must have GNU Radio's own pybind11. Without them, any that knows NumPy 2 does."""
    bindings = [] if host.has_gnuradio() else ["pybind11>=2.12"]
    return [*build.get_requires_for_build_wheel(_fitted(config_settings)), *bindings]


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    return build.prepare_metadata_for_build_wheel(metadata_directory, _fitted(config_settings))


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return build.build_wheel(wheel_directory, _fitted(config_settings), metadata_directory)


def dynamic_metadata(settings: Any, project: Any) -> dict[str, list[str]]:
    return {"dependencies": host.numpy_limit()}


def dynamic_wheel(settings: Any) -> dict[str, bool]:
    return {"dependencies": True}
