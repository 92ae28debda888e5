"""A robot's logs, by column name: from CSV files, data frames and arrays."""

import csv
import difflib
import io
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SEPARATORS = ",;\t| "
_LINES_ABOVE_HEADER = 1000
_LATEST_STAMP = 1e11
"""[s]: the year 5138. A clock that reads more counts in a smaller unit."""


def _key(name: str) -> str:
    """A name without the differences that retyping makes."""
    return re.sub(r"[\s_]+", "_", name.strip("#% ").casefold())


class _Table(NamedTuple):
    """Named columns of cells. `lines` [row] are their lines in a file, or None."""

    source: str
    names: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray | None = None
    decimal: str = "."

    def column(self, name: str) -> np.ndarray:
        if not isinstance(name, str):
            raise TypeError(f"a column's name is a string, not {name!r}; for a list, write log.values(*names)")
        found = [i for i, own in enumerate(self.names) if own == name]
        found = found or [i for i, own in enumerate(self.names) if _key(own) == _key(name)]
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}; rename all but one")
        if not found:
            names = [own for own in self.names if own]
            hint = f"it has {names}" if len(names) <= 20 else f"near it: {difflib.get_close_matches(name, names, 8, 0)}"
            raise KeyError(f"{self.source} has no column {name!r}; {hint}")
        return self.columns[found[0]]

    def place(self, row: int | np.integer) -> str:
        return f"{self.source}, " + (f"row {row}" if self.lines is None else f"line {self.lines[row]}")

    def number(self, cell: Any) -> Decimal | None:
        """A cell's exact value, which is NaN if it is empty, and None if it is no finite number."""
        text = "" if cell is None else str(cell).strip().replace("\N{MINUS SIGN}", "-")
        if self.decimal != "." and isinstance(cell, str):
            text = text.translate(str.maketrans("." + self.decimal, self.decimal + "."))
        try:
            value = Decimal({"": "nan", "true": "1", "false": "0"}.get(text.lower(), text))
        except InvalidOperation:
            return None
        return None if value.is_infinite() else value

    def numbers(self, name: str, advice: str = "Correct or empty that cell") -> list[Decimal]:
        values = []
        for row, cells in enumerate(self.column(name)):
            for cell in cells if isinstance(cells, np.ndarray | list) else [cells]:
                if (value := self.number(cell)) is None:
                    if re.fullmatch(r"[-+\d]*,[-+\deE]+", str(cell).strip()):
                        advice = 'For a decimal comma, pass decimal=","'
                    raise ValueError(f"{self.place(row)}: {name} is {str(cell)!r}, not a finite number. {advice}")
                values.append(value)
        return values


class Log:
    """A table of samples, which `read_log` makes. `log["a", "b"]` is the pair `(log.times, log.values("a", "b"))`.

    Attributes:
        times: [row] in s since `origin`, in float64.
        origin: What the log's own clock reads at time 0, in s and exactly. For dates, it counts from 1970 in UTC.
        columns: The names of the columns.
    """

    def __init__(self, table: _Table, times: np.ndarray, origin: Decimal) -> None:
        self._table, self.times, self.origin = table, times, origin
        self.columns = tuple(name for name in table.names if name)

    def __repr__(self) -> str:
        span = f"{len(self.times)} rows from {self.times[0]:g} to {self.times[-1]:g} s"
        return f"Log({self._table.source}: {span}; {', '.join(self.columns)})"

    def __getitem__(self, columns: str | Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        return self.times, self.values(*(columns if isinstance(columns, list | tuple) else [columns]))

    def values(self, *columns: str) -> np.ndarray:
        """The named columns, as float64 [row, column]. An empty cell is NaN. An array [row, n] gives n columns.

        Raises:
            KeyError: The log has no such column.
            ValueError: A cell is not a finite number.
        """
        if not columns:
            raise ValueError(f"name at least one of the columns {list(self.columns)}")
        parts = []
        for name in columns:
            cells = self._table.column(name)
            is_plain = cells.dtype.kind in "biuf" and not np.isinf(cells).any()
            parts.append(np.array(cells if is_plain else self._table.numbers(name), float).reshape(len(cells), -1))
        return np.hstack(parts)


def read_log(
    source: str | os.PathLike[str] | Mapping[str, Any] | Any,
    *,
    time: str = "time",
    time_unit: float = 1.0,
    time_format: str | None = None,
    origin: Decimal | float | None = None,
    decimal: str = ".",
    encoding: str = "utf-8-sig",
) -> Log:
    """Read a log that has a column of time stamps.

    Args:
        source: The path of a CSV or TSV file, a pandas or polars data frame, or a mapping from names to arrays.
        time: The column of time stamps. They are numbers, dates with times, or durations, and must not fall.
        time_unit: The seconds in one unit of a stamp that is a number, such as 1e-9 for nanoseconds.
        time_format: A `strptime` format, for stamps that are text and not ISO 8601.
        origin: The reading of the log's clock [s] that becomes time 0. By default it is the first stamp. Give
            another log's `origin` to put both on one clock, or 0 to keep the stamps as they are.
        decimal: A file's decimal mark.
        encoding: A file's text encoding.

    Raises:
        KeyError: No column has the name `time`.
        ValueError: The table is malformed or empty, or a stamp is missing, unreadable or out of order.
    """
    if not 0 < time_unit < np.inf:
        raise ValueError(f"time_unit is {time_unit}; give the seconds in one unit, such as 1e-3 for milliseconds")
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), time, decimal, encoding)
    else:
        table = _read_arrays(source)
    stamps = _stamps(table, time, Decimal(str(time_unit)), time_format)
    start = stamps[0] if origin is None else Decimal(str(origin))
    times = np.array([stamp - start for stamp in stamps], float)
    for row in np.flatnonzero(np.diff(times) < 0):
        fall = f"{time} goes back by {times[row] - times[row + 1]:g} s"
        raise ValueError(f"{table.place(row + 1)}: {fall}. Sort the rows, or split the log where its clock restarts")
    return Log(table, times, start)


