"""The pages of `pegboard ui`: runs, tools and chat in a browser.

The command line uses `formatting` and `outline` too, so those two import no web library.
"""
