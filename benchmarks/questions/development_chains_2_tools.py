"""The functions of development_chains_2.toml: an insurer's, a football league's and a hotel's."""

_CLAIMS = {
    "CL-5530": {"policy_number": "P-88214", "cause": "burst pipe", "amount": 4180, "adjuster_id": 17},
    "CL-5612": {"policy_number": "P-70455", "cause": "stolen bicycle", "amount": 1265, "adjuster_id": 23},
    "CL-5647": {"policy_number": "P-70455", "cause": "hail damage", "amount": 2940, "adjuster_id": 17},
}
_POLICIES = {
    "P-88214": {"holder": "Marta Kowal", "plan": "Hearth Plus", "deductible": 350, "renews": "2027-09-14"},
    "P-70455": {"holder": "Owen Pryce", "plan": "Hearth Basic", "deductible": 600, "renews": "2027-03-02"},
}
_PLANS = {
    "Hearth Plus": {"monthly_premium": 47, "underwriter": "Calder Mutual"},
    "Hearth Basic": {"monthly_premium": 29, "underwriter": "Brightwell Re"},
}
_ADJUSTERS = {17: {"name": "Farah Idris", "phone": "555-0142"}, 23: {"name": "Lars Holm", "phone": "555-0177"}}

_PLAYERS = {
    "Teo Barros": {"club_code": "RVU", "position": "striker", "goals": 19},
    "Ilya Sorokin": {"club_code": "ASH", "position": "winger", "goals": 12},
    "Ben Achebe": {"club_code": "KLM", "position": "midfielder", "goals": 7},
}
_CLUBS = {
    "RVU": {"name": "Riverton United", "coach": "Greta Lind", "stadium_id": 301},
    "ASH": {"name": "Ashby Athletic", "coach": "Paolo Neri", "stadium_id": 305},
    "KLM": {"name": "Kilmore Town", "coach": "Sam Doyle", "stadium_id": 312},
}
_STADIUMS = {
    301: {"name": "Weir Park", "capacity": 18400, "opened": 1962},
    305: {"name": "The Foundry", "capacity": 23750, "opened": 2004},
    312: {"name": "Abbey Ground", "capacity": 9100, "opened": 1931},
}
_NEXT_MATCHES = {"RVU": ("2027-02-06", "KLM"), "KLM": ("2027-02-06", "RVU"), "ASH": ("2027-02-13", "RVU")}

_STAYS = {
    "R40821": {"guest": "Anika Rao", "suite": 614, "nights": 4},
    "R40877": {"guest": "Jules Fabre", "suite": 208, "nights": 7},
}
_SUITES = {614: {"category": "penthouse", "floor": 6}, 208: {"category": "garden", "floor": 2}}
_NIGHTLY_RATES = {"penthouse": 385, "garden": 162}
_HOUSEKEEPERS = {6: "Dolores Vega", 2: "Kofi Mensah"}


def _look_up(table: dict, key: object, what: str):
    if key not in table:
        raise LookupError(f"There is no {what} {key!r}.")
    return table[key]


def list_claims(policy_number: str) -> list[str]:
    """List the ids of the claims made on a policy."""
    _look_up(_POLICIES, policy_number, "policy")
    return [id for id, claim in _CLAIMS.items() if claim["policy_number"] == policy_number]


def get_claim(claim_id: str) -> dict:
    """Get a claim's policy number, cause, amount and adjuster."""
    return _look_up(_CLAIMS, claim_id, "claim")


def search_policies(holder_name: str) -> list[str]:
    """Find policy numbers by the holder's name."""
    return [number for number, policy in _POLICIES.items() if holder_name.lower() in policy["holder"].lower()]


def get_policy(policy_number: str) -> dict:
    """Get a policy's holder, plan, deductible and renewal date."""
    return _look_up(_POLICIES, policy_number, "policy")


def get_plan(plan_name: str) -> dict:
    """Get an insurance plan's monthly premium and underwriter."""
    return _look_up(_PLANS, plan_name, "plan")


def get_adjuster(adjuster_id: int) -> dict:
    """Get a claims adjuster's name and phone number."""
    return _look_up(_ADJUSTERS, adjuster_id, "adjuster")


def top_scorer() -> str:
    """Name the league's top scorer this season."""
    return max(_PLAYERS, key=lambda name: _PLAYERS[name]["goals"])


def player_profile(full_name: str) -> dict:
    """Get a player's club code, position and goals."""
    return _look_up(_PLAYERS, full_name, "player")


def club_profile(club_code: str) -> dict:
    """Get a club's name, coach and stadium id."""
    return _look_up(_CLUBS, club_code, "club with the code")


def stadium_facts(stadium_id: int) -> dict:
    """Get a stadium's name, capacity and year of opening."""
    return _look_up(_STADIUMS, stadium_id, "stadium")


def next_match(club_code: str) -> dict:
    """Get the date of a club's next match, and the opponent's club code."""
    date, opponent = _look_up(_NEXT_MATCHES, club_code, "club with the code")
    return {"date": date, "opponent_code": opponent}


def find_reservation(guest_name: str) -> list[str]:
    """Find reservation numbers by the guest's name."""
    return [number for number, stay in _STAYS.items() if guest_name.lower() in stay["guest"].lower()]


def reservation_details(reservation_number: str) -> dict:
    """Get a reservation's guest, suite number and nights."""
    return _look_up(_STAYS, reservation_number, "reservation")


def suite_details(suite: int) -> dict:
    """Get a suite's category and floor."""
    return _look_up(_SUITES, suite, "suite")


def nightly_rate(category: str) -> int:
    """Get the price of one night in a category of suite, in euros."""
    return _look_up(_NIGHTLY_RATES, category, "category")


def housekeeper_for(floor: int) -> str:
    """Name the housekeeper who looks after a floor."""
    return _look_up(_HOUSEKEEPERS, floor, "floor")


TOOLS = {
    "insurer": [list_claims, get_claim, search_policies, get_policy, get_plan, get_adjuster],
    "league": [top_scorer, player_profile, club_profile, stadium_facts, next_match],
    "hotel": [find_reservation, reservation_details, suite_details, nightly_rate, housekeeper_for],
}
