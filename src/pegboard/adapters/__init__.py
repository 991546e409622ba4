"""A board in other agent frameworks. Each module needs its framework, which is an extra of the same name."""
