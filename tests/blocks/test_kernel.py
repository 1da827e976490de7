"""Each instruction set's kernel against the plain numpy reference."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fdsic_core import kernel
from fdsic_core.filters import basis
from fdsic_core.filters.echoes import Echoes
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.fir_bank import FirBank
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.signals.impairments import white_noise
from flowgraphs import Bench, power_db
from gnuradio import fdsic
from gnuradio.fdsic.messages import filter_to_pmt
from hypothesis import given
from hypothesis import strategies as st

ROOT = Path(__file__).parents[2]


def random_bank(rng, firs):
    """Every FIR mixes every branch, at scattered lags."""
    taps = white_noise(rng, (firs, 65)) * (rng.random((firs, 65)) < 0.3)
    return FirBank(white_noise(rng, (firs, 14)), taps, 0.3 - 0.1j)


def bank_output(bank, x):
    signals = basis.signals(np.pad(x.astype(complex), basis.REACH + 32))
    mixed = bank.mixes.astype(complex) @ signals
    return bank.dc + sum(np.convolve(s, h, "valid") for s, h in zip(mixed, bank.taps, strict=True))


def subtracted(filter_, bank, tx, rx):
    bench = Bench(fdsic.subtract(track=False), tx, rx)
    bench.post("filter", filter_to_pmt(filter_, bank))
    bench.run()
    return rx - bench.sinks[0].data


@pytest.fixture(params=kernel.simd_targets())
def target(request):
    kernel.use_simd_target(request.param)
    assert kernel.simd_targets()[0] == request.param
    yield
    kernel.use_simd_target("")


@pytest.mark.parametrize("branch", [*range(basis.BRANCHES), None])
def test_every_target_matches_the_basis(target, branch):
    rng = np.random.default_rng(1)
    owner = np.append(DEFAULT_SHAPE.branch_of, -1)
    weights = white_noise(rng, DEFAULT_SHAPE.size) * (branch is None or owner == branch)
    filter_, tx = Filter(weights, 0.04, 1.0, image=0.1 - 0.2j), 0.2 * white_noise(rng, 1500)
    expected = filter_.predict(tx)
    actual = subtracted(filter_, FirBank.of(filter_), tx, np.zeros_like(tx))
    assert power_db(actual - expected) - power_db(expected) < -90


def test_every_target_runs_mixed_branches(target):
    rng = np.random.default_rng(2)
    bank, tx, rx = random_bank(rng, 3), white_noise(rng, 2000), white_noise(rng, 2000)
    expected = bank_output(bank, tx)
    actual = subtracted(Filter(np.zeros(1), 1.0, 1.0), bank, tx, rx)
    assert power_db(actual - expected) - power_db(expected) < -90


@given(st.integers(0, 1200), st.integers(1, 1200))
def test_streams_of_any_lengths(tx_length, rx_length):
    rng = np.random.default_rng(3)
    bank, tx = random_bank(rng, 2), white_noise(rng, 1200)[:tx_length]
    expected = bank_output(bank, np.pad(tx, (0, 1300)))[:rx_length]
    rx = np.zeros(rx_length, np.complex64)
    actual = subtracted(Filter(np.zeros(1), 1.0, 1.0), bank, tx, rx)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("length", [300, 7000])
def test_the_echoes_match_their_reference(length):
    rng = np.random.default_rng(5)
    curves = white_noise(rng, (2, 8)) / 3.0 ** np.arange(8)
    long = Echoes(white_noise(rng, (2, 640)), curves, white_noise(rng, 8), 0.1j, 0.2 - 0.1j, 0.05)
    filter_ = Filter(white_noise(rng, DEFAULT_SHAPE.size), 0.04, 1.0, echoes=long)
    tx = 0.2 * white_noise(rng, length)
    expected = filter_.predict(tx)
    actual = subtracted(filter_, FirBank.of(filter_), tx, np.zeros_like(tx))
    assert power_db(actual - expected) - power_db(expected) < -90


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="no MMX"):
        kernel.use_simd_target("MMX")


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
def test_neon_under_emulation(tmp_path):
    program = tmp_path / "one_tile"
    sources = [ROOT / "lib/kernel" / name for name in ("simd.cc", "filter/fir_bank.cc")]
    flags = ["-O2", "-std=c++17", "-static", "-I", ROOT / "lib", "-o", program]
    main = Path(__file__).with_name("one_tile.cc")
    subprocess.run(["aarch64-linux-gnu-g++", *flags, main, *sources], check=True)
    rng = np.random.default_rng(4)
    bank, tx = random_bank(rng, 1), white_noise(rng, 608)
    given = np.concatenate([bank.mixes[0], bank.taps[0], tx]).astype(np.complex64)
    reply = subprocess.run(
        ["qemu-aarch64", program], input=given.tobytes(), capture_output=True, check=True
    )
    expected = bank_output(bank, tx)[48:-48]
    assert reply.stderr == b"NEON"
    actual = bank.dc + np.frombuffer(reply.stdout, np.complex64)
    assert power_db(actual - expected) - power_db(expected) < -90
