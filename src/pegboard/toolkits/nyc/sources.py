"""The rows of the city's three data sets, from NYC Open Data or from a folder."""

import asyncio
import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from email.utils import parsedate_to_datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from pegboard.toolkits import services
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.services import Service, ServiceError, setting

Progress = Callable[[str, int, int | None], None]
Row = dict[str, Any]

PAGE_ROWS = 50_000
OPEN_DATA = Service("NYC Open Data", timeout_seconds=120)
_REPORT_EVERY = 10_000
_HEADER_WITHIN = 20


class DataSet(NamedTuple):
    """One of the city's data sets, with its id on NYC Open Data."""

    name: str
    id: str
    columns: tuple[str, ...]
    """The columns that it must have. A data set with none is GeoJSON, and its rows are features."""


PRECINCTS = DataSet("precincts", "y76i-bdw7", ())
RESTROOMS = DataSet("restrooms", "i7jb-7jku", ("facility_name", "status", "latitude", "longitude"))
LOTS = DataSet("lots", "64uk-42ks", ("borough", "address", "latitude", "longitude"))


@dataclass
class Portal:
    """Downloads data sets from NYC Open Data, and records the date of each in `dates`."""

    progress: Progress
    dates: dict[str, str] = field(default_factory=dict)

    def describe(self, data_set: DataSet) -> str:
        """Return what to call the data set in a message."""
        return f"NYC Open Data's list of {data_set.name}"

    def rows(self, data_set: DataSet) -> Iterator[Row]:
        """Yield the data set's rows, downloading a page at a time."""
        step, done = f"Downloading {data_set.name}", 0
        self.progress(step, done, None)
        with asyncio.Runner() as runner:
            while True:
                page = runner.run(self._page(data_set, done))
                yield from page
                done += len(page)
                self.progress(step, done, done if len(page) < PAGE_ROWS else None)
                if len(page) < PAGE_ROWS:
                    return

    async def _page(self, data_set: DataSet, offset: int) -> list[Row]:
        attempt = 1
        while True:
            try:
                return await self._request(data_set, offset)
            except ServiceError as error:
                if not error.retry or attempt == services.ATTEMPTS:
                    raise NycError(str(error)) from None
            await asyncio.sleep(services.FIRST_PAUSE_SECONDS * 4 ** (attempt - 1))
            attempt += 1

    async def _request(self, data_set: DataSet, offset: int) -> list[Row]:
        base = setting("PEGBOARD_NYC_OPEN_DATA_URL", "https://data.cityofnewyork.us")
        url = f"{base}/resource/{data_set.id}.{'json' if data_set.columns else 'geojson'}"
        # Without a limit the portal stops at 1,000 rows and does not say so.
        query: dict[str, str | int] = {"$limit": PAGE_ROWS, "$offset": offset, "$order": ":id"}
        if data_set is LOTS:
            query["$select"] = ",".join(data_set.columns)
        token = setting("NYC_OPEN_DATA_APP_TOKEN")
        async with services.stream(OPEN_DATA, url, query, headers={"X-App-Token": token} if token else {}) as response:
            await response.aread()
        if (status := response.status_code) != 200:
            raise ServiceError(
                f"NYC Open Data answered with HTTP {status}.", retry=status in (202, 429) or status >= 500
            )
        try:
            page = response.json()
        except ValueError:
            raise ServiceError(f"{self.describe(data_set)} came cut short, or not as JSON.", retry=True) from None

        self.dates[data_set.name] = date.today().isoformat()
        with suppress(ValueError):
            self.dates[data_set.name] = (
                parsedate_to_datetime(response.headers.get("Last-Modified", "")).date().isoformat()
            )
        return _listed(page, data_set, self.describe(data_set))


@dataclass
class Folder:
    """Reads data sets from saved files, which may be gzipped, and records the date of each in `dates`."""

    path: Path
    progress: Progress
    dates: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.path = self.path.expanduser()
        if not self.path.is_dir():
            raise NycError(
                f"{self.path} is not a folder. Name the one with precincts.geojson, restrooms.csv and lots.csv."
            )
        self._files = {data_set: self._find(data_set) for data_set in (PRECINCTS, RESTROOMS, LOTS)}

    def _find(self, data_set: DataSet) -> Path:
        name = f"{data_set.name}.{'csv' if data_set.columns else 'geojson'}"
        for path in (self.path / name, self.path / f"{name}.gz"):
            if path.is_file():
                return path
        raise NycError(f"{self.path} has no {name} or {name}.gz. Save NYC Open Data's {data_set.id} under that name.")

    def describe(self, data_set: DataSet) -> str:
        """Return what to call the data set in a message."""
        return str(self._files[data_set])

    def rows(self, data_set: DataSet) -> Iterator[Row]:
        """Yield the rows of the data set's file."""
        path, step, done = self._files[data_set], f"Reading {data_set.name}", 0
        self.progress(step, done, None)
        try:
            self.dates[data_set.name] = date.fromtimestamp(path.stat().st_mtime).isoformat()
            opener = gzip.open if path.suffix == ".gz" else open
            with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
                rows = _table(file, data_set) if data_set.columns else _listed(json.load(file), data_set, str(path))
                for done, row in enumerate(rows, 1):
                    yield row
                    if done % _REPORT_EVERY == 0:
                        self.progress(step, done, None)
        except UnicodeDecodeError:
            raise NycError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
        except (OSError, EOFError, zlib.error, csv.Error, json.JSONDecodeError) as error:
            raise NycError(f"{path} cannot be read: {error}. Save or download it again.") from None
        self.progress(step, done, done)


def _listed(document: Any, data_set: DataSet, origin: str) -> list[Row]:
    rows = document.get("features") if isinstance(document, dict) else document
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise NycError(f"{origin} is not {'a list of rows' if data_set.columns else 'a GeoJSON FeatureCollection'}.")
    return rows


def column_name(heading: str) -> str:
    """Convert a heading to the API's name for the column, such as `Facility Name` to `facility_name`."""
    return "_".join(re.findall(r"[a-z0-9]+", heading.lower()))


def _table(file: IO[str], data_set: DataSet) -> Iterator[Row]:
    skipped, delimiter, header = _header(file, data_set)
    while not header[-1]:
        header.pop()
    reader = csv.reader(file, delimiter=delimiter, strict=True, skipinitialspace=True)
    last_needed = max(map(header.index, data_set.columns))
    for cells in reader:
        if sum(map(bool, map(str.strip, cells))) < 2:  # A blank line, or a note below the table.
            continue
        if len(cells) <= last_needed or any(map(str.strip, cells[len(header) :])):
            raise csv.Error(f"line {skipped + reader.line_num} has {len(cells)} values for {len(header)} columns")
        yield dict(zip(header, cells, strict=False))


def _header(file: IO[str], data_set: DataSet) -> tuple[int, str, list[str]]:
    """Read up to the line that names the columns, which also shows the separator."""
    missing = list(data_set.columns)
    for number, line in enumerate(islice(file, _HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            header = [column_name(heading) for heading in next(csv.reader([line], delimiter=delimiter), [])]
            missing = min(missing, [name for name in data_set.columns if name not in header], key=len)
            if not missing:
                if doubled := [name for name in data_set.columns if header.count(name) > 1]:
                    raise csv.Error(f"it has two columns named {doubled[0]}")
                return number, delimiter, header
    raise csv.Error(f"it has no column named {' or '.join(missing)}")
