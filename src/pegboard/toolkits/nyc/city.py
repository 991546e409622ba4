"""The city's data, and the interface of a store that keeps it: a local file, or MongoDB."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.numbering import LOT, Street

if TYPE_CHECKING:
    from shapely import MultiPolygon

SHORE_METRES = 400
"""How far outside a precinct a point may lie.

Borders stop at the shore, and this covers the piers and the East River's bridges.
"""


class Restroom(NamedTuple):
    """A public restroom."""

    point: Point
    fields: dict[str, str]
    """The data set's columns that are not blank."""


class Coverage(NamedTuple):
    """The precinct that covers a point, or the nearest one."""

    precinct: int
    metres: int
    """How far the point is from the precinct: 0 inside it."""


@dataclass(frozen=True)
class CityData:
    """A complete set of the city's data, ready to be saved."""

    precincts: dict[int, "MultiPolygon"]
    restrooms: list[Restroom]
    streets: list[Street]
    dates: dict[str, str]
    """The date of each data set: `precincts`, `restrooms` and, if they were loaded, `lots`."""

    @property
    def counts(self) -> dict[str, int]:
        """The number of precincts, restrooms and lots."""
        lots = sum(len(street.even) + len(street.odd) for street in self.streets) // LOT.size
        return {"precincts": len(self.precincts), "restrooms": len(self.restrooms), "lots": lots}


class City(Protocol):
    """Queries on one edition of the data. An edition never changes; an update makes a new one."""

    @property
    def dates(self) -> Mapping[str, str]:
        """The date of each data set, as in `CityData.dates`."""

    async def precinct_at(self, point: Point) -> Coverage | None:
        """Return the precinct that holds the point, or else the nearest within `SHORE_METRES`, or None."""

    async def precincts_near(self, point: Point, metres: float) -> list[int]:
        """Return the numbers of the precincts within `metres` of the point, nearest first."""

    async def restrooms_near(self, point: Point, wanted: Callable[[Restroom], bool], limit: int) -> list[Restroom]:
        """Return up to `limit` restrooms that pass the `wanted` test, nearest first."""

    async def streets(self, keys: Sequence[str]) -> list[Street]:
        """Return the streets that have any of these keys, in every borough."""


class CityStore(Protocol):
    """Somewhere that editions of the city's data are saved."""

    @property
    def name(self) -> str:
        """Where the data is, for messages."""

    async def current(self) -> City | None:
        """Return the latest edition, whichever process saved it, or None. This is cheap enough to call every time."""

    def counts(self) -> Mapping[str, int]:
        """Return the latest edition's `CityData.counts`, or an empty mapping if there is no edition."""

    def save(self, data: CityData, *, replace: bool) -> None:
        """Save a new edition atomically. Without `replace`, an existing edition is kept instead."""
