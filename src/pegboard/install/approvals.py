"""Give a client's approvals of a server's tools to the same tools behind the gateway, and to no others.

An approval is in one of two places. Codex and Gemini CLI take it in the server's entry, and then it goes into the
gateway's. Otherwise it is a rule in the client's settings, and then a copy with the new name goes beside it.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any

from pegboard.install.clients import Client, Entry
from pegboard.install.documents import Document, Documents
from pegboard.install.errors import CannotMove
from pegboard.install.permissions import Approval
from pegboard.install.rules import Rule
from pegboard.install.saving import is_read_only
from pegboard.install.scopes import ServerTable
from pegboard.tools.names import HOST_NAME_LIMIT, name_prefix, tool_name

READ_RESULT = "read_result"
_GEMINI_NAME_LIMIT = 63  # It cuts a longer name, and its rules then miss it.


def shown_name(server: str, tools: str) -> str:
    """Return the name under which the gateway shows a server's tool, or the like pattern for a pattern."""
    return name_prefix(server) + tools if "*" in tools else tool_name(server, tools, HOST_NAME_LIMIT)


# Approvals in an entry


def is_trusted(client: Client, entry: Entry) -> bool:
    """Return whether an entry lets every tool of its server run unasked."""
    return bool(client.trust) and client.trust.items() <= entry.items()


def tool_settings(client: Client, server: str, entry: Entry) -> dict[str, Any]:
    """Return Codex's settings for single tools, such as `approval_mode`, under the names that the gateway shows."""
    tools = entry.get("tools") if client.name == "codex" else None
    return {shown_name(server, tool): deepcopy(each) for tool, each in tools.items()} if isinstance(tools, dict) else {}


# Approvals in rules


def check_copyable(table: ServerTable, server: str, approval: Approval, servers: Collection[str]) -> None:
    """Raise `CannotMove` unless a copy of the rule can allow the same tools, and none of the other `servers`' tools."""
    client, (rule, tools) = table.client, approval
    is_others = not (rule.personal or table.shared or rule.file == table.file)
    if is_others or not rule.keys or is_read_only(rule.file):
        raise CannotMove(f"{rule.file} allows its tools, and is not a file for Pegboard to add their new names to")
    prefix = name_prefix(server)
    shares_prefix = any(other != server and name_prefix(other).startswith(prefix) for other in servers)
    if "*" in tools and (client.name in ("gemini", "zed") or shares_prefix):
        raise CannotMove(f"{rule.file} allows its tools, and no rule can say that of one server behind the gateway")
    name = client.tool_format.format(table.gateway, shown_name(server, tools))
    if client.name == "gemini" and len(name) > _GEMINI_NAME_LIMIT:
        raise CannotMove(f"{rule.file} allows its tool {tools}, whose new name is too long for a rule")


def copy_rule(table: ServerTable, server: str, approval: Approval, documents: Documents) -> Iterator[str]:
    """Add the rule again with its tools' new names, and yield a line for each addition."""
    rule = approval.rule
    # A large result now comes as a preview, and the model must be as free to read on as it was to get the whole.
    for tool in (shown_name(server, approval.tools), READ_RESULT):
        name = table.client.tool_format.format(table.gateway, tool)
        if isinstance(rule.item, dict):
            # Gemini CLI reads every file in this folder, so its policies can be left as they are.
            document = documents[rule.file.with_name("pegboard.toml")]
            conditions = {key: value for key, value in rule.item.items() if tool != READ_RESULT or key != "argsPattern"}
            added = _add_policy(document, conditions | {"mcpName": table.gateway, "toolName": tool})
        else:
            document = documents[rule.file]
            added = _add_beside(document, rule, name)
        if added:
            yield f"    allows {name} in {document.path}"


def remove_rule(rule: Rule, documents: Documents) -> bool:
    """Remove a rule that names one of the gateway's tools. Return whether it was there to remove."""
    if not rule.keys or is_read_only(rule.file):
        return False
    document = documents[rule.file]
    held = document.table(rule.keys[:-1]).get(rule.keys[-1], ())
    if rule.item not in held or (isinstance(rule.item, dict) and rule.file.name != "pegboard.toml"):
        return False
    if isinstance(held, dict):
        document.remove((*rule.keys, rule.item))
    elif not isinstance(rule.item, dict):
        document.remove_item(rule.keys, rule.item)
    elif rest := [each for each in held if each != rule.item]:
        document.put(rule.keys, rest)
    else:
        document.remove(rule.keys)
    return True


def _add_policy(document: Document, policy: dict[str, Any]) -> bool:
    if policy in (policies := document.data.get("rule", [])):
        return False
    document.put(("rule",), [*policies, policy])
    return True


def _add_beside(document: Document, rule: Rule, name: str) -> bool:
    held = document.table(rule.keys[:-1])[rule.keys[-1]]
    if name in held:
        return False
    if isinstance(held, dict):
        document.put_after((*rule.keys, name), held[rule.item], rule.item)
    else:
        document.append_item(rule.keys, name)
    return True
