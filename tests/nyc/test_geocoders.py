import json

import pytest

from support.nyc import MIDTOWN, geosearch_feature
from support.outside import shared_data

pytestmark = pytest.mark.slow


KEY = "made-up-google-key"


def recorded(name):
    return json.loads((shared_data("responses") / name).read_text(encoding="utf-8"))


def google_result(number="306", route="West 54th Street", borough="Manhattan", types=("street_address",), **more):
    parts = {"street_number": number, "route": route, "sublocality": borough}
    result = {
        "address_components": [{"long_name": name, "types": [kind]} for kind, name in parts.items() if name],
        "geometry": {"location": MIDTOWN._asdict(), "location_type": "RANGE_INTERPOLATED"},
        "formatted_address": "Times Square, New York, NY, USA",
        "types": types,
    }
    return {"status": "OK", "results": [result | more]}


@pytest.fixture
def google(services, monkeypatch):
    monkeypatch.setenv("GOOGLE_MAPS_API_KEY", KEY)
    return services


def test_geosearch_answers_with_no_local_data_and_nothing_is_downloaded(services, ask):
    services.geosearch = recorded("geosearch/search_real_address.json")

    place = ask("convert_address_to_point", address="151 Broome St Apt 2, New York, NY 10002")

    assert place == {
        "lat": 40.716245,
        "lng": -73.98492,
        "matched_address": "151 Broome Street, Manhattan",
        "match": "exact",
        "source": "NYC GeoSearch",
    }
    assert services.requests == [("/v2/search", {"text": "151 BROOME ST, Manhattan", "size": "20"})]


def test_geosearchs_confident_answer_to_an_invented_address_is_no_match(services, refusal):
    services.geosearch = recorded("geosearch/search_made_up_address.json")

    assert "No address" in refusal("convert_address_to_point", address="12341 Whackadoole Ave, New York, NY 10002")
    assert "No address" in refusal("convert_address_to_point", address="12341 Whackadoole Ave")


def test_the_reply_for_the_right_number_street_and_borough_is_chosen(services, ask, refusal):
    services.geosearch["features"] = [
        geosearch_feature("5", "OAK STREET", "Brooklyn"),
        geosearch_feature("7", "OAK STREET", "Bronx"),
        geosearch_feature("5", "OAK AVENUE", "Bronx"),
        geosearch_feature("5", "OAK STREET", "Bronx", neighbourhood="Olinville"),
    ]

    for typed in ("5 Oak St, Bronx", "5 Oak St, Olinville"):
        assert ask("convert_address_to_point", address=typed)["matched_address"] == "5 Oak Street, Bronx"
    assert "'5 Oak Street, Bronx' or '5 Oak Street, Brooklyn'" in refusal(
        "convert_address_to_point", address="5 Oak St"
    )
    assert "No address" in refusal("convert_address_to_point", address="5 Oak St, Yonkers")


def test_an_address_that_the_lots_lack_goes_to_the_service_once(city, services, ask):
    services.geosearch["features"] = [geosearch_feature("5", "OAK STREET", "Bronx")]

    sources = [ask("convert_address_to_point", address=typed)["source"] for typed in ("5 Oak St, Bronx", "5 oak st BX")]

    assert sources == ["NYC GeoSearch"] * 2
    assert len(services.requests) == 1


def test_an_outage_says_how_to_work_offline(services, refusal):
    services.faults["search"] = [(502, "<html>Bad gateway</html>")] * 3

    message = refusal("convert_address_to_point", address="5 Oak St, Bronx")

    assert "HTTP 502" in message and "pegboard nyc update" in message


def test_a_reply_of_another_shape_is_an_error_that_names_the_service(services, refusal):
    services.geosearch = {"features": [{"properties": None}]}

    assert "NYC GeoSearch answered in a form" in refusal("convert_address_to_point", address="5 Oak St")


def test_google_is_used_when_its_key_is_set(google, ask):
    google.google = google_result()

    place = ask("convert_address_to_point", address="306 W 54 St, Manhattan")

    assert (place["source"], place["match"], place["lat"]) == ("Google Maps", "interpolated", MIDTOWN.lat)
    assert [(path, query["key"]) for path, query in google.requests] == [("/maps/api/geocode/json", KEY)]


@pytest.mark.parametrize("wrong", [{"route": "West 55th Street"}, {"borough": "Brooklyn"}, {"number": None}])
def test_googles_reply_for_somewhere_else_is_no_match(google, refusal, wrong):
    google.google = google_result(**wrong)

    assert "No address" in refusal("convert_address_to_point", address="306 W 54 St, Manhattan")


def test_google_finds_a_landmark_but_may_not_guess_one(google, ask, refusal):
    google.google = google_result(None, None, types=["point_of_interest"])
    assert ask("convert_address_to_point", address="Times Square")["matched_address"] == "Times Square, Manhattan"

    google.google = google_result(None, None, types=["point_of_interest"], partial_match=True)
    assert "No address" in refusal("convert_address_to_point", address="Thymes Circle")


def test_googles_intersection_is_taken_only_if_it_has_both_streets(google, ask, refusal):
    name = "8th Ave & W 42nd St"
    google.google = google_result(None, None, types=["intersection"], formatted_address=f"{name}, New York, NY")

    for typed in ("42 St and 8 Ave", "42nd & 8th", "Eighth Avenue at West Forty-Second"):
        assert ask("convert_address_to_point", address=typed)["matched_address"] == f"{name}, Manhattan"
    assert "No address" in refusal("convert_address_to_point", address="43 St and 8 Ave")


@pytest.mark.parametrize(
    ("reply", "said"), [("ok", "No address"), ("zero_results", "No address"), ("request_denied", "GOOGLE_MAPS_API_KEY")]
)
def test_googles_recorded_replies(google, refusal, reply, said):
    google.google = recorded(f"google-geocoding/{reply}.json")

    message = refusal("convert_address_to_point", address="1600 Amphitheatre Parkway")

    assert said in message and KEY not in message
