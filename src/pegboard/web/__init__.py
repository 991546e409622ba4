"""Runs, tools and chat in a browser. `words` and `outline` serve the terminal too, and import no web library."""
