"""The tools of development.toml's chains."""

_CUSTOMERS = {"C-31": ("Rosa Ibarra", "555-0142", "Leeds"), "C-48": ("Tom Weller", "555-0177", "York")}
_ORDERS = {7001: ("C-48", "HM-2", 3, "ZX88120"), 7002: ("C-31", "SW-9", 12, "ZX90417")}
_PRODUCTS = {"HM-2": ("hammer", 12.5, 437), "SW-9": ("saw", 21.0, 58)}
_STAFF = {
    11: {"name": "Priya Nair", "manager_id": 14, "department_id": 3, "salary": 61000},
    12: {"name": "Jon Eriksen", "manager_id": 15, "department_id": 5, "salary": 67500},
    14: {"name": "Amara Obi", "manager_id": 15, "department_id": 3, "salary": 88000},
    15: {"name": "Luc Perrin", "manager_id": None, "department_id": 5, "salary": 97000},
}


def _one(table: dict, key: object, what: str):
    if key not in table:
        raise LookupError(f"There is no {what} {key!r}.")
    return table[key]


def get_order(order_id: int) -> dict:
    """Get an order."""
    return dict(zip(["customer_id", "sku", "quantity", "tracking"], _one(_ORDERS, order_id, "order"), strict=True))


def get_customer(customer_id: str) -> dict:
    """Get a customer's name, phone and town."""
    return dict(zip(["name", "phone", "town"], _one(_CUSTOMERS, customer_id, "customer"), strict=True))


def search_customers(name: str) -> list:
    """Search for customers by name."""
    return [{"customer_id": id, "name": row[0]} for id, row in _CUSTOMERS.items() if name.lower() in row[0].lower()]


def list_orders(customer_id: str) -> list:
    """List the ids of a customer's orders."""
    _one(_CUSTOMERS, customer_id, "customer")
    return [id for id, row in _ORDERS.items() if row[0] == customer_id]


def track_parcel(tracking: str) -> str:
    """Tell where a parcel is."""
    return _one({"ZX88120": "At the Derby depot", "ZX90417": "On a van in Harrogate"}, tracking, "parcel")


def list_products() -> list:
    """List the products, with their SKUs."""
    return [{"sku": sku, "name": row[0]} for sku, row in _PRODUCTS.items()]


def get_price(sku: str) -> float:
    """Get a product's unit price."""
    return _one(_PRODUCTS, sku, "product")[1]


def get_stock(sku: str) -> int:
    """Get how many units of a product are in stock."""
    return _one(_PRODUCTS, sku, "product")[2]


def find_employee(name: str) -> list:
    """Find employees by name."""
    return [{"id": id, "name": row["name"]} for id, row in _STAFF.items() if name.lower() in row["name"].lower()]


def get_employee(employee_id: int) -> dict:
    """Get an employee's record."""
    return _one(_STAFF, employee_id, "employee")


def get_department(department_id: int) -> dict:
    """Get a department's name, building and budget."""
    rows = {3: ("Design", "Kiln House", 410000), 5: ("Sales", "Dock Tower", 275000)}
    return dict(zip(["name", "building", "budget"], _one(rows, department_id, "department"), strict=True))


def get_extension(employee_id: int) -> str:
    """Get an employee's phone extension."""
    return _one({11: "4410", 12: "4522", 14: "4871", 15: "4903"}, employee_id, "employee")


_SHOP = [get_order, get_customer, search_customers, list_orders, track_parcel, list_products, get_price, get_stock]
_OFFICE = [get_department, get_extension, get_employee, find_employee]
TOOLS = {"shop": _SHOP, "office": _OFFICE}
