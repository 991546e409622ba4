"""The nyc toolkit's accuracy, its look-ups beside the `add` tool, and what its data adds to a server's start.

    python benchmarks/nyc.py [DIR]

DIR holds the files for `pegboard nyc update --from`, and checks/restaurants.csv.gz for addresses and points to ask.
"""

import asyncio
import csv
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pegboard import Board
from pegboard.toolkits import nyc
from pegboard.toolkits.nyc import loading, server
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point

CALLS, STARTS = 2000, 7

# A new process: ready is a first answer that needs no data, and loaded a first answer from the lots.
START = """
import json, sys, time
began = time.perf_counter()
from pegboard import Board
import psutil
board, marks = Board(toolkits=["nyc"]), []
for name, arguments in json.loads(sys.argv[1]):
    assert not board.call_tool(name, arguments).is_error
    marks.append([time.perf_counter() - began, psutil.Process().memory_info().rss / 1e6])
print(json.dumps(marks))
"""
READY = ("get_precinct_info", {"precinct_number": 18})
LOADED = ("find_police_station", {"address": "306 West 54th Street, Manhattan"})


async def measure_accuracy(rows: list[dict[str, str]]) -> None:
    """Against the city's own point for each restaurant, with the lots alone."""
    city = await loading.required_city()
    errors, in_doubt, wrong = [], 0, 0
    for row in rows:
        address, point = f"{row['address']}, {row['borough']}", Point(float(row["latitude"]), float(row["longitude"]))
        with suppress(NycError):
            place = await server.convert_address_to_point(address)
            errors.append(point.metres_to(Point(place.lat, place.lng)))
            station, right = await server.find_police_station(address), await city.precinct_at(point)
            named = [each.precinct_number for each in (station, *(station.other_precincts or ()))]
            in_doubt += len(named) > 1
            wrong += right is not None and right.precinct not in named
    print(f"{sum(error <= 100 for error in errors) / len(rows):.2%} of {len(rows):,} addresses land within 100 m")
    far, count = sum(error > 500 for error in errors), len(errors)
    print(f"Of {count:,} answers, {far / count:.2%} are over 500 m off")
    print(f"{in_doubt / count:.2%} name several precincts, and {wrong / count:.2%} do not name the right one")


def time_calls(rows: list[dict[str, str]]) -> None:
    seconds: dict[str, list[float]] = {}
    with Board(toolkits=["math", "nyc"]) as board:
        for row in rows:
            point = {"lat": float(row["latitude"]), "lng": float(row["longitude"])}
            address = {"address": f"{row['address']}, {row['borough']}"}
            calls = [
                ("add", {"a": point["lat"], "b": point["lng"]}),
                ("get_police_precinct", point),
                ("find_closest_restroom", point),
                ("convert_address_to_point", address),
                ("find_police_station", address),
            ]
            for name, arguments in random.sample(calls, len(calls)):
                began = time.perf_counter()
                result = board.call_tool(name, arguments)
                if not result.is_error:
                    seconds.setdefault(name, []).append(time.perf_counter() - began)
    add = statistics.median(seconds["add"])
    for name, each in sorted(seconds.items()):
        median = statistics.median(each)
        print(f"{name:26}{median * 1e6:6.0f} µs {median / add:5.2f}x add   (median of {len(each)})")


def time_starts(empty_home: str) -> None:
    def start(calls: list, **variables: str) -> list[list[float]]:
        command = [sys.executable, "-c", START, json.dumps(calls)]
        return json.loads(subprocess.check_output(command, env=os.environ | variables))

    runs = [start([READY], PEGBOARD_HOME=empty_home) + start([READY, LOADED]) for _ in range(STARTS)]
    medians = [[statistics.median(values) for values in zip(*marks, strict=True)] for marks in zip(*runs, strict=True)]
    labels = "start with no data", "start with the lots", "and a first look-up"
    for label, (seconds, megabytes) in zip(labels, medians, strict=True):
        print(f"{label:26}{seconds:6.2f} s {seconds / medians[0][0] - 1:+5.0%} {megabytes - medians[0][1]:+5.0f} MB")


def main() -> None:
    source = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared" / "data" / "nyc"
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as empty_home:
        os.environ.update(PEGBOARD_HOME=home, PEGBOARD_MONGODB_URL="", PEGBOARD_REDIS_URL="", GOOGLE_MAPS_API_KEY="")
        # Not a URL, so an address that the lots lack fails at once, with no request.
        os.environ["PEGBOARD_GEOSEARCH_URL"] = "none"
        began = time.perf_counter()
        print(nyc.update(source), f"({time.perf_counter() - began:.1f} s)")
        with gzip.open(source / "checks" / "restaurants.csv.gz", "rt", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        asyncio.run(measure_accuracy(rows))
        time_calls(random.Random(0).sample(rows, CALLS))
        time_starts(empty_home)


if __name__ == "__main__":
    main()
