from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.toolkits.nyc.hours import is_open

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

# Hours, then what they mean at some times in the week of 2 March 2026.
CASES = {
    "8am-4pm, Open later seasonally": "Mon 07:59 no, Mon 08:00 yes, Mon 16:00 unknown, Tue 03:00 no",
    "Sunday: Closed; Monday: 10:00 am - 6:00 pm": "Mon 10:00 yes, Mon 18:00 no, Sun 12:00 no",
    "Monday 10 am - 6 pm; Sunday 12 pm to 5 pm; Saturday CLOSED": "Sun 11:59 no, Sun 12:00 yes, Sat 12:00 no",
    "Monday: 10:00 am - 7:00 pm; Tuesday: 10:00 pm - 7:00 pm": "Mon 12:00 yes, Tue 12:00 unknown, Wed 01:00 no",
    "Friday to Monday: 6am-1am": "Tue 00:30 yes, Tue 06:30 no, Fri 00:30 no, Sun 23:00 yes",
    "Weekdays 9am-5pm; Saturday & Sunday: 9:00 am-10:00 pm": "Fri 20:00 no, Sun 20:00 yes",
    "Everyday 7:00 am-12:00 am": "Wed 23:59 yes, Thu 00:00 no",
    "7am - dusk": "Mon 16:00 yes, Mon 18:00 unknown, Mon 22:00 no",
    "Spring, summer: 7am - 9pm. Winter: 7am - 5:30pm": "Mon 17:00 yes, Mon 18:00 unknown, Mon 21:00 no",
    "Open 7 a.m.-7 p.m., with a short closure for cleaning from 12 noon-1 p.m.": "Mon 11:00 yes, Mon 12:30 no",
    "24 hours": "Mon 03:00 yes",
    "Everyday 11:30 am-7:30 pm, except Mondays": "Mon 12:00 unknown",
    "Closed during school hours": "Mon 12:00 unknown",
    "Concession Operating Hours": "Mon 12:00 unknown",
    "": "Mon 12:00 unknown",
}


@pytest.mark.parametrize(("hours", "expected"), CASES.items())
def test_hours_mean_yes_no_or_unknown(hours, expected):
    for day, time, answer in map(str.split, expected.split(", ")):
        now = datetime.fromisoformat(f"2026-03-0{2 + DAYS.index(day)} {time}")
        assert is_open(hours, "Year Round", now) == answer, (day, time)


def test_a_seasonal_restroom_is_only_known_to_be_open_in_summer():
    answers = [is_open("8am-4pm", "Seasonal", datetime(2026, month, 9, 12)) for month in (1, 7)]

    assert answers == ["unknown", "yes"]


@pytest.mark.parametrize("holiday", ["2026-12-25", "2026-11-26", "2026-05-25", "2026-07-03"])
def test_a_weekly_timetable_does_not_vouch_for_a_holiday(holiday):
    assert is_open("Monday to Friday: 8am-7pm", "", datetime.fromisoformat(f"{holiday} 12:00")) == "unknown"


@given(st.lists(st.sampled_from(["Mon", "to", "-", "12", ":30", "am", "pm", "noon", "dusk", "closed", ";", " ", "1"])))
def test_any_text_has_an_answer(pieces):
    assert is_open("".join(pieces), "", datetime(2026, 3, 2, 12)) in ("yes", "no", "unknown")
