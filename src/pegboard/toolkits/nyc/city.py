"""The city's data, and what a place that keeps it must offer: a local file, or MongoDB."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.numbering import LOT, Street

if TYPE_CHECKING:
    from shapely import MultiPolygon

SHORE_METRES = 400
"""Precincts stop at the shore. This is far enough for the piers and the East River's bridges."""


class Restroom(NamedTuple):
    point: Point
    fields: dict[str, str]
    """The data set's columns that are not blank."""


class Coverage(NamedTuple):
    precinct: int
    metres: int
    """How far the point is from the precinct: 0 inside it."""


@dataclass(frozen=True)
class CityData:
    precincts: dict[int, "MultiPolygon"]
    restrooms: list[Restroom]
    streets: list[Street]
    dates: dict[str, str]
    """Of `precincts`, `restrooms` and, if there are any, `lots`."""

    @property
    def counts(self) -> dict[str, int]:
        lots = sum(len(street.even) + len(street.odd) for street in self.streets) // LOT.size
        return {"precincts": len(self.precincts), "restrooms": len(self.restrooms), "lots": lots}


class City(Protocol):
    """One edition of the data. It does not change: an update makes another."""

    @property
    def dates(self) -> Mapping[str, str]: ...

    async def precinct_at(self, point: Point) -> Coverage | None:
        """The precinct that holds the point, or else the nearest within `SHORE_METRES`."""

    async def precincts_near(self, point: Point, metres: float) -> list[int]:
        """Those that reach within `metres` of the point, nearest first."""

    async def restrooms_near(self, point: Point, wanted: Callable[[Restroom], bool], limit: int) -> list[Restroom]:
        """Nearest first."""

    async def streets(self, keys: Sequence[str]) -> list[Street]:
        """In every borough."""


class CityStore(Protocol):
    @property
    def name(self) -> str:
        """Where the data is, for messages."""

    async def current(self) -> City | None:
        """The latest edition, whichever process saved it. Cheap enough for every call."""

    def counts(self) -> Mapping[str, int]:
        """The latest edition's `CityData.counts`. Empty if there is none."""

    def save(self, data: CityData, *, replace: bool) -> None:
        """All or nothing. Without `replace`, an edition that is already there stays."""
