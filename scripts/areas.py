"""Write the weather toolkit's table of countries and regions again.

    uv run --no-project --with pycountry scripts/areas.py

The codes and names are ISO 3166's, as Debian's iso-codes project lists them. `pycountry` has that list, but with its
translations it takes 21 MB, so Pegboard does not depend on it.
"""

import csv
import re
from pathlib import Path

import pycountry

TABLE = Path(__file__).parents[1] / "src" / "pegboard" / "toolkits" / "weather" / "areas.csv"
# ISO adds other languages and titles: "Wales [Cymru GB-CYM]", "Edinburgh, City of".
EXTRAS = re.compile(r" \[.*|, .* of$")

with TABLE.open("w", encoding="utf-8", newline="") as file:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["code", "parent", "name", "other names"])
    for country in pycountry.countries:
        names = [getattr(country, field, None) for field in ("common_name", "name", "official_name", "alpha_3")]
        table.writerow([country.alpha_2, "", *dict.fromkeys(filter(None, names))])
    for region in pycountry.subdivisions:
        table.writerow([region.code, region.parent_code or "", EXTRAS.sub("", region.name)])
