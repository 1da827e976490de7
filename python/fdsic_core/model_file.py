"""A model is one self-contained ONNX file. Its metadata says what it is and proves it intact.

fdsic.version   this format's version
fdsic.kind      "prior", "room", "direct" or "detector"
fdsic.config    JSON: the configuration that it was trained with, its filter's shape included
fdsic.training  JSON: steps done, parameters and CPU seconds
fdsic.weights   JSON: parameter name → initializer name, for fine-tuning
fdsic.golden    base64 of an .npz: inputs, and the outputs that torch gave for them
fdsic.sha256    of the whole file, with this value set to zeros
"""

import base64
import functools
import hashlib
import io
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.errors import InputError, brief, require_known_version

VERSION = 1
SHIPPED = Path(__file__).parent / "models"
MAX_BYTES, SMALL_BYTES = 1 << 30, 1 << 24
BLANK_DIGEST = "0" * 64
GOLDEN_TOLERANCE = 2e-3  # relative to each output's largest value

_DIGEST = re.compile(rb"fdsic\.sha256\x12\x40([0-9a-f]{64})")  # as protobuf lays the entry out
_EXPORT_AGAIN = "Copy it again, or make a new one with `fdsic-train export`."


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    kind: str
    config: dict[str, Any]
    training: dict[str, Any]
    session: Any  # onnxruntime.InferenceSession

    def __deepcopy__(self, _: object) -> "Model":
        return self  # nothing in it changes, and a session cannot be copied

    def run(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Every output, by name. Safe to call from several threads."""
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


def locate(model: str | os.PathLike[str]) -> Path:
    """A path as it is; a bare name, such as "default", as the shipped model of that name."""
    shipped = [path.stem for path in SHIPPED.glob("*.onnx")]
    if isinstance(model, str) and model in shipped and not os.path.isfile(model):
        return SHIPPED / f"{model}.onnx"
    return Path(os.path.expanduser(model))


def load(path: str | os.PathLike[str], kinds: Collection[str] | str | None = None) -> Model:
    """Open a model of one of `kinds`, or raise InputError with the reason."""
    path = locate(path)
    data = _read(path)
    model = (_open_again if len(data) < SMALL_BYTES else _open)(path, data)
    wanted = [kinds] if isinstance(kinds, str) else kinds
    if wanted is not None and model.kind not in wanted:
        raise InputError(
            f"{path} is a {model.kind!r} model, but this needs a "
            f"{' or '.join(map(repr, wanted))} one."
        )
    return model


def _open(path: Path, data: bytes) -> Model:
    _check_digest(path, data)  # first, so that ONNX Runtime never parses a damaged graph
    session = _start_session(path, data)
    metadata = session.get_modelmeta().custom_metadata_map
    try:
        require_known_version(path, "model", int(metadata["fdsic.version"]), VERSION)
        config, training = (
            dict(json.loads(metadata[f"fdsic.{k}"])) for k in ("config", "training")
        )
        model = Model(path, metadata["fdsic.kind"], config, training, session)
        _check_golden(model, metadata["fdsic.golden"])
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise InputError(f"{path} is damaged ({_one_line(error)}). {_EXPORT_AGAIN}") from error
    return model


# Opening one takes as long as cancelling a million samples.
_open_again = functools.lru_cache(maxsize=4)(_open)


def encode_golden(inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]) -> str:
    arrays: dict[str, Any] = {f"in:{name}": value for name, value in inputs.items()}
    arrays |= {f"out:{name}": value for name, value in outputs.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return base64.b64encode(buffer.getvalue()).decode()


def seal(data: bytes) -> bytes:
    """A serialised model with its fdsic.sha256 entry made true."""
    match = _DIGEST.search(data)
    if match is None:
        raise ValueError("the model has no fdsic.sha256 entry")
    before, after = data[: match.start(1)], data[match.end(1) :]
    digest = hashlib.sha256(before + BLANK_DIGEST.encode() + after).hexdigest()
    return before + digest.encode() + after


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise InputError(
                f"{path} is a folder, not a model file. If it is a training run, first use "
                f"`fdsic-train export {path} --out FILE.onnx`."
            )
        if not path.is_file():
            raise InputError(f"The model file {path} does not exist.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is not a model: those are at most {MAX_BYTES >> 20} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error


def _check_digest(path: Path, data: bytes) -> None:
    if not _DIGEST.search(data):
        raise InputError(
            f"{path} is not an fdsic model file, or is cut short: it has no fdsic metadata. "
            "Model files come from `fdsic-train export`."
        )
    if seal(data) != data:
        raise InputError(f"{path} is damaged: its checksum does not match. {_EXPORT_AGAIN}")


def _start_session(path: Path, data: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures reach the user as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    # Nothing can lie under a plain file, so a graph cannot pull in other files as its weights.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.resolve())
    )
    try:
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        if b"\x0a\x08location\x12" in data:  # a tensor's external_data entry
            raise InputError(
                f"{path} keeps weights in external data, but a model must be one "
                f"self-contained file. {_EXPORT_AGAIN}"
            ) from error
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {_one_line(error)}"
        ) from error


def _check_golden(model: Model, encoded: str) -> None:
    with np.load(io.BytesIO(base64.b64decode(encoded)), allow_pickle=False) as golden:
        outputs = model.run(**{key[3:]: golden[key] for key in golden if key.startswith("in:")})
        for name, output in outputs.items():
            expected = golden[f"out:{name}"].astype(np.float64)
            tolerance = GOLDEN_TOLERANCE * np.abs(expected).max(initial=1e-6)
            if output.shape != expected.shape or not np.all(abs(output - expected) <= tolerance):
                raise InputError(
                    f"{model.path} does not reproduce its golden vector (output {name!r}). "
                    f"{_EXPORT_AGAIN}"
                )


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {brief(error)}"
