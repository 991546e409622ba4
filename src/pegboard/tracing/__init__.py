"""Spans for runs, model requests and tool calls."""
