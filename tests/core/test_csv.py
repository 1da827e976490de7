"""Text files as people, spreadsheets, MATLAB and numpy write them."""

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.recordings import open_recording, text
from hypothesis import given
from hypothesis import strategies as st

VALUES = np.random.default_rng(0).normal(0, 1, (250, 2)).round(4)
SIGNAL = VALUES.view(complex).ravel().astype(np.complex64)


def lines(template, comma=False, separator="\n"):
    rows = (template.format(i=i, q=q, n=n, t=n * 4e-8) for n, (i, q) in enumerate(VALUES))
    body = separator.join(rows) + "\n"
    return body.replace(".", ",") if comma else body


def read(folder, content, selector=""):
    (folder / "a.csv").write_bytes(content.encode())
    return open_recording(f"{folder}/a.csv{selector}")


FORMS = {
    "bare": lines("{i},{q}"),
    "header": "I,Q\n" + lines("{i},{q}"),
    "bom and crlf": "\ufeffI,Q\r\n" + lines("{i},{q}", separator="\r\n"),
    "bom, no header": "\ufeff" + lines("{i},{q}"),
    "no last newline": lines("{i},{q}").rstrip(),
    "semicolons": lines("{i};{q}"),
    "decimal commas": "Re;Im\n" + lines("{i};{q}", comma=True),
    "decimal commas and exponents": lines("{i:.5E}; {q:.5E}", comma=True),
    "decimal commas and tabs": lines("{i}\t{q}", comma=True),
    "decimal commas and spaces": lines("{i} {q}", comma=True),
    "quoted decimal commas": lines('"{i}"|"{q}"', comma=True).replace("|", ","),
    "spaces": "# I Q\n" + lines("  {i:9}   {q:9}"),
    "comma and space": "real, imag\n" + lines("{i}, {q}"),
    "trailing delimiter": lines("{i},{q},"),
    "q first": "Q,I\n" + lines("{q},{i}"),
    "pandas index": ",I,Q\n" + lines("{n},{i},{q}"),
    "pandas defaults": ",0,1\n" + lines("{n},{i},{q}"),
    "pandas numbered": "0,1\n" + lines("{i},{q}"),
    "unnamed index": lines("{n},{i},{q}"),
    "time and units": "Time (s),I (V),Q (V)\n" + lines("{t},{i},{q}"),
    "instrument preamble": "Model,X\nRate,25e6\nCentre,915e6\n\nI,Q\n" + lines("{i},{q}"),
    "title": "Capture 3\n2024\n\nI,Q\n" + lines("{i},{q}"),
    "settings and no heading": "Rate,25e6\nGain,1\n" + lines("{i},{q}"),
    "one setting": "Rate,25e6\n" + lines("{i},{q}"),
    "sample count": "250\n" + lines("{i},{q}"),
    "text column": "when,I,Q\n" + lines("12:00:{n},{i},{q}"),
    "pandas complex": "0\n" + lines("({i}{q:+}j)"),
    "comments": "% made by hand\n" + lines("{i},{q}") + "# end\n",
    "blank lines": lines("{i},{q}", separator="\n,\n\n"),
    "j": lines("{i}{q:+}j"),
    "i": "rx\n" + lines("{i}{q:+}i"),
    "numpy": lines(" ({i:.18e}{q:+.18e}j)"),
    "old numpy": lines(" ({i}+{q}j)"),
    "matlab display": lines("  {i} {q:+}i").replace(" +", " + ").replace(" -", " - "),
    "i with decimal commas": lines("{i}{q:+}i", comma=True),
    "indexed complex": ",0\n" + lines("{n},({i}{q:+}j)"),
    "row": lines("{i}{q:+}i", separator=","),
    "row with semicolons": lines("{i}{q:+}i", comma=True, separator=";"),
    "numpy row": lines(" ({i}{q:+}j)", separator=" "),
    "two rows": lines("{i}", separator=",") + lines("{q}", separator=","),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(tmp_path, monkeypatch, form):
    monkeypatch.setattr(text, "HEAD_LINES", 40)
    monkeypatch.setattr(text, "BLOCK", 500)
    recording = read(tmp_path, FORMS[form])
    np.testing.assert_array_equal(recording.read(), SIGNAL)
    assert len(recording.notes) == (form == "pandas numbered")  # 0,1 could be a sample


@pytest.mark.parametrize("zeros", [1, 60])
@pytest.mark.parametrize("heading", ["", "rx\n"])
def test_complex_numbers_may_begin_with_bare_zeros(tmp_path, monkeypatch, heading, zeros):
    monkeypatch.setattr(text, "HEAD_LINES", 40)
    samples = read(tmp_path, heading + "0\n" * zeros + lines("{i}{q:+}i") + "0").read()
    np.testing.assert_array_equal(samples, np.pad(SIGNAL, (zeros, 1)))


@pytest.mark.parametrize("above", ["", "I,Q\n", "Rate,25e6\nI,Q\n"])
@pytest.mark.parametrize("first", ["0.1x,0.2", "oops,0.2", "0.1,O.2", "0.5", "0", "0.1,0.2,0.3"])
def test_a_spoilt_first_sample_is_refused_not_taken_for_a_title(tmp_path, above, first):
    with pytest.raises(InputError, match=f"line {above.count(chr(10)) + 1} has"):
        read(tmp_path, f"{above}{first}\n" + FORMS["bare"])


@pytest.mark.parametrize("first", ["0.1+0.2x", "0.1+-+2i", "O.1+0.2i"])
def test_nor_is_a_spoilt_first_complex_number(tmp_path, first):
    with pytest.raises(InputError, match="line 1 has"):
        read(tmp_path, f"{first}\n" + FORMS["j"])


@given(
    values=st.lists(
        st.complex_numbers(max_magnitude=1e6, width=64, allow_subnormal=False), max_size=4
    ),
    template=st.sampled_from(["{0.real!r},{0.imag!r}", "{0.real!r};{0.imag!r}", "{0!r}"]),
)
def test_a_few_of_any_numbers_come_back(tmp_path_factory, values, template):
    content = "".join(template.format(value) + "\n" for value in values)
    samples = read(tmp_path_factory.mktemp("csv"), content).read()
    np.testing.assert_array_equal(samples, np.array(values, np.complex64))


@pytest.mark.parametrize(
    ("content", "selector"),
    [
        ("tx_i,tx_q,rx_i,rx_q\n" + lines("{q},{i},{i},{q}"), ":rx"),
        ("tx,rx\n" + lines("{q}{i:+}j,{i}{q:+}j"), ":rx"),
        ("a,b,c,d\n" + lines("{q},{i},{i},{q}"), ":c,d"),
        (lines("{q},{i},{i},{q}"), ":2,3"),
    ],
    ids=["named pairs", "complex columns", "by name", "by number"],
)
def test_several_signals_need_a_choice(tmp_path, content, selector):
    np.testing.assert_array_equal(read(tmp_path, content, selector).read(), SIGNAL)
    with pytest.raises(InputError, match=r"a\.csv:\w"):
        read(tmp_path, content)


@pytest.mark.parametrize("gap", ["nan,nan", "NaN,0.5", ",0.5", "0.5,", "Inf,0", "NA,NA", "#NUM!,0"])
@pytest.mark.parametrize("index", [0, 100])
def test_a_missing_value_keeps_its_place(tmp_path, gap, index):
    rows = lines("{i},{q}").splitlines()
    rows[index] = gap
    samples = read(tmp_path, "I,Q\n" + "\n".join(rows)).read()
    assert not np.isfinite(samples[index])
    np.testing.assert_array_equal(np.delete(samples, index), np.delete(SIGNAL, index))


@pytest.mark.parametrize(
    ("form", "tail"), [("bare", "0.12"), ("bare", "0.12,"), ("bare", "0.1,-"), ("j", "0.1+0.2")]
)
def test_a_truncated_last_line_is_left_out_with_a_note(tmp_path, form, tail):
    recording = read(tmp_path, FORMS[form] + tail)
    np.testing.assert_array_equal(recording.read(), SIGNAL)
    assert "truncated" in recording.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMS["bare"] + "0.1,oops\n1,1\n", "line 251 has 'oops'"),
        (FORMS["bare"] + "0.1,0.2,0.3\n1,1\n", "line 251 has 3 value"),
        (FORMS["bare"] + "0.1,2j\n1,1\n", "line 251 has '2j'"),
        (lines("{i}"), "one column of real"),
        (lines("{t},{i}"), "one column of real"),
        (lines("{i:.4f},{q:.4f}", comma=True), "decimal commas need semicolons"),
        ("I,Q\n" + lines("{i:.4f},{q:.4f}", comma=True), "decimal commas need semicolons"),
        ("some\nwords\n", "no lines of numbers"),
        ("I\0,\0Q\0", "UTF-8"),
        ("I,Q\n0.5,0.1\n(0.5),0.2\n", r"line 3 has '\(0.5\)'"),
        ("986;1,019\n-42;517\n", "thousands"),
    ],
    ids=range(11),
)
def test_what_is_ambiguous_or_wrong_is_refused_with_the_cause(
    tmp_path, monkeypatch, content, message
):
    monkeypatch.setattr(text, "HEAD_LINES", 40)
    monkeypatch.setattr(text, "BLOCK", 500)
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
