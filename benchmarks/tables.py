"""Markdown tables, for the terminal and the manual alike."""

from collections.abc import Iterable, Iterator, Sequence

Row = Sequence[object]  # a table's first row is its heading


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:z.1f}".replace("-", "−")
    return str(value)


def _lines(rows: Iterable[Row]) -> Iterator[str]:
    for index, row in enumerate(rows):
        yield f"| {' | '.join(map(_cell, row))} |"
        if index == 0:
            yield "|---" * len(row) + "|"


def markdown(rows: Iterable[Row]) -> str:
    return "\n".join(_lines(rows))


def print_table(rows: Iterable[Row]) -> None:
    """Each row appears as soon as it is measured."""
    for line in _lines(rows):
        print(line, flush=True)
    print()
