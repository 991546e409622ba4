"""Tools for `chains.toml`: three model-written APIs over made-up data, each in a style of its own."""

from typing import Any


def _row(table: dict[Any, Any], key: str | int, what: str) -> Any:
    """The row with this key, in any letter case."""
    for known, row in table.items():
        if str(known).casefold() == str(key).strip().casefold():
            return row
    raise LookupError(f"Unknown {what}: {key!r}")


def _table(columns: str, *rows: tuple[Any, ...]) -> dict[Any, dict[str, Any]]:
    """Records, keyed by their first column."""
    return {row[0]: dict(zip(columns.split(), row, strict=True)) for row in rows}


# A car repair garage: verbs for names, flat records, prefixed IDs.

VEHICLES = _table(
    "plate model owner_id latest_job_id",
    ("KD19 XRT", "Skoda Octavia", "C-318", "J-7742"),
    ("BN68 WLP", "Honda Jazz", "C-127", "J-7719"),
    ("YT21 HMC", "Ford Transit", "C-564", "J-7765"),
    ("RV17 GZA", "Mazda 3", "C-209", "J-7703"),
)
CUSTOMERS = _table(
    "customer_id name phone plate",
    ("C-318", "Imogen Farrow", "555-0142", "KD19 XRT"),
    ("C-127", "Tariq Mensah", "555-0187", "BN68 WLP"),
    ("C-564", "Rosa Delgado", "555-0129", "YT21 HMC"),
    ("C-209", "Peter Lindqvist", "555-0163", "RV17 GZA"),
)
JOBS = _table(
    "job_id work status mechanic_id part_number",
    ("J-7742", "Replace alternator", "waiting for part", "M-14", "P-90417"),
    ("J-7719", "Replace clutch", "in progress", "M-22", "P-33862"),
    ("J-7765", "Replace radiator", "waiting for part", "M-09", "P-51275"),
    ("J-7703", "Replace water pump", "finished", "M-14", "P-68093"),
)
MECHANICS = _table(
    "mechanic_id name extension",
    ("M-14", "Callum Oduya", 231),
    ("M-22", "Wanda Kessler", 248),
    ("M-09", "Hiro Tanabe", 276),
)
PARTS = _table(
    "part_number description price_usd supplier_id",
    ("P-90417", "Alternator", 287.45, "S-41"),
    ("P-33862", "Clutch kit", 342.15, "S-17"),
    ("P-51275", "Radiator", 193.65, "S-58"),
    ("P-68093", "Water pump", 84.35, "S-17"),
)
SUPPLIERS = _table(
    "supplier_id name phone lead_time_days",
    ("S-41", "Brightwell Electrics", "555-0171", 13),
    ("S-17", "Corvane Motor Factors", "555-0115", 4),
    ("S-58", "Thackray Cooling", "555-0196", 9),
)


def search_customers(name: str) -> list[dict[str, Any]]:
    """Search the garage's customers by full or partial name."""
    if found := [row for row in CUSTOMERS.values() if name.strip().casefold() in row["name"].casefold()]:
        return found
    raise LookupError(f"Unknown customer name: {name!r}")


def get_customer(customer_id: str) -> dict[str, Any]:
    """Get a customer's name, phone number and licence plate."""
    return _row(CUSTOMERS, customer_id, "customer ID")


def get_vehicle(plate: str) -> dict[str, Any]:
    """Get a vehicle's model, owner and latest repair job by its licence plate."""
    return _row({key.replace(" ", ""): row for key, row in VEHICLES.items()}, plate.replace(" ", ""), "plate")


def get_job(job_id: str) -> dict[str, Any]:
    """Get a repair job's status, its mechanic and the part that it needs."""
    return _row(JOBS, job_id, "job ID")


def get_mechanic(mechanic_id: str) -> dict[str, Any]:
    """Get a mechanic's name and phone extension."""
    return _row(MECHANICS, mechanic_id, "mechanic ID")


def get_part(part_number: str) -> dict[str, Any]:
    """Get a part's description, price and supplier."""
    return _row(PARTS, part_number, "part number")


def get_supplier(supplier_id: str) -> dict[str, Any]:
    """Get a parts supplier's name, phone number and lead time."""
    return _row(SUPPLIERS, supplier_id, "supplier ID")


# A music festival: nouns for names, plain text for results, names for keys.

SLOTS = {
    "Velvet Herons": "Saturday 20:15, on the Orchard stage",
    "Mira Okonjo": "Friday 18:40, on the Quarry stage",
    "The Tin Lanterns": "Sunday 16:20, on the Boathouse stage",
    "Glass Parade": "Saturday 22:05, on the Foundry stage",
}
SONGS = {
    "Salt on the Window": "Mira Okonjo",
    "Northbound Slowly": "The Tin Lanterns",
    "Paper Engine": "Glass Parade",
    "Last Tram Home": "Velvet Herons",
}
STAGES = {
    "Orchard": "Holds 3450 people. Stage manager: Dana Whitlock. Nearest gate: Bramble.",
    "Quarry": "Holds 1870 people. Stage manager: Felix Abara. Nearest gate: Kestrel.",
    "Boathouse": "Holds 940 people. Stage manager: Sunita Rao. Nearest gate: Willow.",
    "Foundry": "Holds 5260 people. Stage manager: Owen Pryce. Nearest gate: Anvil.",
}
CREW = {
    "Dana Whitlock": "Radio channel 14, mobile 555-0134",
    "Felix Abara": "Radio channel 27, mobile 555-0158",
    "Sunita Rao": "Radio channel 33, mobile 555-0109",
    "Owen Pryce": "Radio channel 19, mobile 555-0176",
}
GATES = {
    "Bramble": "Opens at 10:45. Served by the Amber shuttle.",
    "Kestrel": "Opens at 11:20. Served by the Teal shuttle.",
    "Willow": "Opens at 09:35. Served by the Plum shuttle.",
    "Anvil": "Opens at 11:50. Served by the Amber shuttle.",
}
SHUTTLES = {
    "Amber": "Leaves from Corn Exchange every 12 minutes. Fare $3.25.",
    "Teal": "Leaves from Marlowe Square every 25 minutes. Fare $4.75.",
    "Plum": "Leaves from Dunmore Station every 35 minutes. Fare $2.85.",
}


