"""The city's data in one file, which is replaced whole and read into memory at first use."""

import asyncio
import io
import json
import math
import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pegboard.config.folders import make_private
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.city import SHORE_METRES, CityData, Coverage, Restroom
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import LONGITUDE_SCALE, METRES_PER_DEGREE, Point
from pegboard.toolkits.nyc.numbering import Street

_DAMAGED = (BadZipFile, KeyError, ValueError, EOFError)


class LocalCity:
    """A `City` that is held in memory, read from the store's archive."""

    def __init__(self, archive: ZipFile) -> None:
        # These are imported here because they would add 0.1 s to the start of every default board.
        import numpy
        import shapely

        index = json.loads(archive.read("index.json"))
        self.dates: dict[str, str] = index["dates"]

        self._shapely = shapely
        self._precincts: list[int] = index["precincts"]
        borders = shapely.from_wkb([archive.read(f"{number}.wkb") for number in self._precincts])
        self._borders = shapely.transform(borders, lambda points: points * (LONGITUDE_SCALE, 1) * METRES_PER_DEGREE)
        shapely.prepare(self._borders)
        self._boxes = shapely.STRtree(shapely.envelope(self._borders))

        self._restrooms = [Restroom(Point(*point), fields) for point, fields in index["restrooms"]]
        self._directions = numpy.array([_direction(restroom.point) for restroom in self._restrooms])

        lots = io.BytesIO(archive.read("lots"))
        self._streets: dict[str, list[Street]] = {}
        for key, borough, name, odd_side, even, odd in json.loads(archive.read("streets.json")):
            street = Street(key, Borough(borough), name, odd_side, lots.read(even), lots.read(odd))
            self._streets.setdefault(key, []).append(street)

    async def precinct_at(self, point: Point) -> Coverage | None:
        at = point.flat()
        inside = self._shapely.intersects_xy(self._borders, at.real, at.imag)
        if inside[first := inside.argmax()]:
            return Coverage(self._precincts[first], 0)
        gaps = self._gaps(at, SHORE_METRES)
        return Coverage(gaps[0][1], round(gaps[0][0])) if gaps else None

    async def precincts_near(self, point: Point, metres: float) -> list[int]:
        return [precinct for _, precinct in self._gaps(point.flat(), metres)]

    def _gaps(self, at: complex, metres: float) -> list[tuple[float, int]]:
        """Return the distance and the number of each precinct within `metres`, nearest first."""
        spot = self._shapely.Point(at.real, at.imag)
        boxed = self._boxes.query(spot, "dwithin", metres)
        near = boxed[self._shapely.dwithin(self._borders[boxed], spot, metres)]
        lengths = self._shapely.length(self._shapely.shortest_line(self._borders[near], spot))
        return sorted(zip(lengths.tolist(), (self._precincts[each] for each in near), strict=True))

    async def restrooms_near(self, point: Point, wanted: Callable[[Restroom], bool], limit: int) -> list[Restroom]:
        order = (self._directions @ _direction(point)).argsort()[::-1]
        return list(islice(filter(wanted, map(self._restrooms.__getitem__, order)), limit))

    async def streets(self, keys: Sequence[str]) -> list[Street]:
        return [street for key in keys for street in self._streets.get(key, ())]


def _direction(point: Point) -> tuple[float, float, float]:
    """Return the unit vector from the Earth's centre. The larger the dot product of two, the nearer the points."""
    lat, lng = math.radians(point.lat), math.radians(point.lng)
    return math.cos(lat) * math.cos(lng), math.cos(lat) * math.sin(lng), math.sin(lat)


class LocalStore:
    """A `CityStore` in one zip file, which is read again whenever it has been replaced."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._lock = threading.Lock()
        self._loaded: tuple[object, LocalCity] | None = None

    async def current(self) -> LocalCity | None:
        try:
            status = self._path.stat()
            version = status.st_ino, status.st_mtime_ns, status.st_size
            if (loaded := self._loaded) and loaded[0] == version:
                return loaded[1]
            return await asyncio.to_thread(self._load, version)
        except FileNotFoundError:
            return None
        except (OSError, *_DAMAGED) as error:
            raise NycError(
                f"The city's data in {self.name} cannot be read ({error}). Run: pegboard nyc update"
            ) from None

    def _load(self, version: object) -> LocalCity:
        with self._lock:
            if not self._loaded or self._loaded[0] != version:
                with ZipFile(self._path) as archive:
                    self._loaded = version, LocalCity(archive)
            return self._loaded[1]

    def counts(self) -> Mapping[str, int]:
        try:
            with ZipFile(self._path) as archive:
                return dict(json.loads(archive.read("index.json"))["counts"])
        except (OSError, *_DAMAGED):
            return {}

    def save(self, data: CityData, *, replace: bool) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="nyc-", dir=make_private(self._path.parent)) as folder:
                draft = Path(folder, self._path.name)
                with draft.open("wb") as file:
                    with ZipFile(file, "w") as archive:
                        _write(data, archive)
                    file.flush()
                    os.fsync(file.fileno())
                if replace or not self._path.exists():
                    draft.replace(self._path)
        except OSError as error:
            raise NycError(f"The city's data could not be written to {self.name}: {error.strerror}.") from None


def _write(data: CityData, archive: ZipFile) -> None:
    index = {"dates": data.dates, "counts": data.counts, "precincts": list(data.precincts), "restrooms": data.restrooms}
    archive.writestr("index.json", json.dumps(index))
    for number, border in data.precincts.items():
        archive.writestr(f"{number}.wkb", border.wkb)
    streets = [(*street[:-2], len(street.even), len(street.odd)) for street in data.streets]
    archive.writestr("streets.json", json.dumps(streets))
    archive.writestr("lots", b"".join(street.even + street.odd for street in data.streets))
