"""The city's data in MongoDB, for replicas to share.

Each edition has collections of its own, and one document names the current edition. An update builds its collections
and their indexes unseen, then changes that document.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

import shapely
from bson import ObjectId
from pymongo import GEOSPHERE, MongoClient, WriteConcern
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import OperationFailure, PyMongoError

from pegboard.errors import ConfigError
from pegboard.toolkits.cache import cached
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.city import SHORE_METRES, CityData, Coverage, Restroom
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.numbering import Street

T = TypeVar("T")
Document = dict[str, Any]

RECHECK_SECONDS = 1.0
CACHE_SECONDS = 3600
ABANDONED_AFTER = timedelta(hours=1)
PIECE_CORNERS = 100
_OVERLAP = 0.00002  # In degrees. MongoDB draws edges as arcs, which would leave cracks between pieces.
_TIMEOUTS = {"serverSelectionTimeoutMS": 5000, "socketTimeoutMS": 30_000}
_POINTER = {"_id": "current"}
_PARTS = ("precincts", "restrooms", "streets")


class MongoCity:
    """A `City` that queries one edition's collections."""

    def __init__(self, database: Database[Document], pointer: Document) -> None:
        self.dates: dict[str, str] = pointer["dates"]
        self._edition: str = pointer["edition"]
        self._precincts, self._restrooms, self._streets = _collections(database, self._edition)

    async def precinct_at(self, point: Point) -> Coverage | None:
        def find() -> list[int]:
            if found := self._precincts.find_one({"area": {"$geoIntersects": {"$geometry": _geojson(point)}}}):
                return [found["precinct"], 0]
            near = {"near": _geojson(point), "distanceField": "metres", "maxDistance": SHORE_METRES}
            found = next(self._precincts.aggregate([{"$geoNear": near}, {"$limit": 1}]), None)
            return [found["precinct"], round(found["metres"])] if found else []

        reply = await cached(f"nyc precinct {self._edition} {point}", CACHE_SECONDS, lambda: _run_query(find))
        return Coverage(*reply) if reply else None

    async def precincts_near(self, point: Point, metres: float) -> list[int]:
        def find() -> list[int]:
            near = {"near": _geojson(point), "distanceField": "metres", "maxDistance": metres}
            pieces = self._precincts.aggregate([{"$geoNear": near}, {"$project": {"precinct": True}}])
            return list(dict.fromkeys(piece["precinct"] for piece in pieces))

        return await cached(f"nyc precincts {self._edition} {point} {metres}", CACHE_SECONDS, lambda: _run_query(find))

    async def restrooms_near(self, point: Point, wanted: Callable[[Restroom], bool], limit: int) -> list[Restroom]:
        def find() -> list[Restroom]:
            query = {"place": {"$nearSphere": {"$geometry": _geojson(point)}}}
            with self._restrooms.find(query, batch_size=12) as rows:
                restrooms = (Restroom(Point(*reversed(row["place"]["coordinates"])), row["fields"]) for row in rows)
                return list(islice(filter(wanted, restrooms), limit))

        return await _run_query(find)

    async def streets(self, keys: Sequence[str]) -> list[Street]:
        rows = await _run_query(lambda: list(self._streets.find({"key": {"$in": list(keys)}}, {"_id": False})))
        return [Street(**row)._replace(borough=Borough(row["borough"])) for row in rows]


