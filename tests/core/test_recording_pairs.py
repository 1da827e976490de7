"""Recordings that are opened together: their formats, channels, sample rates and gaps."""

import json
import tarfile

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.recordings import create_recording, open_channels, open_pair
from fdsic_core.recordings.gaps import Gap, with_gaps_filled
from fdsic_core.recordings.recording import from_array
from hypothesis import given
from hypothesis import strategies as st
from recording_forms import INTEGERS, SIGNAL, make, write_collection, write_sigmf


def test_the_format_option_goes_to_the_file_whose_name_gives_none(tmp_path):
    INTEGERS.tofile(tmp_path / "rx.dat")
    pair = open_pair(make(tmp_path, "a.fc32"), tmp_path / "rx.dat", format="sc16")
    np.testing.assert_array_equal(pair.tx.read(), pair.rx.read())


@pytest.mark.parametrize("name", ["all.sigmf-collection", "all.sigmf"])
def test_a_collection_gives_all_its_channels_in_its_order(tmp_path, name):
    write_sigmf(tmp_path / "west 12:30", data=np.c_[SIGNAL, 2 * SIGNAL], num_channels=2)
    write_sigmf(tmp_path / "east", data=3 * SIGNAL)
    streams = [{"name": stream, "hash": ""} for stream in ("west 12:30", "east")]
    collection = json.dumps({"collection": {"core:streams": streams}})
    (tmp_path / "all.sigmf-collection").write_text(collection)
    members = sorted(tmp_path.iterdir())
    with tarfile.open(tmp_path / "all.sigmf", "w") as archive:
        for member in members:
            archive.add(member, member.name)
    rows = open_channels([make(tmp_path, "a.fc32")], [str(tmp_path / name)])
    np.testing.assert_array_equal(
        [row[0].rx.read() for row in rows], [k * SIGNAL for k in (1, 2, 3)]
    )


@pytest.mark.parametrize("tx", ["a.sigmf-collection", "a.sigmf-collection:tx", "tx.sigmf-meta"])
def test_a_collection_that_holds_the_other_side_is_not_taken_whole(tmp_path, tx):
    write_collection(path := tmp_path / "a.sigmf-collection")
    with pytest.raises(InputError, match="choose among tx, rx"):
        open_channels([str(tmp_path / tx)], [str(path)])


@given(
    offset=st.sampled_from([0, 5000, 10**12]),
    lost=st.integers(0, 4000),
    absolute=st.booleans(),
    first_stated=st.booleans(),
)
def test_a_gap_is_counted_from_the_offset(tmp_path_factory, offset, lost, absolute, first_stated):
    folder, first = tmp_path_factory.mktemp("offset"), offset * absolute
    captures = [
        {"core:sample_start": first} | ({"core:global_index": offset} if first_stated else {}),
        {"core:sample_start": first + 1000, "core:global_index": offset + 1000 + lost},
    ]
    write_sigmf(folder / "rx", captures=captures, offset=offset)
    pair = open_pair(tx := make(folder, "a.fc32"), folder / "rx")
    assert pair.rx_gaps == [(1000, lost)] * (lost > 0)
    with create_recording(folder / "out.sigmf-meta", 2e6) as writer:
        writer.keep_captures(pair.rx, pair.rx_gaps)
        writer.write(SIGNAL)
    assert open_pair(tx, folder / "out").rx_gaps == pair.rx_gaps


def test_different_sample_rates_are_refused_unless_one_is_given(tmp_path):
    write_sigmf(tmp_path / "tx", sample_rate=20e6)
    write_sigmf(tmp_path / "rx", sample_rate=25e6)
    with pytest.raises(InputError, match="different sample rates, 20000000 and 25000000"):
        open_pair(tmp_path / "tx", tmp_path / "rx")
    assert open_pair(tmp_path / "tx", tmp_path / "rx", 25e6).rate_hz == 25e6


@pytest.mark.parametrize(
    ("key", "values", "lost"),
    [
        ("core:global_index", (700, 2063), 363),
        ("core:global_index", (700, 1700), 0),
        (
            "core:datetime",
            ("2024-05-01T23:59:59.999900000Z", "2024-05-02T00:00:00.000581500Z"),
            363,
        ),
        ("core:datetime", ("2024-05-01T10:00:00.000Z", "2024-05-01T10:00:00.001Z"), 0),  # rounding
        ("core:datetime", ("2024-05-01T10:00:00Z", "2024-05-01T10:00:03Z"), 5_999_000),
        ("core:datetime", ("2024-05-01T10:00:00Z", "2024-05-01T09:00:00Z"), 0),
    ],
)
def test_declared_gaps_and_tunings_are_read_and_written(tmp_path, key, values, lost):
    captures = [
        {"core:sample_start": start, "core:frequency": hz, key: value}
        for start, hz, value in zip((0, 1000), (915e6, 868e6), values, strict=True)
    ]
    write_sigmf(tmp_path / "rx", captures=captures)
    pair = open_pair(make(tmp_path, "a.fc32"), tmp_path / "rx")
    assert pair.rx_gaps == [(1000, lost)] * (lost > 0)
    with create_recording(tmp_path / "out.sigmf-meta", 2e6) as writer:
        writer.keep_captures(pair.rx, pair.rx_gaps)
        writer.write(SIGNAL)
    assert json.loads((tmp_path / "out.sigmf-meta").read_text())["captures"] == captures


@given(
    lost=st.dictionaries(st.integers(1, 2999), st.integers(1, 500), max_size=5),
    start=st.integers(0, 5000),
    count=st.integers(0, 5000),
)
def test_a_filled_recording_has_zeros_for_what_was_lost(lost, start, count):
    gaps = [Gap(*gap) for gap in sorted(lost.items())]
    expected = np.insert(
        SIGNAL, np.repeat([*lost], [*lost.values()]).astype(int) if lost else [], 0
    )
    filled = with_gaps_filled(from_array(SIGNAL), gaps)
    np.testing.assert_array_equal(filled.read(start, count), expected[start:][:count])
