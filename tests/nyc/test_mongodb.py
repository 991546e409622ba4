import asyncio
import random
import socket
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import pytest
from bson import ObjectId
from pymongo import MongoClient
from pymongo.collection import Collection
from pymongo.errors import AutoReconnect

from pegboard.toolkits import cache
from pegboard.toolkits.nyc import loading, sources, update
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.reading import read_city
from support import nyc
from support.outside import free_port, listening, program, shared_data, wait_until

pytestmark = pytest.mark.slow


HERE = nyc.MIDTOWN._asdict()


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with nyc.mongod(tmp_path_factory.mktemp("mongo")) as url:
        yield url


@pytest.fixture
def database(server_url, monkeypatch):
    url = f"{server_url}/{uuid.uuid4().hex}"
    monkeypatch.setenv("PEGBOARD_MONGODB_URL", url)
    with MongoClient(url) as client:
        yield client.get_default_database()
    loading.current_store().client.close()


def editions(database):
    return {name.split(".")[1] for name in database.list_collection_names() if name != "nyc"}


@pytest.mark.anyio
async def test_mongodb_and_the_local_file_agree_on_5000_real_points(database, monkeypatch):
    nyc.load_real_city()
    with monkeypatch.context() as without:
        without.delenv("PEGBOARD_MONGODB_URL")
        local = await loading.required_city()
    data, _ = read_city(sources.Folder(shared_data("nyc"), lambda *_: None), with_lots=False)
    loading.current_store().save(data, replace=True)
    shared = await loading.required_city()
    rows = random.Random(0).sample(nyc.check_rows("lot-precincts") + nyc.check_rows("restaurants"), 5000)

    points = [Point(float(row["latitude"]), float(row["longitude"])) for row in rows]

    async def answers(city, point):
        coverage = await city.precinct_at(point)
        return coverage and (coverage.precinct, coverage.metres == 0), await city.restrooms_near(point, bool, 2)

    ties = 0
    from_mongodb = await asyncio.gather(*(answers(shared, point) for point in points))
    for point, (their_precinct, their_restrooms) in zip(points, from_mongodb, strict=True):
        precinct, (first, second) = await answers(local, point)
        assert precinct == their_precinct, point
        tied = point.metres_to(second.point) - point.metres_to(first.point) < 0.01
        assert tied or first == their_restrooms[0], point
        ties += tied
    assert ties < 100

    # The two measure on slightly different globes, so each gets a metre's leeway.
    at_a_border = 0
    for point in points[:300]:
        theirs = set(await shared.precincts_near(point, 100))
        assert set(await local.precincts_near(point, 99)) <= theirs <= set(await local.precincts_near(point, 101))
        at_a_border += len(theirs) > 1
    assert at_a_border > 10


def test_every_tool_answers_as_it_does_from_the_local_file(database, files, board, home, monkeypatch):
    calls = [
        ("convert_address_to_point", {"address": "650 W 54th St"}),
        ("convert_address_to_point", {"address": "10 Maple St"}),
        ("get_police_precinct", HERE),
        ("get_police_precinct", {"lat": 40.7, "lng": nyc.WEST_EDGE - 0.001}),
        ("get_police_precinct", {"lat": 40.7, "lng": nyc.WEST_EDGE - 0.01}),
        ("find_police_station", {"address": "37-05 Union St"}),
        ("find_police_station", {"address": "650 W 54th St, Manhattan"}),
        ("find_closest_restroom", HERE),
        ("find_closest_restroom", HERE | {"changing_station": True}),
    ]
    update(files)
    from_mongodb = [board.call_tool(*call).text for call in calls]
    assert not (home / "nyc.zip").exists()

    with monkeypatch.context() as without:
        without.delenv("PEGBOARD_MONGODB_URL")
        update(files)
        assert [board.call_tool(*call).text for call in calls] == from_mongodb


def test_one_update_elsewhere_reaches_a_running_replica_with_no_failed_call(database, files, ask):
    assert ask("find_closest_restroom", **HERE)["facility_name"] == "Corner Library"  # Downloads at first use.
    nyc.write_table(files / "restrooms.csv", [*nyc.restrooms(), nyc.restroom("New Kiosk", 5)])

    code = "import sys, pathlib, pegboard.toolkits.nyc as nyc; nyc.update(pathlib.Path(sys.argv[1]))"
    with subprocess.Popen([sys.executable, "-c", code, files]) as other:
        wait_until(lambda: ask("find_closest_restroom", **HERE)["facility_name"] == "New Kiosk")

    assert other.returncode == 0


def test_an_update_that_fails_while_writing_changes_nothing(database, files, ask, monkeypatch):
    update(files)
    before = database.nyc.find_one(), editions(database)

    def lose_the_connection(*_):
        raise AutoReconnect

    monkeypatch.setattr(Collection, "create_index", lose_the_connection)
    with pytest.raises(NycError, match="MongoDB could not be reached"):
        update(files)

    assert (database.nyc.find_one(), editions(database)) == before
    assert ask("get_police_precinct", **HERE)["precinct_number"] == 18


def test_only_the_last_two_editions_are_kept(database, files):
    killed_long_ago = ObjectId.from_datetime(datetime(2020, 1, 1, tzinfo=UTC))
    database[f"nyc.{killed_long_ago}.precincts"].insert_one({})
    for _ in range(3):
        update(files)
    late_first_download, _ = read_city(sources.Portal(lambda *_: None), with_lots=False)
    loading.current_store().save(late_first_download, replace=False)

    pointer = database.nyc.find_one()
    assert editions(database) == {pointer["edition"], pointer["previous"]}
    assert "lots" in pointer["dates"]


def test_replicas_share_precinct_and_geocoding_replies_through_redis(database, files, services, ask, monkeypatch):
    update(files)
    services.geosearch["features"] = [nyc.geosearch_feature("5", "OAK STREET", "Manhattan")]
    port = free_port()
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=files) as redis:
        try:
            wait_until(lambda: listening(port))
            monkeypatch.setenv("PEGBOARD_REDIS_URL", f"redis://127.0.0.1:{port}")
            first = ask("find_police_station", address="5 Oak St")
            cache.clear()
            database[f"nyc.{database.nyc.find_one()['edition']}.precincts"].delete_many({})

            assert ask("find_police_station", address="5 Oak St") == first
            assert len(services.requests) == 1
        finally:
            redis.kill()


def test_a_server_that_is_down_or_a_bad_url_is_explained_without_the_password(refusal, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        down = f"mongodb://me:hunter2222@127.0.0.1:{not_listening.getsockname()[1]}/?serverSelectionTimeoutMS=50"
        for url, said in {down: "could not be reached", "mongodb://me:hunter2222@:x": "is not valid"}.items():
            monkeypatch.setenv("PEGBOARD_MONGODB_URL", url)
            message = refusal("get_police_precinct", **HERE)
            assert said in message and "hunter" not in message
        monkeypatch.setenv("PEGBOARD_MONGODB_URL", down)
        loading.current_store().client.close()


def test_a_missing_extra_names_its_install_line(refusal, monkeypatch):
    monkeypatch.setenv("PEGBOARD_MONGODB_URL", "mongodb://127.0.0.1:9/never-used")
    monkeypatch.delitem(sys.modules, "pegboard.toolkits.nyc.mongo", raising=False)
    monkeypatch.setitem(sys.modules, "pymongo", None)

    assert "[mongodb]" in refusal("get_police_precinct", **HERE)
