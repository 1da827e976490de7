"""CSV and other text: I and Q columns or complex numbers, down the page or along a row.

`numpy.loadtxt` parses the table, a block at a time, into a temporary binary file, and `csv` splits
the lines that it refuses. What is here finds the table, its first line and the signal's columns.
"""

import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import spilled
from fdsic_core.recordings.recording import Recording, choose, to_complex64
from fdsic_core.recordings.variables import iq_pairs

HEAD_LINES = 300
BLOCK = 1 << 20  # characters
MAX_LINE = 1 << 25  # characters; a row vector is one line, and a line has to fit in memory
SPREADSHEET_ERROR = r"#N/A|#[A-Z/0]+[!?]"
MISSING = re.compile(rf"|NA|N/A|NULL|{SPREADSHEET_ERROR}", re.I)
BLANK_OR_COMMENT = re.compile(rf'[\s,;|"]*$|\s*(?!{SPREADSHEET_ERROR})(#|%|//)')
# Python reads these as numbers: a heading, 1_0, and an accountant's negative as a positive.
NOT_A_NUMBER = re.compile(r"[()+-]*[ij]m?\)?|.*_.*|\([^ij]*\)")
SPOILT_NUMBER = re.compile(r"(?!.*[a-z]{3}|[a-z]\w*\s)(.*\d[.,]\d.*|.*\d[ij]\)?)", re.I)
IMAGINARY = re.compile(r"[ij]m?\)?$", re.I)
ONE_COLUMN = "has one column of real samples, where I and Q are needed"

Row = list[str]


def open_text(path: Path, selector: str | None) -> Recording:
    notes: list[str] = []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        recording = spilled(_parse(file, selector, notes))
    recording.notes += notes
    spec = path.with_name("spec.json")  # where OpenDPD keeps the rate
    if re.fullmatch(r"(train|val|test)_(input|output)", path.stem) and spec.is_file():
        recording.rate_hz = json.loads(spec.read_bytes()).get("input_signal_fs")
    return recording


