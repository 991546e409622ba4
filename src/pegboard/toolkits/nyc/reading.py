"""Validating the rows of the city's data sets, and turning them into `CityData`."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import shapely

from pegboard.toolkits.nyc import stations
from pegboard.toolkits.nyc.boroughs import BOROUGHS, Borough
from pegboard.toolkits.nyc.city import CityData, Restroom
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point, near_the_city
from pegboard.toolkits.nyc.lots import build_streets
from pegboard.toolkits.nyc.sources import LOTS, PRECINCTS, RESTROOMS, DataSet, Folder, Portal, Row, column_name
from pegboard.toolkits.nyc.streets import key_of

MAX_UNUSABLE = 0.1
"""The city's own lists have a few rows with no position. More than this share means a damaged file."""

_RESTROOM_FIELDS = (
    "facility_name",
    "hours_of_operation",
    "open",
    "accessibility",
    "changing_stations",
    "restroom_type",
    "location_type",
    "operator",
    "additional_notes",
    "website",
)
# The city's text has Windows punctuation that was once read as Latin-1, such as the apostrophe of O'Connor.
_PUNCTUATION = str.maketrans("\x91\x92\x93\x94\x96\x97", "‘’“”–—")
_BLANKS = {"n/a", "#n/a", "na", "null", "-"}


def read_city(source: Portal | Folder, *, with_lots: bool) -> tuple[CityData, list[str]]:
    """Return the city's data, and a sentence for each data set that had rows left out."""
    left_out: list[str] = []
    precincts = _precincts(source)
    restrooms = _restrooms(_placed(source, RESTROOMS, left_out))
    if not restrooms:
        raise NycError(f"{source.describe(RESTROOMS)} has no restroom whose status is Operational.")
    streets = build_streets(_lots(_placed(source, LOTS, left_out), source.describe(LOTS))) if with_lots else []
    if with_lots and not streets:
        raise NycError(f"{source.describe(LOTS)} has no address with a house number.")
    return CityData(precincts, restrooms, streets, source.dates), left_out


def _precincts(source: Portal | Folder) -> dict[int, shapely.MultiPolygon]:
    origin = source.describe(PRECINCTS)
    parts: dict[int, list[shapely.Polygon]] = {}
    for position, feature in enumerate(source.rows(PRECINCTS), 1):
        try:
            properties = {column_name(name): value for name, value in feature["properties"].items()}
            number = int(float(properties["precinct"]))
            shape = shapely.force_2d(shapely.from_geojson(json.dumps(feature["geometry"])))
            valid = shapely.make_valid(shape, method="structure", keep_collapsed=False)
            parts.setdefault(number, []).extend(shapely.MultiPolygon(list(shapely.get_parts(valid))).geoms)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError, shapely.errors.ShapelyError):
            raise NycError(f"Feature {position} of {origin} needs a `precinct` number and a polygon.") from None
        west, south, east, north = valid.bounds
        if not near_the_city((south + north) / 2, (west + east) / 2):
            raise NycError(f"Precinct {number} in {origin} is not in the city. Use longitude and latitude (WGS84).")
    if missing := sorted(stations.directory().keys() - parts.keys()):
        raise NycError(f"{origin} is incomplete: it lacks precinct {', '.join(map(str, missing))}.")
    return {number: shapely.MultiPolygon(polygons) for number, polygons in sorted(parts.items())}


def _placed(source: Portal | Folder, data_set: DataSet, left_out: list[str]) -> Iterator[tuple[Row, Point]]:
    total, unplaced, example = 0, 0, ""
    for row in source.rows(data_set):
        total += 1
        lat, lng = row.get("latitude", ""), row.get("longitude", "")
        if near_the_city(*(point := Point(_degrees(lat), _degrees(lng)))):
            yield row, point
        else:
            unplaced += 1
            example = example or f"row {total} has latitude {str(lat)[:30]!r} and longitude {str(lng)[:30]!r}"
    if unplaced > total * MAX_UNUSABLE:
        raise NycError(
            f"{unplaced:,} of the {total:,} rows in {source.describe(data_set)} have no position in the city: "
            f"{example}. They should be degrees, such as 40.7143 and -74.006."
        )
    if unplaced:
        left_out.append(f"Left out {unplaced:,} of the {data_set.name} for want of a position ({example}).")


def _degrees(value: Any) -> float:
    try:
        return float(str(value).replace(",", ".").replace("−", "-"))
    except ValueError:
        return 0


def _restrooms(rows: Iterator[tuple[Row, Point]]) -> list[Restroom]:
    found: dict[tuple[Point, str], Restroom] = {}
    for row, point in rows:
        fields = {name: text for name in _RESTROOM_FIELDS if (text := _text(row.get(name)))}
        name = fields.setdefault("facility_name", "Public restroom")
        if _text(row.get("status")).lower() == "operational" and fields.get("open", "").lower() != "future":
            found.setdefault((point, name), Restroom(point, fields))
    return list(found.values())


def _text(value: Any) -> str:
    """Return a cell's text on one line, without the quotes that some values keep from an earlier export."""
    text = str((value.get("url") if isinstance(value, dict) else value) or "").translate(_PUNCTUATION)
    text = "; ".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
    if text.startswith('"') and text.endswith('"'):
        text = text[1:-1]
    return "" if text.lower() in _BLANKS else text


def _lots(rows: Iterator[tuple[Row, Point]], origin: str) -> Iterator[tuple[Borough, str, Point]]:
    for row, point in rows:
        if name := str(row.get("borough") or "").strip():
            if not (borough := _borough(name)):
                raise NycError(f"{origin} names the borough {name[:30]!r}. Use MN, BX, BK, QN or SI.")
            yield borough, str(row.get("address") or ""), point


@lru_cache
def _borough(name: str) -> Borough | None:
    return BOROUGHS.get(key_of(name))