class MongoStore:
    """A `CityStore` in MongoDB. It notices another process's update within `RECHECK_SECONDS`."""

    name = "MongoDB's nyc collection"

    def __init__(self, url: str) -> None:
        timeouts: Document = {name: value for name, value in _TIMEOUTS.items() if name.lower() not in url.lower()}
        try:
            self.client: MongoClient[Document] = MongoClient(url, **timeouts)
        except (PyMongoError, ValueError):  # Its message may quote the password.
            raise ConfigError("PEGBOARD_MONGODB_URL is not valid. Write it as mongodb://HOST:PORT/DATABASE.") from None
        self._database = self.client.get_default_database("pegboard", write_concern=WriteConcern("majority"))
        self._city: MongoCity | None = None
        self._checked = 0.0

    async def current(self) -> MongoCity | None:
        if self._city is None or time.monotonic() - self._checked > RECHECK_SECONDS:
            pointer = await _run_query(self._pointer)
            self._city = MongoCity(self._database, pointer) if pointer else None
            self._checked = time.monotonic()
        return self._city

    def counts(self) -> Mapping[str, int]:
        with _translated_errors():
            return dict(self._pointer().get("counts", {}))

    def save(self, data: CityData, *, replace: bool) -> None:
        edition = str(ObjectId())
        with _translated_errors():
            try:
                self._fill(edition, data)
            except BaseException:
                with suppress(PyMongoError):
                    self._drop(edition)
                raise
            pointer = {"edition": edition, "dates": data.dates, "counts": data.counts}
            # The edition before stays, for replicas that have not looked at the pointer yet.
            change: Any = [{"$replaceWith": {**_POINTER, **_literal(pointer), "previous": "$edition"}}]
            old = self._database.nyc.find_one_and_update(
                _POINTER, change if replace else {"$setOnInsert": pointer}, upsert=True
            )
        self._city = None
        with suppress(PyMongoError):  # The update is done. What is not cleared away now will be next time.
            if old and (unused := old.get("previous") if replace else edition):
                self._drop(unused)
            self._drop_abandoned()

    def _pointer(self) -> Document:
        return self._database.nyc.find_one(_POINTER) or {}

    def _fill(self, edition: str, data: CityData) -> None:
        precincts, restrooms, streets = _collections(self._database, edition)
        precincts.insert_many(
            {"precinct": number, "area": shapely.geometry.mapping(piece)}
            for number, border in data.precincts.items()
            for piece in _pieces(border)
        )
        precincts.create_index([("area", GEOSPHERE)])
        restrooms.insert_many({"place": _geojson(point), "fields": fields} for point, fields in data.restrooms)
        restrooms.create_index([("place", GEOSPHERE)])
        if data.streets:
            streets.insert_many(street._asdict() for street in data.streets)
            streets.create_index("key")

    def _drop(self, edition: str) -> None:
        for collection in _collections(self._database, edition):
            collection.drop()

    def _drop_abandoned(self) -> None:
        """Clear away what killed updates left. A younger edition may be one that another update is still filling."""
        pointer = self._pointer()
        names = self._database.list_collection_names(filter={"name": {"$regex": r"^nyc\.[0-9a-f]{24}\."}})
        for edition in {name.split(".")[1] for name in names} - {pointer.get("edition"), pointer.get("previous")}:
            if datetime.now(UTC) - ObjectId(edition).generation_time > ABANDONED_AFTER:
                self._drop(edition)


def _pieces(shape: shapely.Geometry) -> Iterator[shapely.Polygon]:
    """Halve a border until its pieces are small: MongoDB parses a whole polygon to test one point."""
    for part in shapely.get_parts(shape):
        if not isinstance(part, shapely.Polygon):
            continue
        west, south, east, north = part.bounds
        if shapely.get_num_coordinates(part) <= PIECE_CORNERS or max(east - west, north - south) < 10 * _OVERLAP:
            yield part
            continue
        if east - west > north - south:
            middle = (west + east) / 2
            halves = (west, south, middle + _OVERLAP, north), (middle - _OVERLAP, south, east, north)
        else:
            middle = (south + north) / 2
            halves = (west, south, east, middle + _OVERLAP), (west, middle - _OVERLAP, east, north)
        for half in halves:
            yield from _pieces(part & shapely.box(*half))


def _collections(database: Database[Document], edition: str) -> list[Collection[Document]]:
    return [database[f"nyc.{edition}.{part}"] for part in _PARTS]


def _literal(fields: Document) -> Document:
    return {name: {"$literal": value} for name, value in fields.items()}


def _geojson(point: Point) -> Document:
    return {"type": "Point", "coordinates": [point.lng, point.lat]}


async def _run_query(query: Callable[[], T]) -> T:
    with _translated_errors():
        return await asyncio.to_thread(query)


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except OperationFailure as error:
        reason = (error.details or {}).get("errmsg", type(error).__name__)
        raise NycError(f"MongoDB refused a request: {reason[:200]}. Check PEGBOARD_MONGODB_URL.") from None
    except PyMongoError as error:
        raise NycError(
            f"MongoDB could not be reached ({type(error).__name__}). Check that it runs, and PEGBOARD_MONGODB_URL."
        ) from None