def _header(path: Path, text: str, time: str) -> tuple[int, str, list[str]]:
    """The header's line, its separator and its names. It is the last line above the numbers that names `time`."""
    found, widest = None, list[str]()
    for number, line in enumerate(text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER], 1):
        for separator in _SEPARATORS:
            # NumPy and ROS write the header as a comment.
            cells = csv.reader([line.lstrip("#% ").rstrip(" ")], delimiter=separator, skipinitialspace=True)
            names = [name.strip() for name in next(cells)]
            if len(names) > 1 and _key(time) in map(_key, names):
                found = number, separator, names
                break
            if separator != " " and len(names) > len(widest):
                widest = names
        if found and found[0] < number and re.match(r"[-\s\",;|]*\d", line):
            break
    if not text.strip():
        raise ValueError(f"{path} is empty")
    if not found:
        raise KeyError(f"{path} has no column {time!r}, and time= must name that of the stamps; it has {widest[:40]}")
    return found


def _read_file(path: Path, time: str, decimal: str, encoding: str) -> _Table:
    import pandas

    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise ValueError(f'{path} is not {encoding} text. Save it as CSV, or pass encoding="utf-16" or such') from error
    line, separator, names = _header(path, text, time)
    try:
        with warnings.catch_warnings(action="error", category=pandas.errors.ParserWarning):
            frame = pandas.read_csv(
                io.StringIO(text),
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                skiprows=line,
                names=range(len(names)),
                index_col=False,
                # Stamps stay text, since a float64 cannot hold a date to the nanosecond.
                dtype={i: str for i, name in enumerate(names) if _key(name) == _key(time)},
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            ).dropna(how="all")
    except (pandas.errors.ParserError, pandas.errors.ParserWarning) as error:
        fault = f"its rows do not fit the {len(names)} names on line {line} ({str(error).strip()})"
        raise ValueError(f"{path}: {fault}. Give each row one cell for each name") from error
    return _Table(str(path), names, [frame[i].to_numpy() for i in frame], frame.index.to_numpy() + line + 1, decimal)


def _read_arrays(source: Any) -> _Table:
    if hasattr(source, "reset_index"):  # pandas, whose index may hold the stamps
        frame = source.reset_index(allow_duplicates=True, drop=source.index.name in source.columns)
        pairs = [(name, x.to_numpy(object, na_value=None) if x.hasnans else x) for name, x in frame.items()]
    elif isinstance(source, Mapping) or hasattr(source, "columns"):
        pairs = [(name, source[name]) for name in getattr(source, "columns", source)]
    else:
        raise TypeError(f"a log is a path, a data frame or a mapping of names to arrays, not {type(source).__name__}")
    names, columns = [str(name) for name, _ in pairs], [np.atleast_1d(np.asarray(cells)) for _, cells in pairs]
    if len({len(cells) for cells in columns}) > 1:
        raise ValueError(f"a log's columns must be equally long, and these are {dict(zip(names, map(len, columns)))}")
    return _Table("the log", names, columns)


def _stamps(table: _Table, time: str, unit: Decimal, time_format: str | None) -> list[Decimal]:
    """[row] in s, exactly."""
    cells = table.column(time)
    if not len(cells) or cells.size != len(cells):
        raise ValueError(f"{table.source} needs rows with one stamp each, and {time} has the shape {cells.shape}")
    if time_format or cells.dtype.kind in "mM" or re.match(r"\s*\d+([-/.]\d+[-/.]|:)\d", str(cells[0])):
        return _dates(table, time, time_format)
    stamps = [unit * x for x in table.numbers(time, "Correct that cell, or remove a row that holds no sample")]
    for row in (row for row, stamp in enumerate(stamps) if stamp.is_nan()):
        raise ValueError(f"{table.place(row)}: {time} is missing. Fill it in, or remove the row")
    if stamps[0] > _LATEST_STAMP:
        fix = "Pass time_unit=1e-3, 1e-6 or 1e-9 for ms, µs or ns"
        raise ValueError(f"{table.place(0)}: {time} is {cells[0]}, too large for a unit of {unit} s. {fix}")
    return stamps


def _dates(table: _Table, time: str, time_format: str | None) -> list[Decimal]:
    import pandas

    cells = table.column(time).ravel()
    if cells.dtype.kind == "m":
        dates = pandas.to_timedelta(cells)
    else:
        dates = pandas.to_datetime(cells, format=time_format or "ISO8601", utc=True, errors="coerce")
    for row in np.flatnonzero(dates.isna()):
        fault = f"{time} is {str(cells[row])!r}, which does not fit {time_format or 'ISO 8601'}"
        raise ValueError(f'{table.place(row)}: {fault}. Correct it, or pass a time_format like "%d/%m/%Y %H:%M:%S.%f"')
    return [Decimal(count).scaleb(-9) for count in dates.as_unit("ns").asi8.tolist()]
