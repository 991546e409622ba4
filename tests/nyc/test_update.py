import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from pegboard.toolkits.nyc import loading, sources, update
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.reading import read_city
from support.nyc import MIDTOWN, lots, restroom, restrooms, write_table

pytestmark = pytest.mark.slow


HERE = MIDTOWN._asdict()


def read(folder):
    data, _ = read_city(sources.Folder(folder, lambda *_: None), with_lots=True)
    return data.restrooms, data.streets


def test_first_use_downloads_borders_and_restrooms_once_for_all_callers(services, ask):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: ask("get_police_precinct", **HERE), range(4)))

    assert answers == [{"precinct_number": 18, "data_date": "2025-06-03"}] * 4
    assert ask("find_closest_restroom", **HERE)["website"] == "https://library.example/"
    assert [path for path, _ in services.requests] == ["/resource/y76i-bdw7.geojson", "/resource/i7jb-7jku.json"]


def test_with_no_data_and_no_service_the_error_says_what_to_run_and_a_later_call_works(services, ask, refusal):
    services.faults["y76i-bdw7.geojson"] = [(503, "")] * 3

    assert "pegboard nyc update" in refusal("get_police_precinct", **HERE)
    assert ask("get_police_precinct", **HERE)["precinct_number"] == 18


def test_a_first_download_does_not_replace_an_update_that_overtook_it(city, ask):
    data, _ = read_city(sources.Portal(lambda *_: None), with_lots=False)

    loading.current_store().save(data, replace=False)

    assert ask("convert_address_to_point", address="306 W 54 St")["source"] == "NYC tax lots"


def test_an_update_pages_past_the_portals_limit_retries_and_reports_progress(services, monkeypatch):
    monkeypatch.setattr(sources, "PAGE_ROWS", 1100)
    services.data_sets["64uk-42ks.json"] = [lots()[0] | {"address": f"{n} LONG ROAD"} for n in range(1, 2501)]
    services.faults["64uk-42ks.json"] = [None, (202, "{}"), (200, '[{"borough": "M')]
    steps = []

    summary = update(None, lambda *step: steps.append(step))

    assert summary.startswith("Loaded 78 precincts, 4 working restrooms and 2,500 addresses")
    assert [step[1:] for step in steps if "lots" in step[0]] == [(0, None), (1100, None), (2200, None), (2500, 2500)]


def test_a_download_that_fails_part_way_leaves_the_old_data(city, services, home, monkeypatch):
    before = (home / "nyc.zip").read_bytes()
    monkeypatch.setattr(sources, "PAGE_ROWS", 20)
    services.faults["64uk-42ks.json"] = [None, (403, "{}")]

    with pytest.raises(NycError, match="HTTP 403"):
        update()

    assert (home / "nyc.zip").read_bytes() == before


def test_a_running_server_takes_up_an_update_by_another_process(city, files, ask):
    assert ask("find_closest_restroom", **HERE)["facility_name"] == "Corner Library"
    write_table(files / "restrooms.csv", [*restrooms(), restroom("New Kiosk", 5)])
    os.utime(files / "restrooms.csv", (0, datetime(2026, 5, 4, 12).timestamp()))

    code = "import sys, pathlib, pegboard.toolkits.nyc as nyc; nyc.update(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", code, files], check=True)

    found = ask("find_closest_restroom", **HERE)
    assert (found["facility_name"], found["data_date"]) == ("New Kiosk", "2026-05-04")


def test_damaged_data_says_what_to_run_and_that_mends_it(city, files, home, ask, refusal):
    (home / "nyc.zip").write_bytes((home / "nyc.zip").read_bytes()[:1000])
    assert "pegboard nyc update" in refusal("get_police_precinct", **HERE)

    update(files)

    assert ask("get_police_precinct", **HERE)["precinct_number"] == 18


def without_a_precinct(text):
    return json.dumps({"features": json.loads(text)["features"][1:]}).encode()


DAMAGE = [
    ("precincts.geojson", lambda text: text[:5000], "precincts.geojson cannot be read"),
    ("precincts.geojson", without_a_precinct, "lacks precinct 1"),
    ("precincts.geojson", lambda text: b"42", "not a GeoJSON FeatureCollection"),
    ("precincts.geojson", lambda text: text.replace(b'"precinct"', b'"name"'), "Feature 1 .* needs a `precinct`"),
    ("precincts.geojson", lambda text: text.replace(b"[-7", b"[98"), "WGS84"),
    ("restrooms.csv", lambda text: text.replace(b"Status", b"State"), "no column named status"),
    ("restrooms.csv", lambda text: text.replace(b"Operational", b"OK"), "no restroom whose status"),
    ("restrooms.csv", lambda text: text.decode().encode("cp1252"), "not UTF-8"),
    ("restrooms.csv", lambda text: text[:-25], "restrooms.csv cannot be read"),
    ("lots.csv", lambda text: text.replace(b"latitude,longitude", b"longitude,latitude"), "no position in the city"),
    ("lots.csv", lambda text: text.replace(b"BK,", b"XX,"), "borough 'XX'"),
    ("lots.csv", lambda text: b"".join(text.splitlines(True)[:4]), "looks cut short"),
    ("lots.csv", lambda text: b"", "no column named borough"),
]


@pytest.mark.parametrize(("name", "damage", "message"), DAMAGE, ids=[message for *_, message in DAMAGE])
def test_a_damaged_file_is_refused_and_the_old_data_stays(city, files, home, name, damage, message):
    before = (home / "nyc.zip").read_bytes()
    (files / name).write_bytes(damage((files / name).read_bytes()))

    with pytest.raises(NycError, match=message):
        update(files)

    assert [path.read_bytes() for path in home.glob("nyc*")] == [before]


def test_a_missing_folder_or_file_is_named(files):
    with pytest.raises(NycError, match="nowhere is not a folder"):
        update(files / "nowhere")
    (files / "lots.csv").unlink()
    with pytest.raises(NycError, match=r"no lots\.csv or lots\.csv\.gz"):
        update(files)


def test_a_file_may_be_gzipped_but_not_cut_short(files):
    clean, packed = read(files), gzip.compress((files / "lots.csv").read_bytes())
    (files / "lots.csv").unlink()

    (files / "lots.csv.gz").write_bytes(packed)
    assert read(files) == clean

    (files / "lots.csv.gz").write_bytes(packed[:-30])
    with pytest.raises(NycError, match=r"lots\.csv\.gz cannot be read"):
        read(files)


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_spreadsheets_export_reads_as_the_clean_file_does(files, delimiter):
    clean = read(files)
    for path, rows in ((files / "restrooms.csv", restrooms()), (files / "lots.csv", lots())):
        rows = [{f" {name.upper()}": value.replace(".", ",") for name, value in row.items()} for row in rows]
        write_table(path, rows, delimiter=delimiter)
        path.write_bytes("\ufeffSaved in May\r\n\r\n".encode() + path.read_bytes() + b"\r\n" + delimiter.encode() * 3)

    assert read(files) == clean


def test_rows_with_no_position_are_counted_in_the_summary(files):
    write_table(files / "lots.csv", [*lots(), lots()[0] | {"latitude": ""}])

    assert "Left out 1 of the lots for want of a position" in update(files)
