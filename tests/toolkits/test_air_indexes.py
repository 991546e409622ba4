import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.toolkits.weather import indexes
from pegboard.toolkits.weather.readings import POLLUTANTS


@pytest.mark.parametrize(
    ("pollutants", "index", "category"),
    [
        ({"pm2_5": 6.0}, 33, "Good"),
        ({"pm2_5": 9.099}, 50, "Good"),
        ({"pm2_5": 9.1}, 51, "Moderate"),
        ({"pm2_5": 21.8}, 75, "Moderate"),
        ({"pm2_5": 35.5}, 101, "Unhealthy for Sensitive Groups"),
        ({"pm2_5": 425.3}, 699, "Hazardous"),
        ({"pm2_5": 1, "pm10": 255}, 151, "Unhealthy"),
        ({"o3": 70 * 1.96}, 100, "Moderate"),
        ({"o3": 300 * 1.96}, 300, "Very Unhealthy"),
        ({"co": 9400 * 1.145}, 100, "Moderate"),
        ({"no2": 54 * 1.88}, 51, "Moderate"),
        ({"so2": 185 * 2.62}, 150, "Unhealthy for Sensitive Groups"),
    ],
)
def test_us_index(pollutants, index, category):
    assert (indexes.us_index(pollutants), indexes.us_category(index)) == (index, category)


@pytest.mark.parametrize(
    ("pollutants", "index", "band"),
    [
        ({"pm2_5": 11}, 1, "Low"),
        ({"o3": 100, "co": 99999}, 3, "Low"),
        ({"no2": 201}, 4, "Moderate"),
        ({"pm2_5": 70, "so2": 1}, 9, "High"),
        ({"pm10": 101}, 10, "Very High"),
    ],
)
def test_uk_index(pollutants, index, band):
    assert (indexes.uk_index(pollutants), indexes.uk_band(index)) == (index, band)


@given(st.sampled_from(list(POLLUTANTS)), st.floats(0, 2000), st.floats(0, 300))
def test_more_pollution_never_gives_a_lower_index(name, amount, more):
    assert indexes.us_index({name: amount + more}) >= indexes.us_index({name: amount})
