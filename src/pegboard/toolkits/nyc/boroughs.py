"""The boroughs, and the names and ZIP codes that point to them."""

from enum import StrEnum

from pegboard.toolkits.nyc.streets import key_of


class Borough(StrEnum):
    """One of the five boroughs. Its value is the name that is shown."""

    MANHATTAN = "Manhattan"
    BRONX = "Bronx"
    BROOKLYN = "Brooklyn"
    QUEENS = "Queens"
    STATEN_ISLAND = "Staten Island"


_NAMES = {
    Borough.MANHATTAN: "Manhattan, MN, New York County",
    Borough.BRONX: "Bronx, The Bronx, BX, Bronx County",
    Borough.BROOKLYN: "Brooklyn, BK, Bklyn, Kings, Kings County",
    Borough.QUEENS: "Queens, QN, Qns, Queens County",
    Borough.STATEN_ISLAND: "Staten Island, Staten Is, SI, Richmond County",
}

# The best-known landmarks come last. People add them to an address as they do a neighbourhood.
_NEIGHBOURHOODS = {
    Borough.MANHATTAN: """Alphabet City, Battery Park City, Carnegie Hill, Central Harlem, Chelsea, Chinatown,
        Civic Center, East Harlem, East Village, El Barrio, FiDi, Financial District, Flatiron, Flatiron District,
        Garment District, Gramercy, Gramercy Park, Greenwich Village, Hamilton Heights, Harlem, Hell's Kitchen,
        Hudson Heights, Hudson Yards, Inwood, Kips Bay, Koreatown, Lenox Hill, Lincoln Square, Little Italy,
        Lower East Side, Lower Manhattan, Manhattan Valley, Manhattanville, Marble Hill, Meatpacking District, Midtown,
        Midtown East, Midtown West, Morningside Heights, Murray Hill, NoHo, Nolita, NoMad, Roosevelt Island, SoHo,
        Spanish Harlem, Stuyvesant Town, Sugar Hill, Theater District, Times Square, Tribeca, Turtle Bay, Two Bridges,
        UES, Union Square, Upper East Side, Upper West Side, UWS, Washington Heights, West Harlem, West Village,
        Yorkville, Battery Park, Bryant Park, Carnegie Hall, Central Park, Chelsea Market, Chrysler Building,
        Columbia University, Columbus Circle, Empire State Building, Grand Central, Grand Central Station,
        Grand Central Terminal, Herald Square, Lincoln Center, Madison Square Garden, NYU, Penn Station,
        Port Authority, Rockefeller Center, South Street Seaport, World Trade Center""",
    Borough.BRONX: """Allerton, Baychester, Bedford Park, Belmont, Castle Hill, City Island, Claremont, Clason Point,
        Co-op City, Concourse, Country Club, East Tremont, Eastchester, Edenwald, Fieldston, Fordham, Highbridge,
        Hunts Point, Kingsbridge, Kingsbridge Heights, Longwood, Marble Hill, Melrose, Morris Heights, Morris Park,
        Morrisania, Mott Haven, Mount Eden, Mount Hope, Norwood, Parkchester, Pelham Bay, Pelham Gardens,
        Pelham Parkway, Port Morris, Riverdale, Schuylerville, Soundview, South Bronx, Spuyten Duyvil, Throggs Neck,
        Throgs Neck, Tremont, University Heights, Van Nest, Wakefield, West Farms, Westchester Square, Williamsbridge,
        Woodlawn, Bronx Zoo, Yankee Stadium""",
    Borough.BROOKLYN: """Bath Beach, Bay Ridge, Bed-Stuy, Bedford-Stuyvesant, Bensonhurst, Bergen Beach, Boerum Hill,
        Boro Park, Borough Park, Brighton Beach, Brooklyn Heights, Brownsville, Bushwick, Canarsie, Carroll Gardens,
        Clinton Hill, Cobble Hill, Coney Island, Crown Heights, Cypress Hills, Ditmas Park, Downtown Brooklyn, Dumbo,
        Dyker Heights, East Flatbush, East New York, East Williamsburg, Flatbush, Flatlands, Fort Greene,
        Fort Hamilton, Gerritsen Beach, Gowanus, Gravesend, Greenpoint, Homecrest, Kensington, Manhattan Beach,
        Marine Park, Midwood, Mill Basin, Ocean Hill, Park Slope, Prospect Heights, Prospect Lefferts Gardens,
        Red Hook, Sea Gate, Sheepshead Bay, Starrett City, Sunset Park, Vinegar Hill, Williamsburg, Windsor Terrace,
        Barclays Center, Brooklyn Museum, Brooklyn Navy Yard, Industry City, Prospect Park""",
    Borough.QUEENS: """Arverne, Astoria, Auburndale, Bay Terrace, Bayside, Beechhurst, Belle Harbor, Bellerose,
        Breezy Point, Briarwood, Broad Channel, Cambria Heights, College Point, Corona, Douglaston, East Elmhurst,
        Edgemere, Elmhurst, Far Rockaway, Floral Park, Flushing, Forest Hills, Fresh Meadows, Glen Oaks, Glendale,
        Hillcrest, Hollis, Holliswood, Howard Beach, Hunters Point, Jackson Heights, Jamaica, Jamaica Estates,
        Kew Gardens, Kew Gardens Hills, Laurelton, LIC, Little Neck, Long Island City, Maspeth, Middle Village,
        Murray Hill, Neponsit, Oakland Gardens, Ozone Park, Queens Village, Rego Park, Richmond Hill, Ridgewood,
        Rochdale, Rockaway, Rockaway Beach, Rockaway Park, Rosedale, South Jamaica, South Ozone Park,
        South Richmond Hill, Springfield Gardens, St. Albans, Sunnyside, Whitestone, Woodhaven, Woodside,
        Citi Field, Flushing Meadows, JFK, JFK Airport, LaGuardia, LaGuardia Airport""",
    Borough.STATEN_ISLAND: """Annadale, Arden Heights, Arrochar, Bay Terrace, Bulls Head, Castleton Corners,
        Charleston, Clifton, Dongan Hills, Elm Park, Eltingville, Graniteville, Grant City, Grasmere, Great Kills,
        Huguenot, Mariners Harbor, Midland Beach, New Brighton, New Dorp, New Springville, Oakwood, Pleasant Plains,
        Port Richmond, Prince's Bay, Richmondtown, Rosebank, Rossville, South Beach, St. George, Stapleton, Sunnyside,
        Todt Hill, Tompkinsville, Tottenville, Travis, West Brighton, Westerleigh, Willowbrook, Woodrow""",
}

