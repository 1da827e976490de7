import json

import pytest
from fdsic_core import model_file
from fdsic_core.calibrators import open_calibrator
from fdsic_core.errors import InputError
from hypothesis import given
from hypothesis import strategies as st

GOOD = model_file.locate("direct").read_bytes()


@pytest.fixture
def proto():
    return pytest.importorskip("onnx").load_from_string(GOOD)


def resealed(proto, path, **metadata):
    for entry in proto.metadata_props:
        entry.value = metadata.get(entry.key.removeprefix("fdsic."), entry.value)
    path.write_bytes(model_file.seal(proto.SerializeToString()))
    return path


def test_shipped_models_are_small_and_say_what_they_are():
    for name, kind, most in (("default", "prior", 4e6), ("direct", "direct", 1.5e6)):
        model = model_file.load(name, kind)
        assert model.path.stat().st_size < most
        assert model.training["steps"] == model.config["steps"]
        assert not model.training.get("on_captures")


@given(st.integers(0, len(GOOD) - 1), st.integers(0, 7))
def test_any_flipped_bit_is_noticed(tmp_path_factory, position, bit):
    path, data = tmp_path_factory.getbasetemp() / "flipped.onnx", bytearray(GOOD)
    data[position] ^= 1 << bit
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"damaged|not an fdsic model"):
        model_file.load(path)


@pytest.mark.parametrize("data", [b"", b"hello", GOOD[:-1], GOOD[: len(GOOD) // 2]], ids=len)
def test_other_files_are_refused(tmp_path, data):
    (tmp_path / "a.onnx").write_bytes(data)
    with pytest.raises(InputError, match="not an fdsic model file, or is cut short"):
        open_calibrator(tmp_path / "a.onnx")


def test_what_is_not_a_file_is_explained(tmp_path):
    for model, reason in ((tmp_path, "fdsic-train export"), ("rls", "rls-mp"), (3, "file name")):
        with pytest.raises(InputError, match=reason):
            open_calibrator(model)


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"version": "2"}, "Upgrade"),
        ({"kind": "detector"}, "'detector' model, but this needs a 'prior' or 'room' or 'direct'"),
        ({"config": "{"}, "damaged"),
        ({"config": json.dumps({"taps": 14})}, "no usable setting"),
        ({"golden": "AAAA"}, "damaged"),
    ],
)
def test_wrong_metadata_is_refused_with_the_reason(proto, tmp_path, metadata, reason):
    with pytest.raises(InputError, match=reason):
        open_calibrator(resealed(proto, tmp_path / "a.onnx", **metadata))


def test_the_golden_vector_catches_changed_weights(proto, tmp_path):
    weight = next(t for t in proto.graph.initializer if t.name.endswith("embed.weight"))
    weight.raw_data = weight.raw_data[4:] + weight.raw_data[:4]
    with pytest.raises(InputError, match="golden vector"):
        model_file.load(resealed(proto, tmp_path / "a.onnx"))


def test_weights_are_never_read_from_another_file(proto, tmp_path, monkeypatch):
    path = tmp_path / "a.onnx"
    pytest.importorskip("onnx").save(proto, path, save_as_external_data=True, location="weights")
    path.write_bytes(model_file.seal(path.read_bytes()))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="external data"):
        model_file.load(path)
