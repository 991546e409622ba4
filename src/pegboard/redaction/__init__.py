"""Finding secrets, and removing them from whatever Pegboard shows, logs or stores."""
