"""What a person means, or a refusal that names the doubt: never another number."""

import pytest

from pegboard.toolkits.math import calculate
from pegboard.toolkits.serving import ToolkitError

MEANINGS = {
    "100 / 10% of 50": "20",
    "100 ÷ 10 percent of 50": "20",
    "100 / ½ of 50": "4",
    "100 / 50 % of 50": "4",
    "3/4 of 80": "60",
    "1 / 2 of 50": "25",
    "1 1/2 of 10": "15",
    "4/4 of 80": "80",
    "1/3 off 90": "60",
    "10 - 1/2 of 10": "5",
    "0.25 of 80": "20",
    "200 + 10% of 50": "205",
    "10% of 50 + 5": "10",
    "50% of 10% of 200": "10",
    "10% of 5^2": "2.5",
    "20% off 80": "64",
    "20 % off of $80": "64",
    "20 per cent off 80": "64",
    "10% off 20% off 100": "72",
    "128 / 20% off 80": "2",
    "20% less than 80": "64",
    "20% more than 80": "96",
    "20% off 80 + 10%": "70.4",
    "(20% + 10%) + 5%": "0.35",
    "200 + (10% + 5%)": "230",
    "200 + (10%)": "220",
    "200 + 2½%": "205",
    "200 + 15% * 80": "212",
    "80 * 15% + 5%": "12.6",
    "1200 * (1 + 5%/12)": "1205",
    "$0.50 + 10%": "0.55",
    "3/4 ÷ 1/2": "1.5",
    "6 divided by 2/3": "9",
    "€5 + €3": "8",
    "5€ + 3": "8",
    "-$5 + $3": "-2",
    "round(1,234)": "1234",
    "round(1,234.56)": "1235",
    "round(1,234.567,2)": "1234.57",
    "round($1,234.567, 2)": "1234.57",
    "round(1,234/7)": "176",
    "round(2.567,2)": "2.57",
    "round(10/3,2)": "3.33",
    "round(100,2)": "100",
    "round(1234,-2)": "1200",
    "pow(2,100)": str(2**100),
    "log(100,10)": "2",
    "max(1,2,3)": "3",
    "180° / 2": "90",
    "90 degrees + 45 degrees": "135",
    "180° - 30": "150",
    "450° mod 360°": "90",
    "90° / 360°": "0.25",
    "round(100° / 3)": "33",
    "50% of 90°": "45",
    "sin(180° / 2)": "1",
    "cos(2 * 30°)": "0.5",
    "sin(-30°)": "-0.5",
    "sin(max(10°, 30°))": "0.5",
    "sin 30° cos 60°": "0.25",
    "sin(30 rad)": "-0.988031624092862",
    "sin(1)": "0.841470984807897",
    "sin(12.5)": "-0.0663218973512007",
    "math.sin(30)": "-0.988031624092862",
    "math.sin(math.radians(30))": "0.5",
    "degrees(asin(0.5))": "30",
    "math.log(math.e)": "1",
    "math.log(8, 2)": "3",
    "math.log10(100)": "2",
    "2 x -3": "-6",
    "2024 - 12 - 25": "1987",
}
DOUBTS = {
    "mixes currencies": ["€5 + $3", "5€ + 3$", "£10 / ¥2", "max($1, €1)", "＄5 + €3"],
    "thousands or decimals": ["€1.500 + €200", "1.500 € * 2"],
    "out of place": ["5$3", "asin(1)°", "5%%", "30°%", "20°C + 5"],
    "commas could be read in two ways": ["round(2,5)", "log(1,500)", "max(1,500,2,500)", "max(1,5, 2,5)"],
    "two ways. .*brackets": ["1/2pi", "e^2pi", "sin 2pi", "log3(9)", "1/2 / 1/4", "6 × 10^3 / 2 × 10^2", "1/2√2"],
    "degrees or radians": ["sin(30)", "cos(90)", "sin(30° + pi/2)", "sin(30° * pi/180)", "sqrt(90°)", "1 / 30°"],
    "degrees or radians. Write .* rad": ["sin(37)", "tan(-89)"],
    "only a plain whole number": ["1.5 1/2 of 10", "1,000 1/2 of 10"],
    "an amount, a share or a percentage": ["3 of 4", "20 off 80", "5 more than 3", "100 / 2 of 50"],
    "of what comes before it": ["2 * 10% + 5%"],
    "an unknown or a times sign": ["2x + 3", "3x-2", "2 x + 3"],
    "looks like a date": ["2024-03-15 - 2024-01-01", "12/25/2024 + 7"],
}


@pytest.mark.parametrize("expression", MEANINGS)
def test_the_answer_is_what_a_person_means(expression):
    assert calculate(expression).as_text() == MEANINGS[expression]


@pytest.mark.parametrize(("doubt", "expression"), [(doubt, each) for doubt in DOUBTS for each in DOUBTS[doubt]])
def test_what_could_mean_two_things_is_refused_with_the_doubt(doubt, expression):
    with pytest.raises(ToolkitError, match=doubt):
        calculate(expression)