def song_artist(title: str) -> str:
    """Which festival act performs a song."""
    return _row(SONGS, title, "song")


def set_time(act: str) -> str:
    """When an act plays at the festival, and on which stage."""
    acts = {name.casefold().removeprefix("the "): slot for name, slot in SLOTS.items()}
    return _row(acts, act.casefold().removeprefix("the "), "act")


def stage_info(stage: str) -> str:
    """A stage's capacity, manager and nearest gate."""
    return _row(STAGES, stage.casefold().removesuffix(" stage"), "stage")


def crew_contact(name: str) -> str:
    """A crew member's radio channel and mobile number."""
    return _row(CREW, name, "crew member")


def gate_info(gate: str) -> str:
    """When a gate opens, and which shuttle serves it."""
    return _row(GATES, gate.casefold().removesuffix(" gate"), "gate")


def shuttle_info(line: str) -> str:
    """Where a shuttle line leaves from, how often, and its fare."""
    return _row(SHUTTLES, line.casefold().removesuffix(" shuttle"), "shuttle line")


# A water utility: prefixed names, as if generated from a REST API, with numeric IDs and nested records.

ACCOUNTS = {
    40218: {"holder": "Nadia Brandt", "address": "17 Alder Close", "meter": {"serial": "WM-6631"}},
    40577: {"holder": "George Achebe", "address": "82 Fenwick Road", "meter": {"serial": "WM-2094"}},
    40963: {"holder": "Lucy Marchetti", "address": "5 Tanner Row", "meter": {"serial": "WM-8850"}},
}
METERS = {
    "WM-6631": {"installedOn": "2019-03-14", "lastReading": {"value": 1482, "unit": "m3"}, "zoneId": 71},
    "WM-2094": {"installedOn": "2021-10-27", "lastReading": {"value": 736, "unit": "m3"}, "zoneId": 46},
    "WM-8850": {"installedOn": "2016-06-21", "lastReading": {"value": 2917, "unit": "m3"}, "zoneId": 93},
}
ZONES = {
    71: {"name": "Highfield", "hardness": {"value": 264, "unit": "mg/L"}, "plantId": 305, "plannedWorkIds": [8812]},
    46: {"name": "Eastmoor", "hardness": {"value": 118, "unit": "mg/L"}, "plantId": 342, "plannedWorkIds": [8847]},
    93: {"name": "Old Town", "hardness": {"value": 187, "unit": "mg/L"}, "plantId": 377, "plannedWorkIds": [8869]},
}
PLANTS = {
    305: {"name": "Ravensworth Works", "source": {"type": "reservoir", "name": "Blackmere"}},
    342: {"name": "Copley Works", "source": {"type": "river", "name": "Ellerby"}},
    377: {"name": "Stanhope Works", "source": {"type": "aquifer", "name": "Harrowden"}},
}
WORKS = {
    8812: {"summary": "Valve replacement", "date": "2027-04-19", "contractor": "Pemberton Civil"},
    8847: {"summary": "Mains relining", "date": "2027-05-23", "contractor": "Garrick Pipelines"},
    8869: {"summary": "Hydrant flushing", "date": "2027-02-16", "contractor": "Norcott Utilities"},
}


def water_accounts_search(query: str) -> dict[str, Any]:
    """Returns the water accounts whose holder or street address contains the query."""
    results = [
        {"accountId": number, "holder": row["holder"], "address": row["address"]}
        for number, row in ACCOUNTS.items()
        if query.strip().casefold() in f"{row['holder']} {row['address']}".casefold()
    ]
    if not results:
        raise LookupError(f"Unknown holder or address: {query!r}")
    return {"count": len(results), "results": results}


def water_accounts_retrieve(account_id: int) -> dict[str, Any]:
    """Returns a water account, including the serial number of its meter."""
    return {"data": _row(ACCOUNTS, account_id, "account")}


def water_meters_retrieve(serial: str) -> dict[str, Any]:
    """Returns a meter's installation date, last reading and supply zone."""
    return {"data": _row(METERS, serial, "meter")}


def water_zones_retrieve(zone_id: int) -> dict[str, Any]:
    """Returns a supply zone's water hardness, treatment plant and planned works."""
    return {"data": _row(ZONES, zone_id, "zone")}


def water_plants_retrieve(plant_id: int) -> dict[str, Any]:
    """Returns a treatment plant's name and the source of its water."""
    return {"data": _row(PLANTS, plant_id, "plant")}


def water_works_retrieve(work_id: int) -> dict[str, Any]:
    """Returns the summary, date and contractor of a planned work."""
    return {"data": _row(WORKS, work_id, "planned work")}


TOOLS = {
    "garage": [search_customers, get_customer, get_vehicle, get_job, get_mechanic, get_part, get_supplier],
    "festival": [song_artist, set_time, stage_info, crew_contact, gate_info, shuttle_info],
    "water": [
        water_accounts_search,
        water_accounts_retrieve,
        water_meters_retrieve,
        water_zones_retrieve,
        water_plants_retrieve,
        water_works_retrieve,
    ],
}
