"""Model kinds, their presets, and configurations from files and the command line."""

import dataclasses
import difflib
import importlib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from fdsic_core.errors import InputError

from fdsic_train.recipe import Recipe, TrainingConfig

KINDS = ("direct", "prior", "room", "detector")


def kind_module(kind: str) -> ModuleType:
    if kind not in KINDS:
        raise InputError(f"Unknown model kind {kind!r}: this gr-fdsic has {', '.join(KINDS)}.")
    return importlib.import_module(f"fdsic_train.{kind}.recipe")


def make_recipe(kind: str, config: TrainingConfig) -> Recipe:
    return kind_module(kind).RECIPE(config)


def all_presets() -> dict[str, tuple[str, TrainingConfig]]:
    return {
        name: (kind, config) for kind in KINDS for name, config in kind_module(kind).PRESETS.items()
    }


def find_preset(name: str) -> tuple[str, TrainingConfig]:
    """The preset's kind and configuration. Imports other kinds only if the name is no guide."""
    for kind in sorted(KINDS, key=lambda kind: not name.startswith(kind)):
        if name in kind_module(kind).PRESETS:
            return kind, kind_module(kind).PRESETS[name]
    raise InputError(f"There is no preset {name!r}. Choose from: {', '.join(all_presets())}.")


def stored_config(kind: str, fields: Mapping[str, Any]) -> TrainingConfig:
    """The configuration in a checkpoint or a model file."""
    config_type = type(next(iter(kind_module(kind).PRESETS.values())))
    return override(config_type(), fields)


def override(config: TrainingConfig, changes: Mapping[str, Any]) -> TrainingConfig:
    current = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    for name in changes.keys() - current.keys():
        close = difflib.get_close_matches(name, current, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Settings: {', '.join(current)}."
        raise InputError(f"Unknown setting {name!r}. {hint}")
    return dataclasses.replace(
        config, **{name: _like(current[name], value, name) for name, value in changes.items()}
    )


def _like(example: Any, value: Any, name: str) -> Any:
    """`value` in the type that the setting already has."""
    if isinstance(value, list | tuple) and (example is None or isinstance(example, tuple)):
        return tuple(_like(example[0] if example else None, item, name) for item in value)
    numbers = (int, float)
    if type(example) in numbers and type(value) in numbers:
        if isinstance(example, float):
            return float(value)
        if float(value).is_integer():
            return int(value)
    if example is None or type(value) is type(example):
        return value
    raise InputError(f"{name} must be a {type(example).__name__} like {example!r}, not {value!r}.")


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return tomllib.load(file)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def as_toml(preset: str, config: TrainingConfig) -> str:
    """A config file that trains this preset. TOML writes these values as JSON does."""
    settings = {"preset": preset, **vars(config)}
    return "\n".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())


def parse_setting(text: str) -> tuple[str, Any]:
    """NAME=VALUE, with the value as in TOML. Strings need no quotes."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}.")
    try:
        return name.strip(), tomllib.loads(f"value = {value}")["value"]
    except ValueError:
        return name.strip(), value
