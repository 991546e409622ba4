"""A made-up New York, stand-ins for the city's services, and the real data.

`load_made_up_city(folder)` and `load_real_city()` fill the current `PEGBOARD_HOME`. In both, 306 West 54th Street
is in precinct 18.
"""

import csv
import gzip
import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import shapely

from pegboard.config.folders import data_folder, make_private
from pegboard.toolkits.nyc import stations, update
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.sources import column_name
from support.outside import free_port, listening, program, shared_data, wait_until

MIDTOWN = Point(40.765, -73.985)
WEST_EDGE = -74.26
BOROUGH_NAMES = {"MN": "Manhattan", "BX": "Bronx", "BK": "Brooklyn", "QN": "Queens", "SI": "Staten Island"}


def moved(point, east=0, north=0):
    return Point.from_flat(point.flat() + complex(east, north))


def precincts():
    """Each precinct is the land nearest its station house, but the 18th reaches further east."""
    seeds = {number: house.point for number, house in stations.directory().items()}
    seeds[18] = moved(seeds[18], east=400)
    city = shapely.box(WEST_EDGE, 40.49, -73.70, 40.92)
    points = shapely.MultiPoint([(lng, lat) for lat, lng in seeds.values()])
    cells = shapely.voronoi_polygons(points, extend_to=city, ordered=True).geoms
    return [
        {
            "type": "Feature",
            "properties": {"precinct": str(number)},
            "geometry": shapely.geometry.mapping((cell & city).segmentize(0.01)),
        }
        for number, cell in zip(seeds, cells, strict=True)
    ]


def restroom(name, metres_north, *, status="Operational", hours="", accessibility="", changing="", season="Year Round"):
    lat, lng = moved(MIDTOWN, north=metres_north)
    return {
        "Facility Name": name,
        "Status": status,
        "Open": season,
        "Hours of Operation": hours,
        "Accessibility": accessibility,
        "Changing Stations": changing,
        "Latitude": f"{lat:.6f}",
        "Longitude": f"{lng:.6f}",
    }


def restrooms():
    return [
        restroom("Broken Pavilion", 10, status="Not Operational"),
        restroom("Planned Plaza", 20, season="Future"),
        restroom("Corner Library", 100, hours="Monday: 10 am - 6 pm \nSunday: Closed", accessibility="Not Accessible"),
        restroom("Corner Library", 100),
        restroom("Café Kiosk", 200, hours="Concession Operating Hours", accessibility="Partially Accessible"),
        restroom("Long Park", 300, hours="6am-1am", accessibility="Fully Accessible", changing="No"),
        restroom("Far Playground", 400, hours="8am-4pm", changing='"Yes, in women\'s restroom only"'),
    ]


def lot(borough, address, point):
    return {"borough": borough, "address": address, "latitude": f"{point.lat:.6f}", "longitude": f"{point.lng:.6f}"}


def lots():
    """Streets run east at 3 m a number, with the odd side 50 m north of the even."""

    def street(borough, name, numbers, origin, first):
        return [lot(borough, f"{n} {name}", moved(origin, 3 * (n - first), n % 2 * 50)) for n in numbers]

    queens = Point(40.76, -73.83)
    return [
        *street("MN", "WEST 54 STREET", [300, 306, 320, 360, 400, 301, 321, 361, 401, 501, 601, 701], MIDTOWN, 306),
        *street("MN", "EAST 54TH STREET", [306, 320], moved(MIDTOWN, 800), 306),
        *street("MN", "AVENUE OF THE AMERICAS", [1200, 1220], Point(40.758, -73.981), 1200),
        *street("MN", "MAPLE STREET", [10, 30], Point(40.72, -74.0), 10),
        *street("BK", "MAPLE STREET", [10, 30, 90], Point(40.66, -73.96), 10),
        *street("BK", "SAINT MARKS AVENUE", [10, 30], Point(40.68, -73.97), 10),
        *street("BK", "EAST 7 STREET", [10, 30], Point(40.65, -73.97), 10),
        lot("QN", "37-05 UNION STREET", queens),
        lot("QN", "3725 UNION ST", moved(queens, 60)),
        lot("QN", "UNION STREET", queens),
    ]


def write_table(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def write_made_up_city(folder):
    folder.mkdir(exist_ok=True)
    (folder / "precincts.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": precincts()}))
    write_table(folder / "restrooms.csv", restrooms())
    write_table(folder / "lots.csv", lots())
    return folder


def load_made_up_city(folder):
    return update(write_made_up_city(folder))


def load_real_city():
    """Takes ten seconds the first time in a process, and a copy after that."""
    shutil.copy(Path(_real_home(shared_data("nyc")).name, "nyc.zip"), make_private(data_folder()))


@cache
def _real_home(source):
    home = tempfile.TemporaryDirectory()
    with patch.dict(os.environ, PEGBOARD_HOME=home.name, PEGBOARD_MONGODB_URL=""):
        update(source)
    return home


def check_rows(name):
    with gzip.open(shared_data("nyc") / "checks" / f"{name}.csv.gz", "rt", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def geosearch_feature(number, street, borough, point=MIDTOWN, **more):
    properties = {"name": f"{number} {street}", "housenumber": number, "street": street, "borough": borough, **more}
    return {"geometry": {"type": "Point", "coordinates": [point.lng, point.lat]}, "properties": properties}


class CityServices(ThreadingHTTPServer):
    """NYC Open Data, GeoSearch and Google's geocoder on one loopback port.

    `faults` maps the end of a path to replies, `(status, text)`, that are used up first. None lets a request through.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.faults = [], {}
        self.geosearch = {"features": []}
        self.google = {"status": "ZERO_RESULTS", "results": []}
        api_rows = [{column_name(name): value for name, value in row.items() if value} for row in restrooms()]
        api_rows[2]["website"] = {"url": "https://library.example/"}
        self.data_sets = {"y76i-bdw7.geojson": precincts(), "i7jb-7jku.json": api_rows, "64uk-42ks.json": lots()}

    def answer(self, path, query):
        name = path.rpartition("/")[2]
        if self.faults.get(name) and (fault := self.faults[name].pop(0)):
            return fault
        if geocoded := {"/v2/search": self.geosearch, "/maps/api/geocode/json": self.google}.get(path):
            return 200, json.dumps(geocoded)
        rows = self.data_sets[name][int(query.get("$offset", 0)) :][: int(query.get("$limit", 1000))]
        return 200, json.dumps({"type": "FeatureCollection", "features": rows} if "geojson" in name else rows)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, query))
        status, text = self.server.answer(url.path, query)
        self.send_response(status)
        self.send_header("Last-Modified", "Tue, 03 Jun 2025 12:00:00 GMT")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def city_services():
    """Run the stand-ins, with the environment pointed at them."""
    with CityServices() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = [f"PEGBOARD_{name}_URL" for name in ("NYC_OPEN_DATA", "GEOSEARCH", "GOOGLE_MAPS")]
        try:
            with patch.dict(os.environ, dict.fromkeys(variables, server.url)):
                yield server
        finally:
            server.shutdown()


@contextmanager
def mongod(folder):
    """A real server on loopback. Gives its URL, which names no database."""
    port = free_port()
    options = ["--dbpath", folder, "--port", str(port), "--bind_ip", "127.0.0.1", "--nounixsocket"]
    with subprocess.Popen([program("mongod"), *options], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: listening(port))
            yield f"mongodb://127.0.0.1:{port}"
        finally:
            process.kill()
