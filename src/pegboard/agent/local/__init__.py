"""The embedded model: its weights, its engine, and a loop that fits what it can do."""
