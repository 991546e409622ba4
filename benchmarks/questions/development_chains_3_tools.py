"""The functions of development_chains_3.toml: a university's, a bakery plant's and a museum's."""

_STUDENTS = {
    "S20417": {"name": "Noor Habibi", "year": 3, "advisor_id": "F12", "thesis_id": "T-906"},
    "S20588": {"name": "Callum Reyes", "year": 4, "advisor_id": "F31", "thesis_id": "T-874"},
    "S21093": {"name": "Yuna Castellan", "year": 4, "advisor_id": "F47", "thesis_id": "T-931"},
}
_THESES = {
    "T-906": {"title": "Sediment transport in tidal creeks", "examiner_id": "F47"},
    "T-874": {"title": "Vowel shift in island dialects", "examiner_id": "F58"},
    "T-931": {"title": "Sparse solvers for heat flow", "examiner_id": "F12"},
}
_FACULTY = {
    "F12": {"name": "Ingrid Solberg", "email": "isol4@uni.example", "department_code": "D-40"},
    "F31": {"name": "Tobias Okwuosa", "email": "tokw2@uni.example", "department_code": "D-15"},
    "F47": {"name": "Priya Raman", "email": "pram7@uni.example", "department_code": "D-62"},
    "F58": {"name": "Hugo Marchetti", "email": "hmar9@uni.example", "department_code": "D-15"},
}
_DEPARTMENTS = {
    "D-40": {"name": "Earth Sciences", "building": "Pellow Hall", "office_extension": "4471"},
    "D-15": {"name": "Linguistics", "building": "Garnier House", "office_extension": "2936"},
    "D-62": {"name": "Applied Mathematics", "building": "Tamsin Tower", "office_extension": "6158"},
}
_COURSES = {
    "GEO214": {"title": "Coastal Processes", "instructor_id": "F12", "room_id": "R-118"},
    "LIN330": {"title": "Field Phonetics", "instructor_id": "F58", "room_id": "R-245"},
    "MAT352": {"title": "Numerical Methods", "instructor_id": "F47", "room_id": "R-307"},
}
_ROOMS = {
    "R-118": {"seats": 64, "has_projector": True},
    "R-245": {"seats": 28, "has_projector": False},
    "R-307": {"seats": 136, "has_projector": True},
}

_BATCHES = {
    "B-7741": {"product": "rye crackers", "line_id": "L2", "flour_lot": "FL-3096", "cases": 412},
    "B-7768": {"product": "oat biscuits", "line_id": "L5", "flour_lot": "FL-3152", "cases": 655},
    "B-7802": {"product": "breadsticks", "line_id": "L3", "flour_lot": "FL-3217", "cases": 238},
}
_FLOUR_LOTS = {
    "FL-3096": {"supplier_id": "V-18", "received": "2026-10-07", "protein_percent": 9.4},
    "FL-3152": {"supplier_id": "V-44", "received": "2026-10-19", "protein_percent": 11.7},
    "FL-3217": {"supplier_id": "V-73", "received": "2026-11-03", "protein_percent": 13.2},
}
_SUPPLIERS = {
    "V-18": {"name": "Dunmarrow Mills", "contact": "Elsa Brandvold", "phone": "555-0163"},
    "V-44": {"name": "Quillon Grain", "contact": "Mateo Irigoyen", "phone": "555-0129"},
    "V-73": {"name": "Aldercote Flour", "contact": "Wen Jiang", "phone": "555-0184"},
}
_LINES = {
    "L2": {"supervisor": "Rosalind Teague", "oven_id": "M-510"},
    "L3": {"supervisor": "Dmitri Valcan", "oven_id": "M-563"},
    "L5": {"supervisor": "Amara Nwosu", "oven_id": "M-587"},
}
_MACHINES = {
    "M-510": {"maker": "Voskamp", "installed": 2014, "last_work_order": "WO-2284"},
    "M-563": {"maker": "Ferrantino", "installed": 2019, "last_work_order": "WO-2317"},
    "M-587": {"maker": "Hallgren", "installed": 2008, "last_work_order": "WO-2359"},
}
_WORK_ORDERS = {
    "WO-2284": {"work": "replaced the thermocouple", "technician": "Jonas Pereira", "downtime_minutes": 85},
    "WO-2317": {"work": "realigned the conveyor", "technician": "Keiko Abara", "downtime_minutes": 140},
    "WO-2359": {"work": "rebuilt the exhaust fan", "technician": "Liam Sandoval", "downtime_minutes": 215},
}

