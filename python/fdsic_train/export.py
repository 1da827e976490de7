"""From a checkpoint to a model file, and from a model file back to weights."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from fdsic_core import model_file
from fdsic_core.errors import InputError
from onnx import numpy_helper

from fdsic_train import checkpoint, presets
from fdsic_train.checkpoint import Checkpoint
from fdsic_train.recipe import Export, TrainingConfig
from fdsic_train.trainer import Start

OPSET = 18
IR_VERSION = 8  # the oldest that has this opset, so that old ONNX Runtimes load the file


def export(saved: Checkpoint, out: Path) -> model_file.Model:
    """Write the model file. It replaces `out` only once ONNX Runtime agrees with torch on it."""
    recipe, network = saved.restore()
    if not all(torch.isfinite(weight).all() for weight in saved.network.values()):
        raise InputError("The checkpoint's weights are not finite: its training diverged.")
    graph = recipe.export(network.eval())
    graph.module.eval()
    with torch.no_grad():
        results = graph.module(*graph.inputs.values())
    results = (results,) if isinstance(results, torch.Tensor) else results
    golden = model_file.encode_golden(
        {name: value.numpy() for name, value in graph.inputs.items()},
        {name: value.detach().numpy() for name, value in zip(graph.outputs, results, strict=True)},
    )
    proto = _trace(graph)
    training = {
        "steps": saved.step,
        "parameters": sum(p.numel() for p in network.parameters()),
        "cpu_seconds": round(saved.cpu_seconds, 1),
        "origin": saved.origin,
        "on_captures": bool(saved.config.captures),
    }
    # A model gets passed around; where its owner keeps their captures should not go with it.
    config = dataclasses.asdict(saved.config) | {"captures": "", "hold_out": []}
    metadata = {
        "fdsic.version": str(model_file.VERSION),
        "fdsic.kind": saved.kind,
        "fdsic.config": json.dumps(config),
        "fdsic.training": json.dumps(training),
        "fdsic.weights": json.dumps(_index_weights(proto, saved.network)),
        "fdsic.golden": golden,
        "fdsic.sha256": model_file.BLANK_DIGEST,
    }
    onnx.helper.set_model_props(proto, metadata)
    data = model_file.seal(proto.SerializeToString())
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, out.name)
        trial.write_bytes(data)
        model = model_file.load(trial)
    checkpoint.replace_file(out, data)
    return dataclasses.replace(model, path=out)


def recover(model: str | os.PathLike[str]) -> tuple[str, TrainingConfig, Start]:
    """A model file's kind, configuration and exact weights."""
    loaded = model_file.load(model)
    data = loaded.path.read_bytes()
    stored = {tensor.name: tensor for tensor in onnx.load_from_string(data).graph.initializer}
    index = json.loads(loaded.session.get_modelmeta().custom_metadata_map["fdsic.weights"])
    if any(tensor.external_data for tensor in stored.values()):
        raise InputError(f"{loaded.path} keeps weights in external data.")
    weights = {}
    for name, (initializer, is_complex) in index.items():
        weight = torch.tensor(numpy_helper.to_array(stored[initializer]))
        weights[name] = torch.view_as_complex(weight) if is_complex else weight
    config = presets.stored_config(loaded.kind, loaded.config)
    return loaded.kind, config, Start(weights, hashlib.sha256(data).hexdigest())


def _trace(graph: Export) -> onnx.ModelProto:
    axes = {name for axes in graph.dynamic.values() for name in axes.values()}
    dimension = {name: torch.export.Dim(name) for name in axes}
    shapes = tuple(
        {axis: dimension[name] for axis, name in graph.dynamic.get(input_name, {}).items()}
        for input_name in graph.inputs
    )
    with _quietly():
        program = torch.onnx.export(
            graph.module,
            tuple(graph.inputs.values()),
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_shapes=shapes,
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # folding would rewrite the weights; ONNX Runtime folds as it loads
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    _strip_notes(proto)
    return proto


def _strip_notes(message: Any) -> None:
    """Drop the exporter's stack traces, which are bulky and name local paths, and its shapes."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string", "value_info"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                _strip_notes(child)


def _index_weights(
    proto: onnx.ModelProto, weights: dict[str, torch.Tensor]
) -> dict[str, tuple[str, bool]]:
    """Find each weight among the initializers by value, and add those that the graph lacks."""

    def key(array: Any) -> tuple[Any, ...]:
        return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest()

    present = {
        key(numpy_helper.to_array(tensor)): tensor.name for tensor in proto.graph.initializer
    }
    index = {}
    for name, weight in weights.items():
        array = (torch.view_as_real(weight) if weight.is_complex() else weight).numpy()
        identity = key(array)
        if identity not in present:
            present[identity] = f"fdsic.{name}"
            proto.graph.initializer.append(numpy_helper.from_array(array, present[identity]))
        index[name] = (present[identity], weight.is_complex())
    return index


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about packages and operators that these networks do not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
