"""Say what will behave differently once servers are behind the gateway."""

from collections.abc import Iterator, Sequence

from pegboard.install.approvals import shown_name
from pegboard.install.clients import Entry
from pegboard.install.gateway_entry import flags_of
from pegboard.install.move import Move


def differences(moves: Sequence[tuple[Move, Entry]]) -> list[str]:
    """Return lines for the user to read before they agree. Each move comes with its gateway's new entry."""
    found = dict.fromkeys(line for move, gateway in moves if move.originals for line in _of_move(move, gateway))
    return ["What will be different:", *(f"  * {line}" for line in found)] if found else []


def _of_move(move: Move, gateway: Entry) -> Iterator[str]:
    table, client = move.table, move.table.client
    server, flags = next(iter(move.originals)), flags_of(gateway)
    old = client.tool_format.format(server, "TOOL")
    new = client.tool_format.format(table.gateway, "TOOL" if "--no-prefix" in flags else shown_name(server, "TOOL"))
    yield f"Tools get new names: {old} becomes {new}. Change any script, flag or prompt that names one."
    if "--all-tools" not in flags and not move.trusts_gateway:
        yield (
            f"Past 100 tools, or about 10,000 tokens of them, {client.title} is shown a search, and one permission "
            'covers every write. To keep permissions per tool, "pin" tools or add --ask to the entry.'
        )
    yield "A large result comes as a preview, and the model reads on with read_result."
    yield "Once its tools are known, a server starts at its first call, and not with the client."
    if client.name in ("gemini", "opencode"):
        yield 'Until then, the gateway waits 20 s for a server\'s tools. Give a slower one "required": true.'
    if move.trusts_gateway:
        yield (
            f"{client.title} trusts the gateway, as it did each of these servers. With --ask, the gateway itself asks "
            "before the writes of any server that you add."
        )
    if client.name == "codex" and gateway.get("required"):
        yield "Codex waits for the gateway, and does not start if Pegboard cannot."
    if required := [name for name, original in move.originals.items() if original.get("required")]:
        yield f"{client.title} no longer stops if {' or '.join(required)} cannot start. Its calls fail instead."
    if client.has_hidden_toggles:
        yield (
            f"What you chose in {client.title}'s own window is not in its file. Tools that you always allowed there "
            f'will ask again. Those that you turned off will be on: give them "disabled" or "deny" in '
            f"{table.servers_file}."
        )