_ARTWORKS = {
    "A-1186": {"title": "Harbour at Dusk", "artist_id": 204, "gallery_id": "G7", "loan_id": None},
    "A-2450": {"title": "The Salt Carriers", "artist_id": 377, "gallery_id": None, "loan_id": "LN-62"},
    "A-3019": {"title": "Woman with Quinces", "artist_id": 461, "gallery_id": "G12", "loan_id": None},
    "A-3572": {"title": "Winter Orchard", "artist_id": 204, "gallery_id": None, "loan_id": "LN-89"},
}
_ARTISTS = {
    204: {"name": "Edda Morvane", "born": 1871, "birthplace": "Trieste"},
    377: {"name": "Casimir Oudry", "born": 1836, "birthplace": "Ghent"},
    461: {"name": "Lucia Benavent", "born": 1903, "birthplace": "Rosario"},
}
_GALLERIES = {
    "G7": {"name": "Maritime Room", "floor": 2, "curator_id": "C-05"},
    "G12": {"name": "Long Gallery", "floor": 3, "curator_id": "C-21"},
}
_CURATORS = {
    "C-05": {"name": "Fenella Osei", "extension": "7342"},
    "C-21": {"name": "Anton Wirth", "extension": "7816"},
}
_LOANS = {
    "LN-62": {"borrower_id": "I-130", "due_back": "2027-06-18", "insured_value_eur": 465000},
    "LN-89": {"borrower_id": "I-274", "due_back": "2027-10-26", "insured_value_eur": 182000},
}
_INSTITUTIONS = {
    "I-130": {"name": "Verhulst Collection", "city": "Utrecht", "registrar": "Saskia Drummond"},
    "I-274": {"name": "Larkin Institute", "city": "Dunedin", "registrar": "Hemi Calloway"},
}


def _get(table: dict, key: str | int, what: str) -> dict:
    if key not in table:
        raise LookupError(f"Unknown {what}: {key!r}.")
    return table[key]


def _search(table: dict, field: str, text: str, id_name: str) -> list[dict]:
    return [{id_name: key, field: row[field]} for key, row in table.items() if text.lower() in row[field].lower()]


def search_students(name: str) -> list[dict]:
    """Find students' ids by all or part of a name."""
    return _search(_STUDENTS, "name", name, "student_id")


def get_student(student_id: str) -> dict:
    """Get a student's name, year of study, advisor and thesis id."""
    return _get(_STUDENTS, student_id, "student id")


def get_thesis(thesis_id: str) -> dict:
    """Get a thesis's title and examiner."""
    return _get(_THESES, thesis_id, "thesis id")


def get_faculty_member(faculty_id: str) -> dict:
    """Get the name, email and department of an advisor, examiner or instructor."""
    return _get(_FACULTY, faculty_id, "faculty id")


def get_department(department_code: str) -> dict:
    """Get a department's name, building and office extension."""
    return _get(_DEPARTMENTS, department_code, "department code")


def search_courses(title: str) -> list[dict]:
    """Find course codes by all or part of a title."""
    return _search(_COURSES, "title", title, "course_code")


def get_course(course_code: str) -> dict:
    """Get a course's title, instructor and room."""
    return _get(_COURSES, course_code, "course code")


def get_room(room_id: str) -> dict:
    """Get a teaching room's number of seats and whether it has a projector."""
    return _get(_ROOMS, room_id, "room id")


def batch_record(batch_id: str) -> dict:
    """Return a batch's product, production line, flour lot and number of cases."""
    return _get(_BATCHES, batch_id, "batch id")


def flour_lot_record(flour_lot: str) -> dict:
    """Return a flour lot's supplier, date of receipt and protein content."""
    return _get(_FLOUR_LOTS, flour_lot, "flour lot")


def supplier_info(supplier_id: str) -> dict:
    """Return a supplier's name, contact person and phone number."""
    return _get(_SUPPLIERS, supplier_id, "supplier id")


def line_info(line_id: str) -> dict:
    """Return a production line's supervisor and the machine id of its oven."""
    return _get(_LINES, line_id, "line id")


def machine_info(machine_id: str) -> dict:
    """Return a machine's maker, year of installation and latest work order."""
    return _get(_MACHINES, machine_id, "machine id")


def work_order(work_order_id: str) -> dict:
    """Return the work done on a maintenance order, its technician and the downtime."""
    return _get(_WORK_ORDERS, work_order_id, "work order id")


def find_artworks(title: str) -> list[dict]:
    """Search the collection by title, for artwork ids."""
    return _search(_ARTWORKS, "title", title, "artwork_id")


def lookup_artwork(artwork_id: str) -> dict:
    """Look up an artwork's title, its artist, and the gallery it hangs in or the loan it is out on."""
    return _get(_ARTWORKS, artwork_id, "artwork id")


def lookup_artist(artist_id: int) -> dict:
    """Look up an artist's name, year of birth and birthplace."""
    return _get(_ARTISTS, artist_id, "artist id")


def lookup_gallery(gallery_id: str) -> dict:
    """Look up a gallery's name, floor and curator."""
    return _get(_GALLERIES, gallery_id, "gallery id")


def lookup_curator(curator_id: str) -> dict:
    """Look up a curator's name and phone extension."""
    return _get(_CURATORS, curator_id, "curator id")


def lookup_loan(loan_id: str) -> dict:
    """Look up a loan's borrowing institution, return date and insured value."""
    return _get(_LOANS, loan_id, "loan id")


def lookup_institution(institution_id: str) -> dict:
    """Look up a borrowing institution's name, city and registrar."""
    return _get(_INSTITUTIONS, institution_id, "institution id")


TOOLS = {
    "university": [
        search_students,
        get_student,
        get_thesis,
        get_faculty_member,
        get_department,
        search_courses,
        get_course,
        get_room,
    ],
    "bakery": [batch_record, flour_lot_record, supplier_info, line_info, machine_info, work_order],
    "museum": [
        find_artworks,
        lookup_artwork,
        lookup_artist,
        lookup_gallery,
        lookup_curator,
        lookup_loan,
        lookup_institution,
    ],
}
