"""A broken installation names its fix, and the packaging files agree with each other."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import fdsic_core
import pytest
import yaml
from gnuradio.fdsic import installation

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_a_missing_extension_is_one_line_with_the_fix(tmp_path):
    ignore = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(installation.PACKAGE, tmp_path / "gnuradio/fdsic", ignore=ignore)
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run(
        [sys.executable, "-m", "gnuradio.fdsic.cli", "demo", "--seconds", "0.001", "--no-plot"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert re.fullmatch(
        r"fdsic: error: the compiled extension.*missing.*build again.*\n", result.stderr
    )
    assert "libeigen3-dev" in result.stderr


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (
            ImportError('type "align" referenced unknown base type "gr::block"'),
            r"pybind11 ABIs \(v\d",
        ),
        (ImportError("numpy.core.multiarray failed to import"), "pip install .*'numpy<2'"),
        (ModuleNotFoundError(name="onnxruntime"), "pip install .*onnxruntime"),
        (ImportError("undefined symbol: _ZN2gr5block"), "build again"),
    ],
    ids=range(4),
)
def test_other_failed_imports_name_their_fix(error, fix):
    assert re.search(fix, str(installation.explain(error)))


@pytest.mark.parametrize(
    "name", ["CMakeLists.txt", "MANIFEST.yml", "CITATION.cff", "install/conda/recipe.yaml"]
)
def test_there_is_one_version(name):
    found = re.search(r"(?:^\s*version:|gr-fdsic VERSION) (\S+)", (ROOT / name).read_text(), re.M)
    assert found[1] == PROJECT["version"] == fdsic_core.__version__


def test_conda_gets_every_dependency():
    renamed = {"matplotlib": "matplotlib-base", "soundfile": "pysoundfile"}
    names = {re.match(r"[\w-]+", requirement)[0] for requirement in PROJECT["dependencies"]}
    wanted = {renamed.get(name, name) for name in names} - {"numpy", "sigmf"}
    environment = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    recipe = yaml.safe_load((ROOT / "install/conda/recipe.yaml").read_text())["requirements"]["run"]
    for listed in (environment, recipe):
        assert wanted <= {re.match(r"[\w-]+", entry)[0] for entry in listed}
