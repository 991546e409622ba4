"""What the tools return. A value that is not known is left out."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # Pydantic refuses the one in typing before Python 3.12.

Match = Literal["exact", "interpolated", "approximate"]
OpenNow = Literal["yes", "no", "unknown"]


class Place(TypedDict):
    lat: float
    lng: float
    matched_address: str
    match: Match
    source: str
    data_date: NotRequired[str]


class Precinct(TypedDict):
    precinct_number: int
    data_date: str


class Station(TypedDict):
    precinct_number: int
    name: str
    phone: str
    address: str


class StationNearby(Station):
    distance_m: int


class PrecinctInfo(Station):
    data_date: str


class PoliceStation(StationNearby):
    nearer_station: NotRequired[StationNearby]
    matched_address: str
    match: Match
    note: NotRequired[str]
    data_date: str


class RestroomNearby(TypedDict):
    facility_name: str
    distance_m: int
    open_now: OpenNow
    latitude: float
    longitude: float


class ClosestRestroom(RestroomNearby):
    hours_of_operation: NotRequired[str]
    open: NotRequired[str]
    accessibility: NotRequired[str]
    changing_stations: NotRequired[str]
    restroom_type: NotRequired[str]
    location_type: NotRequired[str]
    operator: NotRequired[str]
    additional_notes: NotRequired[str]
    website: NotRequired[str]
    map_url: str
    next_closest: list[RestroomNearby]
    matched_address: NotRequired[str]
    note: NotRequired[str]
    data_date: str
