"""The choice among a service's places. The replies are made up, in each service's form."""

import pytest

pytestmark = pytest.mark.anyio

COUNTRIES = {"IT": "Italy", "PH": "Philippines", "IN": "India", "US": "United States", "ES": "Spain", "MA": "Morocco"}
UK, US = "United Kingdom", "United States of America"


def meteo(name, region, code, population, lat=1, lon=2):
    place = {"name": name, "admin1": region, "country": COUNTRIES[code], "country_code": code}
    return place | {"population": population, "latitude": lat, "longitude": lon}


GENOA, GOA = meteo("Genoa", "Liguria", "IT", 580_000), meteo("Goa", "Bicol", "PH", 21_000)


@pytest.fixture
def found(weather, stand_in):
    """The result's data and text, when Open-Meteo's search gives these places."""

    async def found(typed, *places, tool="get_current_weather"):
        stand_in.queue("/v1/search", {"results": places})
        return await weather(tool, typed)

    return found


@pytest.mark.parametrize(
    ("typed", "places", "chosen"),
    [
        ("Goa", [GENOA, GOA], "Goa, Bicol, Philippines"),
        ("Goa", [GENOA, meteo("Goa", "Bicol", "PH", 0)], "Goa, Bicol, Philippines"),
        ("Goa", [GENOA, GOA, meteo("Goa", "Goa", "IN", 0)], "Goa, India"),
        ("Madras", [meteo("Chennai", "", "IN", 4_600_000), meteo("Madras", "", "US", 7000)], "Chennai, India"),
        ("Fez", [meteo("Fes", "", "MA", 1_100_000), meteo("Fez", "", "ES", 0)], "Fes, Morocco"),
        ("Sevilla", [meteo("Seville", "", "ES", 700_000), meteo("Sevilla", "", "PH", 43_000)], "Seville, Spain"),
    ],
)
async def test_a_name_beats_an_alias_unless_the_alias_is_far_better_known(found, typed, places, chosen):
    assert (await found(typed, *places))[0]["location"] == chosen


async def test_the_city_that_was_passed_over_is_named(found):
    data, text = await found("Augusta", meteo("Aosta", "", "IT", 900_000), meteo("Augusta", "Georgia", "US", 200_000))

    assert data["location"] == "Augusta, Georgia, United States"
    assert "Aosta, Italy also goes by that name." in text


@pytest.mark.parametrize("tool", ["get_current_weather", "get_air_quality", "get_astronomical_data", "get_weather"])
async def test_a_small_namesake_of_a_region_says_that_it_is_not_the_region(found, tool):
    data, text = await found("Goa", GENOA, GOA, tool=tool)

    assert "not the region of that name in India" in data["note"]
    assert data["note"] in text


@pytest.mark.parametrize(
    ("typed", "place", "has_note"),
    [
        ("California", meteo("California", "Maryland", "US", 12_000), True),
        ("Bali", meteo("Bali", "Rajasthan", "IN", 19_000), True),
        ("Goa", GENOA, True),
        ("California, MD", meteo("California", "Maryland", "US", 12_000), False),
        ("Washington", meteo("Washington", "District of Columbia", "US", 690_000), False),
        ("Aspen", meteo("Aspen", "Colorado", "US", 7000), False),
    ],
)
async def test_only_a_doubtful_name_gets_a_note(found, typed, place, has_note):
    assert ("note" in (await found(typed, place))[0]) == has_note


WEATHERAPI_PLACES = [
    ("London", "Ontario", "Canada", 42.98, -81.25),
    ("London", "City of London, Greater London", UK, 51.52, -0.11),
    ("Newport", "Isle of Wight", UK, 50.7, -1.29),
    ("Newport", "Newport", UK, 51.58, -2.98),
    ("Bangor", "North Down", UK, 54.65, -5.67),
    ("Bangor", "Gwynedd", UK, 53.23, -4.13),
    ("Brooklyn", "Connecticut", US, 41.79, -71.95),
    ("Brooklyn", "New York", US, 40.65, -73.95),
    ("Williamsburg", "Virginia", US, 37.27, -76.71),
    ("Williamsburg", "New York", US, 40.71, -73.95),
    ("Fresno", "Texas", US, 29.54, -95.45),
    ("Fresno", "California", US, 36.75, -119.77),
]
LATITUDES = {
    "London, England": 51.52,
    "london england": 51.52,
    "London, England, UK": 51.52,
    "London, Greater London": 51.52,
    "London, Scotland": None,
    "Newport, Wales": 51.58,
    "Newport, England": 50.7,
    "Bangor, Wales": 53.23,
    "Bangor, Northern Ireland": 54.65,
    "Brooklyn, NYC": 40.65,
    "Brooklyn NYC": 40.65,
    "Brooklyn, New York City, NY": 40.65,
    "Brooklyn, New York State": 40.65,
    "Williamsburg, Brooklyn, NY": 40.71,
    "Williamsburg, London": None,
    "Fresno, Calif.": 36.75,
}


@pytest.mark.parametrize("typed", LATITUDES)
async def test_usual_qualifiers_on_weatherapi(weather, stand_in, use_service, typed):
    use_service("weatherapi")
    places = [dict(zip(("name", "region", "country", "lat", "lon"), each, strict=True)) for each in WEATHERAPI_PLACES]
    stand_in.queue("/v1/search.json", places, times=9)

    data, _ = await weather("get_current_weather", typed)

    assert (data and data["coord"]["lat"]) == LATITUDES[typed]


@pytest.mark.parametrize(("typed", "lat"), [("Williamsburg, Brooklyn", 40.71), ("Brooklyn, NYC", 40.65)])
async def test_a_city_as_qualifier_on_open_meteo(weather, stand_in, typed, lat):
    places = [
        meteo("Williamsburg", "Virginia", "US", 15_000, 37.27, -76.71),
        meteo("Williamsburg", "New York", "US", 9000, 40.71, -73.95),
        meteo("Brooklyn", "New York", "US", 2_700_000, 40.65, -73.95),
    ]
    stand_in.queue("/v1/search", {"results": places}, times=9)

    assert (await weather("get_current_weather", typed))[0]["coord"]["lat"] == lat
