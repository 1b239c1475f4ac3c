"""Recognise chat messages, in the forms in which data sets store them."""

import json
import re
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*[{"]|\{\s*")')


def messages_in(cell: object) -> list[Message]:
    """Empty unless the cell is a list of messages. It, or each of them, may be JSON text."""
    items = structure_in(cell)
    if not isinstance(items, list):
        return []
    messages = []
    for item in items:
        message = _message(structure_in(item))
        if message is None:
            return []
        messages.append(message)
    return messages


def structure_in(cell: object) -> Any:
    """The list or object that a cell spells as JSON text; or else the cell."""
    if isinstance(cell, str) and _STARTS_AS_JSON.match(cell):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            return cell
    return cell


def text_in(message: Message) -> str:
    content = message.get("content", "")
    if isinstance(content, list):  # parts, of which some may be pictures
        return " ".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)


def _message(item: object) -> Message | None:
    if not isinstance(item, dict):
        return None
    if item.get("role"):
        # Arrow gives every message the keys of all, with nulls, and templates test for keys.
        return {key: value for key, value in item.items() if value is not None}
    speaker = item.get("from")
    if isinstance(speaker, str) and "value" in item:
        return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": item["value"]}
    return None
