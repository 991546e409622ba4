"""The catalog, the policy and the one call path."""
