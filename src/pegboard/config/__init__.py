"""Server entries, the files that hold them, folders and secrets."""
