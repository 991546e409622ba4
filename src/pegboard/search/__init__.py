"""Finding tools and passages."""
