"""CSV and other text: I and Q columns or complex numbers, down the page or along a row.

The layout is worked out from the first lines. The rest is parsed a block at a time into a
temporary binary file, so memory does not grow with the file.
"""

import cmath
import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import interleaved
from fdsic_core.recordings.recording import Recording, choose, to_complex64
from fdsic_core.recordings.storage import spill

HEAD_LINES = 300
BLOCK = 1 << 20  # characters
MAX_LINE = 1 << 25  # characters; a row vector is one line, and a line has to fit in memory
SPREADSHEET_ERROR = r"#N/A|#[A-Z/0]+[!?]"
MISSING = re.compile(rf"|NA|N/A|NULL|{SPREADSHEET_ERROR}", re.I)
COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR})(#|%|//)")
IMAGINARY = r"[ij]m?\)?$"
IN_PHASE = {"i", "re", "real", "inphase"}
QUADRATURE = {"q", "im", "imag", "imaginary", "quadrature"}

Line = tuple[int, str]  # its number in the file, and its text


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None  # None is any run of blanks

    def cells(self, line: str) -> list[str]:
        if self.delimiter is None:
            return line.split()
        quoted = '"' in line
        cells = (
            next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            if quoted
            else line.split(self.delimiter)
        )
        while cells and not cells[-1].strip():
            cells.pop()
        return [cell.strip() for cell in cells]

    def numbers(self, line: str) -> list[complex] | None:
        """A line's numbers, text cells left out, if it is a line of data."""
        values = [_number_or_gap(cell) for cell in self.cells(line)]
        numbers = [value for value in values if value is not None]
        if len(numbers) < len(values) and not any(map(cmath.isfinite, numbers)):
            return None
        return numbers if numbers and (len(numbers) > 1 or len(values) == 1) else None


def open_text(path: Path, selector: str | None) -> Recording:
    notes: list[str] = []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        data = spill(block.data for block in _parse(file, selector, notes))
    recording = interleaved(data, np.dtype("<f4"), 1, None)
    recording.notes += notes
    recording.rate_hz = _opendpd_rate(path)
    return recording


def _read_line(file: TextIO) -> str:
    line = file.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InputError("has a line over 32 MB long; save the samples as a column")
    return line


def _filled(lines: Iterable[str], first: int) -> Iterator[Line]:
    return ((number, line) for number, line in enumerate(lines, first) if line.strip(' \t\n,;|"'))


def _number(cell: str) -> complex | None:
    """1.5, 1,5, 1+2j, (1+2j), 1 + 2i, 1+-2i or NaN."""
    text = "".join(cell.split()).lower().replace(",", ".").replace("−", "-").replace("+-", "-")
    # Python reads these as numbers: a heading, 1_0, and an accountant's negative as a positive.
    if text.strip("()+-") in ("i", "j", "im") or "_" in text or re.fullmatch(r"\([^ij]*\)", text):
        return None
    try:
        return complex(re.sub(r"\*?(i|im|j)(?=\)?$)", "j", text))
    except ValueError:
        return None


def _number_or_gap(cell: str) -> complex | None:
    return complex("nan") if MISSING.fullmatch(cell) else _number(cell)


def _find_dialect(head: list[Line]) -> Dialect:
    """The delimiter under which most lines are numbers. A comma goes last: it may be a decimal."""
    sample = [line[:1024] for _, line in head[-20:]]

    def score(dialect: Dialect) -> float:
        rows = [dialect.numbers(line) for line in sample]
        # "1,5" alone is two numbers, and "1 + 2i" or "1 -2i" is one.
        return sum(
            row is not None
            and len(row) >= len(dialect.cells(line)) / 2
            and (len(row) > 1 or row[0].imag != 0 or "j" in line or "i" in line)
            for row, line in zip(rows, sample, strict=True)
        )

    marks = [mark for mark in ";\t|" if any(mark in line for line in sample)]
    dialects = [Dialect(mark) for mark in marks]
    if any(re.search(r"\d,\d+(e[+-]?\d+)? *[+-] *\d+,\d+\S*[ij]", line, re.I) for line in sample):
        dialects.append(Dialect(";"))  # 1,5+2,5i
    if all(re.fullmatch(r"\s*([^\s,]+,[^\s,]+\s+){2,}", line + " ") for line in sample[-3:]):
        dialects.append(Dialect(None))  # 1,5 2,5
    return max([*dialects, Dialect(","), Dialect(None)], key=score)


def _parse(file: TextIO, selector: str | None, notes: list[str]) -> Iterator[np.ndarray]:
    start = list(itertools.islice(iter(lambda: _read_line(file), ""), HEAD_LINES))
    head = list(_filled(start, 1))
    if any("\0" in line for _, line in head):
        raise InputError("is not UTF-8 text; save it as UTF-8, or give its real --format")
    uncommented = [line for line in head if not COMMENT.match(line[1])]
    dialect = _find_dialect(uncommented)
    rows = [line for line in uncommented if dialect.numbers(line[1][:4096])]
    if not rows:
        if len(uncommented) > 1:
            raise InputError("holds no lines of numbers; expected I and Q columns, or 1+2j")
        return
    width = len(dialect.cells(rows[len(rows) // 2][1]))
    while len(rows) > 1 and _is_heading(rows[0][1], rows[1][1], dialect, width):
        del rows[0]
    above = [line for number, line in head if number < rows[0][0]]
    names = dialect.cells(above[-1].lstrip("#%/ ")) if above else []
    if len(rows) <= 2 and width > 2 and len(names) != width:
        yield _row_vector([dialect.numbers(line) or [] for _, line in rows])
        return
    if len(names) != width or names[-1].isdigit():
        names = []
    elif any(_number(name) is not None for name in names):
        notes.append(f"the line {above[-1].strip()[:40]!r} is taken as a heading, not a sample")
    table = [dialect.cells(line) for _, line in rows]
    columns = _choose_columns(names, table, width, selector)
    _refuse_grouped_digits(
        [row[column] for row in table if len(row) == width for column in columns]
    )
    number = rows[0][0]
    text = "".join(start[number - 1 :])
    while text:
        body, _, unfinished = text.rpartition("\n")
        if number + len(body) > rows[0][0] and _is_cut_off(unfinished, dialect, columns, width):
            notes.append("its last line is truncated and is left out")
            text = body
        lines = text.split("\n")
        yield _parse_block(lines, text, number, dialect, columns, width)
        number += len(lines) - 1
        text = file.read(BLOCK) + _read_line(file)


def _is_heading(line: str, following: str, dialect: Dialect, width: int) -> bool:
    """A lone number above the table, or the 0, 1 that pandas writes for unnamed columns."""
    if width > 1 and len(dialect.cells(line)) == 1:
        return not line.rstrip("\r\n ").endswith(dialect.delimiter or "\n")
    cells = [cell for cell in dialect.cells(line) if cell]
    numbered = cells == [str(column) for column in range(len(cells))]
    return numbered and not all(cell.lstrip("+-").isdigit() for cell in dialect.cells(following))


def _row_vector(rows: list[list[complex]]) -> np.ndarray:
    if len({len(row) for row in rows}) > 1:
        raise InputError("its two rows, which should be I and Q, differ in length")
    values = np.array(rows)
    if len(rows) == 1 and values.imag.any():
        return to_complex64(values[0])
    if len(rows) == 2 and not values.imag.any():
        return to_complex64(values.real.T)
    raise InputError("should hold one row of complex numbers, or two rows of I and Q")


def _choose_columns(
    names: list[str], rows: list[list[str]], width: int, selector: str | None
) -> list[int]:
    """One column of complex numbers, or the columns of I and of Q."""
    labels = names or [str(column) for column in range(width)]
    if selector and all(part in labels for part in selector.split(",", 1)):
        return [labels.index(part) for part in selector.split(",", 1)]
    rows = [row for row in rows if len(row) == width]
    signals: dict[str, list[int]] = {}
    real = []
    for column, label in enumerate(labels):
        cells = [row[column] for row in rows if _number(row[column]) is not None]
        if any(re.search(IMAGINARY, cell, re.I) for cell in cells):
            signals[label] = [column]
        elif 2 * len(cells) > len(rows):
            real.append(column)
    parts = {_split_name(labels[column]): column for column in real}
    for (stem, part), column in parts.items():
        if part == "i" and (stem, "q") in parts:
            signals[stem or f"{labels[column]},{labels[parts[stem, 'q']]}"] = [
                column,
                parts[stem, "q"],
            ]
    if signals:
        return signals[choose(list(signals), selector, "signal")]
    if len(real) == 3 and _is_axis([row[real[0]] for row in rows]):
        real = real[1:]
    if len(real) == 2 and selector is None and not _is_axis([row[real[0]] for row in rows]):
        return real
    if len(real) <= 2 and selector is None:
        raise InputError("has one column of real samples, where I and Q are needed")
    raise InputError(
        f"has the columns {', '.join(labels[:12])}; say which are I and Q, as in "
        f"FILE:{','.join(labels[-2:])} (decimal commas need semicolons between the columns)"
    )


def _split_name(name: str) -> tuple[str, str]:
    """'tx_I', 'txReal' or 'Re(tx)' → ('tx', 'i')."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?i)in[- _]?phase", "inphase", name))
    words = re.findall(r"[^\W_]+", spaced)
    for part, spellings in (("i", IN_PHASE), ("q", QUADRATURE)):
        stem = [word for word in words if word.lower() not in spellings]
        if len(stem) < len(words):
            return "_".join(stem), part
    return name, ""


def _is_axis(cells: list[str]) -> bool:
    """An index or a time rises by the same step on every line."""
    steps = np.diff([(_number(cell) or 0).real for cell in cells])
    return len(steps) >= 4 and steps.min() > 0 and steps.max() < 1.2 * steps.min()


def _refuse_grouped_digits(cells: list[str]) -> None:
    """Among whole numbers such as 986, a 1,019 is more likely a thousand than a one."""
    grouped = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell)]
    whole = [cell for cell in cells if re.fullmatch(r"-?\d{1,3}", cell)]
    if grouped and len(whole) > 2 and len(grouped) + len(whole) == len(cells):
        raise InputError(f"{grouped[0]} seems to have a thousands separator; save without them")


def _is_cut_off(line: str, dialect: Dialect, columns: list[int], width: int) -> bool:
    cells = dialect.cells(line)
    if not cells or COMMENT.match(line):
        return False
    if len(cells) < width or any(_number(cells[column]) is None for column in columns):
        return True
    return len(columns) == 1 and not re.search(IMAGINARY, cells[columns[0]], re.I)


def _parse_block(
    lines: list[str], text: str, number: int, dialect: Dialect, columns: list[int], width: int
) -> np.ndarray:
    plain = (text if dialect.delimiter == "," else text.replace(",", ".")).replace("i", "j")
    if not plain.strip():
        return np.zeros(0, np.complex64)
    try:
        table = np.loadtxt(
            lines if plain == text else plain.split("\n"),
            dtype=float if len(columns) == 2 else complex,
            delimiter=dialect.delimiter,
            comments=None,
            ndmin=2,
        )
    except ValueError:
        table = None
    if table is not None and table.shape[1] == width:
        values = table[:, columns]
    else:  # something unusual: go cell by cell, which also names the line at fault
        rows = (_parse_line(line, dialect, columns, width) for line in _filled(lines, number))
        values = np.array([row for row in rows if row], complex).reshape(-1, len(columns))
    return to_complex64(values.real if len(columns) == 2 else values[:, 0])


def _parse_line(line: Line, dialect: Dialect, columns: list[int], width: int) -> list[complex]:
    number, text = line
    if COMMENT.match(text):
        return []
    cells = dialect.cells(text)
    if len(cells) > width or (len(cells) <= max(columns) and dialect.delimiter not in set(text)):
        raise InputError(f"line {number} has {len(cells)} value(s), where the others have {width}")
    cells += [""] * (width - len(cells))
    values = []
    for cell in (cells[column] for column in columns):
        value = _number_or_gap(cell)
        if value is None or (value.imag and len(columns) == 2):
            raise InputError(f"line {number} has {cell[:40]!r} where a number should be")
        values.append(value)
    return values


def _opendpd_rate(path: Path) -> float | None:
    """OpenDPD keeps the rate in a spec.json beside its CSV files."""
    spec = path.with_name("spec.json")
    if re.fullmatch(r"(train|val|test)_(input|output)", path.stem) and spec.is_file():
        return json.loads(spec.read_bytes()).get("input_signal_fs")
    return None
