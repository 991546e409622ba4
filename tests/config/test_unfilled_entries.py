"""An entry that was never filled in, in another client's file."""

import json

import pytest

from pegboard.config.files import read_entries
from pegboard.errors import ConfigError


@pytest.mark.parametrize(
    ("name", "root", "blank"),
    [("opencode.json", "mcp", {"type": "local", "command": []}), ("settings.json", "context_servers", {"command": ""})],
)
def test_an_empty_command_costs_only_its_entry(tmp_path, name, root, blank):
    (path := tmp_path / name).write_text(json.dumps({root: {"blank": blank, "good": {"command": ["node", "a.js"]}}}))

    entries = read_entries(path)

    assert entries["good"].resolve().args == ("a.js",)
    with pytest.raises(ConfigError, match="no command or URL"):
        entries["blank"].resolve()
