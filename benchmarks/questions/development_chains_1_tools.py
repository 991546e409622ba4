"""The tools of development_chains_1.toml that are no server's: an airline's, and a hosting company's."""

from typing import TypedDict

_BOOKINGS = {
    "QX7P2M": {"passenger": "Helen Marsh", "flight_number": "NV214", "seat": "14C", "bags": 3},
    "LK93TD": {"passenger": "Yusuf Demir", "flight_number": "NV880", "seat": "2A", "bags": 1},
}
_FLIGHTS = {
    "NV214": {"origin": "OSL", "destination": "LIS", "departs": "07:45", "minutes": 245, "tail_number": "LN-KRA"},
    "NV880": {"origin": "OSL", "destination": "ATH", "departs": "13:20", "minutes": 220, "tail_number": "LN-TOV"},
}
_AIRPORTS = {"OSL": ("Oslo", "Fjord Lounge"), "LIS": ("Lisbon", "Tejo Lounge"), "ATH": ("Athens", "Olive Lounge")}
_SERVICES = {
    "checkout": {"host": "web-07", "team_id": 41, "replicas": 6, "memory_mb_each": 512},
    "billing": {"host": "app-12", "team_id": 52, "replicas": 4, "memory_mb_each": 768},
}
_INCIDENTS = {
    903: {"title": "Card payments time out", "service": "checkout", "status": "open"},
    911: {"title": "Invoices sent twice", "service": "billing", "status": "open"},
}


class Host(TypedDict):
    ip: str
    datacenter: str
    cpu_percent: int


def _one(table: dict, key: object, what: str):
    if key not in table:
        raise LookupError(f"Unknown {what}: {key}")
    return table[key]


def find_bookings(surname: str) -> list:
    """Find booking references by the passenger's surname."""
    return [code for code, row in _BOOKINGS.items() if row["passenger"].split()[-1].lower() in surname.lower()]


def get_booking(reference: str) -> dict:
    """Get a booking."""
    return _one(_BOOKINGS, reference, "booking")


def get_flight(flight_number: str) -> dict:
    """Get a flight's route, times and aircraft."""
    return _one(_FLIGHTS, flight_number, "flight")


def get_aircraft(tail_number: str) -> str:
    """Describe an aircraft."""
    return _one({"LN-KRA": "Airbus A320, 174 seats", "LN-TOV": "Embraer E195, 132 seats"}, tail_number, "aircraft")


def get_airport(code: str) -> dict:
    """Get an airport's city and lounge, by its three-letter code."""
    return dict(zip(["city", "lounge"], _one(_AIRPORTS, code, "airport"), strict=True))


def get_bag_fee(flight_number: str) -> str:
    """Get the fee for one bag on a flight."""
    return _one({"NV214": "38 EUR", "NV880": "45 EUR"}, flight_number, "flight")


def list_incidents() -> list:
    """List the open incidents."""
    return [{"id": id, "title": row["title"]} for id, row in _INCIDENTS.items()]


def get_incident(incident_id: int) -> dict:
    """Get an incident."""
    return _one(_INCIDENTS, incident_id, "incident")


def describe_service(name: str) -> dict:
    """Describe a deployed service."""
    return _one(_SERVICES, name.lower(), "service")


def host_status(hostname: str) -> Host:
    """Get the state of a machine."""
    hosts = {
        "web-07": Host(ip="10.4.0.17", datacenter="Frankfurt", cpu_percent=63),
        "app-12": Host(ip="10.9.2.44", datacenter="Dublin", cpu_percent=81),
    }
    return _one(hosts, hostname, "host")


def who_is_on_call(team_id: int) -> dict:
    """Tell who is on call for a team."""
    return _one({41: {"username": "mkowal"}, 52: {"username": "adiallo"}}, team_id, "team")


def get_user(username: str) -> dict:
    """Get a user's contact details."""
    users = {"mkowal": ("Marta Kowal", "555-0191"), "adiallo": ("Awa Diallo", "555-0128")}
    return dict(zip(["name", "pager"], _one(users, username, "user"), strict=True))


TOOLS = {
    "airline": [get_aircraft, get_airport, get_bag_fee, get_booking, get_flight, find_bookings],
    "hosting": [describe_service, get_incident, get_user, host_status, list_incidents, who_is_on_call],
}
