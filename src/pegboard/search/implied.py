"""General tools that a message needs but does not ask for: one to save a file, to tell the date, or to read a URL.

Such a message is about something else, so no ranking puts these tools near the top.
"""

import re
from typing import NamedTuple

_UNIT = r"(?:day|week|weekend|month|quarter|year|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"


class Need(NamedTuple):
    """What in a message shows the need, and the names of the tools that meet it, in lower-case words."""

    sign: re.Pattern[str]
    name: re.Pattern[str]


NEEDS = [
    Need(re.compile(sign, re.IGNORECASE), re.compile(name))
    for sign, name in [
        (
            r"\b(?:sav(?:e|ed|ing)|writ(?:e|ten|ing)|export|store|output|put|generate|create)\b"
            r"[^\n]{0,200}?(?:\bfile\b|\w\.(?:md|markdown|txt|csv|tsv|json|html|xml|ya?ml|log)\b)",
            r"(?:write|save|create)(?: to)?(?: text)? file|file write",
        ),
        (
            rf"\b(?:today|tonight|tomorrow|yesterday|(?:next|last|this|past|coming) (?:\w+ )?{_UNIT}s?"
            rf"|{_UNIT}s? (?:ago|from now|later))\b",
            r"(?:get )?(?:current |today s |todays )?(?:date|time|datetime|date time|date and time)",
        ),
        (
            r"\bhttps?://|\bwww\.",
            r"(?:web )?fetch|(?:fetch|read|get|scrape) (?:url|webpage|web page)(?: content)?"
            r"|fetch (?:page|content|markdown)",
        ),
    ]
]