# Boroughs by ZIP code prefix. A whole code is listed where it crosses a border, and overrides its prefix.
_ZIP_CODES = {
    **dict.fromkeys(["100", "101", "102"], frozenset({Borough.MANHATTAN})),
    "103": frozenset({Borough.STATEN_ISLAND}),
    "104": frozenset({Borough.BRONX}),
    "112": frozenset({Borough.BROOKLYN}),
    **dict.fromkeys(["111", "113", "114", "116", "11001", "11004", "11005", "11040"], frozenset({Borough.QUEENS})),
    "10463": frozenset({Borough.BRONX, Borough.MANHATTAN}),
    "11370": frozenset({Borough.QUEENS, Borough.BRONX}),
    **dict.fromkeys(["11208", "11237", "11385", "11416", "11421"], frozenset({Borough.BROOKLYN, Borough.QUEENS})),
}


def _by_key(names: dict[Borough, str]) -> dict[str, frozenset[Borough]]:
    found: dict[str, frozenset[Borough]] = {}
    for borough, listed in names.items():
        for key in map(key_of, listed.split(",")):
            found[key] = found.get(key, frozenset()) | {borough}
    return found


BOROUGHS = {key_of(name): borough for borough, listed in _NAMES.items() for name in listed.split(",")}
NEIGHBOURHOODS = _by_key(_NEIGHBOURHOODS)


def boroughs_of_zip(code: str) -> frozenset[Borough]:
    """Return the boroughs that a ZIP code covers, which is none for a code outside the city."""
    return _ZIP_CODES.get(code) or _ZIP_CODES.get(code[:3], frozenset())
