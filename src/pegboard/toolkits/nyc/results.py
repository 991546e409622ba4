"""What the `nyc` tools return. A model gets coordinates as JSON, to pass on, and the rest as sentences, to quote.

These classes have no docstrings, because a docstring would become part of the schema that a model is sent.
"""

from typing import Literal

from pegboard.toolkits.serving import Result

Match = Literal["exact", "interpolated", "approximate"]
OpenNow = Literal["yes", "no", "unknown"]


class Place(Result):
    lat: float
    lng: float
    matched_address: str
    match: Match
    source: str
    note: str | None = None
    data_date: str | None = None


class Precinct(Result):
    precinct_number: int
    data_date: str


class Station(Result):
    precinct_number: int
    name: str
    phone: str
    address: str

    def as_text(self) -> str:
        return f"{self.name} (precinct {self.precinct_number}), phone {self.phone}, at {self.address}"


class PrecinctInfo(Station):
    data_date: str

    def as_text(self) -> str:
        return f"{super().as_text()}. Data of {self.data_date}."


class StationNearby(Station):
    distance_m: int

    def as_text(self) -> str:
        return f"{super().as_text()}, {self.distance_m} m away"


class PoliceStation(StationNearby):
    nearest_station: StationNearby | None = None
    other_precincts: list[Station] | None = None
    """Those that may cover the address instead, when its position is an estimate near a border."""
    matched_address: str
    match: Match
    note: str | None = None
    data_date: str

    def as_text(self) -> str:
        own = super().as_text()
        lines = [f"Closest police station: {self.nearest_station.as_text() if self.nearest_station else own}."]
        if self.other_precincts:
            either = "; or ".join(Station.as_text(each) for each in (self, *self.other_precincts))
            lines.append(f"The address is near a border, so its precinct is not certain. It is one of: {either}.")
        elif self.nearest_station:
            lines.append(f"The address itself is covered by: {own}.")
        else:
            lines[0] += " Its precinct covers the address."
        lines += [self.note or "", f"Matched {self.matched_address} ({self.match}). Data of {self.data_date}."]
        return "\n".join(filter(None, lines))


class RestroomNearby(Result):
    facility_name: str
    distance_m: int
    open_now: OpenNow
    latitude: float
    longitude: float

    def as_text(self) -> str:
        return f"{self.facility_name} ({self.distance_m} m away, open now: {self.open_now})"


class ClosestRestroom(RestroomNearby):
    hours_of_operation: str | None = None
    open: str | None = None
    accessibility: str | None = None
    changing_stations: str | None = None
    restroom_type: str | None = None
    location_type: str | None = None
    operator: str | None = None
    additional_notes: str | None = None
    website: str | None = None
    map_url: str
    next_closest: list[RestroomNearby]
    matched_address: str | None = None
    note: str | None = None
    data_date: str

    def as_text(self) -> str:
        lines = {
            "Closest restroom": super().as_text(),
            "Hours": self.hours_of_operation,
            "Season": self.open,
            "Accessibility": self.accessibility,
            "Changing station": self.changing_stations,
            "Type": self.restroom_type,
            "Details": self.additional_notes,
            "Map": self.map_url,
            "Next closest": "; ".join(other.as_text() for other in self.next_closest),
            "Measured from": self.matched_address,
            "Note": self.note,
            "Data of": self.data_date,
        }
        return "\n".join(f"{label}: {value}" for label, value in lines.items() if value)
