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


def copied(folder, without):
    """Runs Python on a copy of the packages, which lacks some compiled modules."""
    ignore = shutil.ignore_patterns(*without, "__pycache__")
    shutil.copytree(installation.PACKAGE, folder / "gnuradio/fdsic", ignore=ignore)
    shutil.copytree(Path(fdsic_core.__file__).parent, folder / "fdsic_core", ignore=ignore)
    environment = os.environ | {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', '')}"}
    return lambda *words: subprocess.run(
        [sys.executable, *words], env=environment, cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("missing", "words", "name"),
    [
        ("kernel_python*", ["demo", "--no-plot"], "kernel"),
        ("fdsic_python*", ["bench"], "extension"),
    ],
)
def test_a_missing_extension_is_one_line_with_the_fix(tmp_path, missing, words, name):
    result = copied(tmp_path, [missing])("-m", "gnuradio.fdsic.cli", *words)
    assert result.returncode == 2
    assert re.fullmatch(
        rf"fdsic: error: the compiled {name}.*missing.*build again.*\n", result.stderr
    )
    assert "libeigen3-dev" in result.stderr


WITHOUT_GNU_RADIO = """
import sys
from gnuradio.fdsic import cancel
from gnuradio.fdsic.cli import main
pair = "--tx tx.sigmf-meta --rx rx.sigmf-meta"
for command in (
    "demo --seconds 0.002 --save .",
    f"cancel {pair} --out out.npy",
    f"inspect {pair}",
    f"sweep calibration {pair} --calibration 64 --cancellers linear",
):
    assert main([*command.split(), "--no-plot"]) == 0
assert not {"pmt", "gnuradio.gr"} & set(sys.modules)
assert "libgnuradio" not in open("/proc/self/maps").read()
"""


def test_the_commands_on_recordings_load_nothing_of_gnu_radio(tmp_path):
    result = copied(tmp_path, ["fdsic_python*"])("-c", WITHOUT_GNU_RADIO)
    assert result.returncode == 0, result.stderr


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
