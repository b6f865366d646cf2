"""Records go to standard output, and everything else to standard error."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from fundus_node.progress import Progress

Record = Mapping[str, Any]


def print_records(
    records: Iterable[Record], form: str, columns: Sequence[str], table_columns: Sequence[str]
) -> None:
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    if form == "jsonl":
        for record in records:
            print(json.dumps(record, default=_moment))
    elif form == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow(columns)
        writer.writerows([_csv_cell(record[name]) for name in columns] for record in records)
    else:
        rows = [table_columns, *([_table_cell(r[name]) for name in table_columns] for r in records)]
        widths = [max(len(row[n]) for row in rows) for n in range(len(table_columns))]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def _moment(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="milliseconds")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool | list):
        return json.dumps(value)
    if isinstance(value, datetime):
        return _moment(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value


def _table_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return printable(str(value))


def printable(text: str) -> str:
    """A header must not be able to steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def tell(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def progress() -> Iterator[Progress]:
    """A bar on a terminal; in a log file, a line for each tenth of a long task."""
    if not sys.stderr.isatty():
        tenths: dict[tuple[str, int], int] = {}

        def line(task: str, done: int, total: int) -> None:
            if total >= 100 and done * 10 // total != tenths.get((task, total), 0):
                tenths[task, total] = done * 10 // total
                tell(f"{task} {done}/{total}")

        yield line
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, TaskID
    from rich.progress import Progress as Bar

    columns = (*Bar.get_default_columns(), MofNCompleteColumn())
    tasks: dict[str, TaskID] = {}
    # No refresh thread, because the work forks.
    with Bar(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        drawn = 0.0

        def advance(task: str, done: int, total: int) -> None:
            nonlocal drawn
            if task not in tasks:
                tasks[task] = bar.add_task(task)
            bar.update(tasks[task], completed=done, total=total)
            if bar.get_time() > drawn + 0.1:
                bar.refresh()
                drawn = bar.get_time()

        yield advance