def _parse(file: TextIO, selector: str | None, notes: list[str]) -> Iterator[np.ndarray]:
    lines = list(itertools.islice(iter(lambda: _read_line(file), ""), HEAD_LINES))
    if any("\0" in line for line in lines):
        raise InputError("is not UTF-8 text; save it as UTF-8, or give its real --format")
    head = {n: line for n, line in enumerate(lines) if not BLANK_OR_COMMENT.match(line)}
    # A semicolon is also what keeps 1,5+2,5i in one piece.
    last = [line[:1024] for line in head.values()][-20:]
    marks = [*(mark for mark in ";\t|" if mark in "".join(last)), ",", None, ";"]
    delimiter = max(marks, key=lambda d: _share([c for line in last for c in _cells(line, d)]))
    rows = {n: _cells(line, delimiter) for n, line in head.items()}
    table = [row for row in rows.values() if _share(row[:64]) >= 0.5]
    if not table:
        if len(rows) > 1:
            raise InputError("holds no lines of numbers; expected I and Q columns, or 1+2j")
        return
    width = len(table[len(table) // 2])
    for n, line in head.items():
        if delimiter and line.rstrip().endswith(delimiter):
            rows[n] += [""] * (width - len(rows[n]))
    table = [row for row in table if len(row) == width]
    first = _first_line(rows, table)
    above = [line.lstrip("#%/ ") for line in lines[:first] if line.strip(' \t\n,;|"')]
    names = _cells(above[-1], delimiter) if above else []
    if len(table) <= 2 < width != len(names):
        yield _row_vector([row for n, row in rows.items() if n >= first])
        return
    if names == ["0", "1"]:
        notes.append("its first line, 0 and 1, is taken as pandas' headings, not as a sample")
    if len(names) != width or _number(names[-1]) is not None:
        names = [str(column) for column in range(width)]
    table = [row for n, row in rows.items() if n >= first and len(row) == width]
    columns = _choose_columns(names, table, selector)

    text, is_complex, signal = "".join(lines[first:]), len(columns) == 2, False
    while text:
        block = text.split("\n")
        if len(rows) > 1 and _is_cut_off(block[-1], delimiter, columns, width):
            notes.append("its last line is truncated and is left out")
            block[-1] = ""
        samples = _parse_block(block, first + 1, delimiter, columns, width)
        is_complex = is_complex or bool(re.search("[ijIJ]", text))
        signal |= bool(samples.any())
        yield samples
        first, text = first + len(block) - 1, file.read(BLOCK) + _read_line(file)
    if signal and not is_complex:  # known only now, since a signal may begin with bare zeros
        raise InputError(ONE_COLUMN)


def _read_line(file: TextIO) -> str:
    if len(line := file.readline(MAX_LINE)) == MAX_LINE:
        raise InputError("has a line over 32 MB long; save the samples as a column")
    return line


def _cells(line: str, delimiter: str | None) -> Row:
    if delimiter is None:  # any run of blanks
        return line.split()
    line = line.rstrip(f" \t\n{delimiter}")
    return [c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _number(cell: str) -> complex | None:
    """1.5, 1,5, 1+2j, (1+2j), 1 + 2i or 1+-2i. An empty cell or an error value is NaN."""
    text = re.sub(r"\s*([+-])\s*", r"\1", cell.lower().replace("−", "-")).replace("+-", "-")
    with contextlib.suppress(ValueError):
        if not NOT_A_NUMBER.fullmatch(text):
            return complex(re.sub(r"[ *]*[ij]m?(?=\)?$)", "j", text.replace(",", ".")))
    return complex("nan") if MISSING.fullmatch(cell) else None


def _share(cells: Row) -> float:
    return sum(_number(cell) is not None for cell in cells) / max(len(cells), 1)


def _first_line(rows: dict[int, Row], table: list[Row]) -> int:
    """Where the samples begin. A spoilt first sample is one of them, so it is refused by line."""
    typical = table[len(table) // 2]
    first = next(n for n, row in rows.items() if row in table and _share(row) >= _share(typical))
    cells, following = [cell for cell in rows[first] if cell], [n for n in rows if n > first]
    # pandas heads unnamed columns 0, 1, and puts complex numbers in brackets.
    by_pandas = re.search(r"\(" if len(typical) == 1 else "[(.,]", typical[-1])
    if following and by_pandas and cells == [str(k) for k in range(len(cells))]:
        return following[0]
    largest = np.nanmax([1, *(abs(_number(cell) or 0) for row in table[-20:] for cell in row)])

    def is_sample(row: Row) -> bool:
        return any(
            SPOILT_NUMBER.fullmatch(cell) if value is None else cell and abs(value) <= 10 * largest
            for cell, value in zip(row, map(_number, row), strict=True)
        )

    above, higher = rows.get(first - 1, []), rows.get(first - 2, [])
    settings = all(len(row) > 1 and _number(row[0]) is None for row in (above, higher))
    if not is_sample(above) or (settings and _share(higher)):
        return first
    raise InputError(
        f"line {first} has {', '.join(above)[:40]!r}, which is neither a sample nor a heading; "
        "mend it, or put # before it"
    )


def _row_vector(rows: list[Row]) -> np.ndarray:
    if len({len(row) for row in rows}) > 1:
        raise InputError("its two rows, which should be I and Q, differ in length")
    values = np.array([[_value(cell, "its row", False) for cell in row] for row in rows])
    if len(rows) != (1 if values.imag.any() else 2):
        raise InputError("should hold one row of complex numbers, or two rows of I and Q")
    return to_complex64(values[0] if len(rows) == 1 else values.real.T)


def _choose_columns(names: Row, table: list[Row], selector: str | None) -> list[int]:
    """One column of complex numbers, or the columns of I and of Q."""
    cells = [list(column) for column in zip(*table, strict=True)]
    numeric = [k for k, column in enumerate(cells) if _share(column) >= 0.5 and any(column)]
    real = [k for k in numeric if not any(map(IMAGINARY.search, cells[k]))]
    signals = {names[k]: [k] for k in numeric if k not in real}
    for label, pair in iq_pairs([names[k] for k in real]).items():
        signals[label] = [names.index(name) for name in pair]
    steps = np.diff([(_number(cell) or 0).real for cell in cells[real[0]]] if real else [])
    if len(steps) >= 4 and 0 < steps.max() < 1.2 * steps.min():  # an index, or a time
        del real[0]
    if selector and all(part in names for part in selector.split(",", 1)):
        columns = [names.index(part) for part in selector.split(",", 1)]
    elif signals:
        columns = signals[choose(list(signals), selector, "signal")]
    elif not real:
        raise InputError("has no column of samples")
    elif selector or len(columns := real) > 2:
        raise InputError(
            f"has the columns {', '.join(names[:12])}; say which are I and Q, as in "
            f"FILE:{','.join(names[-2:])} (decimal commas need semicolons between the columns)"
        )
    # Among whole numbers such as 986, a 1,019 is more likely a thousand than a one.
    chosen = [cell for k in columns for cell in cells[k]]
    others = [cell for cell in chosen if not re.fullmatch(r"-?\d{1,3}", cell)]
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in others)
    if grouped and 0 < len(others) < len(chosen) - 2:
        raise InputError(f"{others[0]} seems to have a thousands separator; save without them")
    return columns


def _is_cut_off(line: str, delimiter: str | None, columns: list[int], width: int) -> bool:
    """Of a last line that has no newline."""
    if BLANK_OR_COMMENT.match(line):
        return False
    cells = _cells(line, delimiter)
    if len(cells) < width or _share([cells[k] for k in columns]) < 1:
        return True
    return len(columns) == 1 and not re.search(r"[ij]|^0$", cells[columns[0]], re.I)


def _parse_block(
    lines: list[str], number: int, delimiter: str | None, columns: list[int], width: int
) -> np.ndarray:
    real, text = len(columns) == 2, "\n".join(lines)
    plain = (text if delimiter == "," else text.replace(",", ".")).replace("i", "j")
    with contextlib.suppress(ValueError):
        if plain.strip() and (real or plain.count("(") in (0, plain.count("j)"))):
            source = lines if plain == text else plain.split("\n")
            table = np.loadtxt(
                source, float if real else complex, None, delimiter, quotechar='"', ndmin=2
            )
            if table.shape[1] == width:
                return to_complex64(table[:, columns if real else columns[0]])
    values = []
    for n, line in enumerate(lines, number):  # something unusual; this also names a line at fault
        if not BLANK_OR_COMMENT.match(line):
            cells = _cells(line, delimiter)
            if len(cells) > width or (len(cells) <= max(columns) and delimiter not in set(line)):
                raise InputError(f"line {n} has {len(cells)} value(s), where others have {width}")
            values += [_value((cells + [""] * width)[k], f"line {n}", real) for k in columns]
    return to_complex64(np.real(values).reshape(-1, 2) if real else np.array(values, complex))


def _value(cell: str, where: str, real: bool) -> complex:
    if (value := _number(cell)) is None or (real and value.imag):
        raise InputError(f"{where} has {cell[:40]!r} where a number should be")
    return value
