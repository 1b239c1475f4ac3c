"""Render chats with one template, in a process of its own. It is run as a script.

Jinja2's sandbox bounds what a template may touch, but not its time or memory; a process can be
bounded in both. Each line in is a request as JSON, and each line out is its text or its error.
"""

import faulthandler
import functools
import json
import re
import sys
from contextlib import suppress
from datetime import date
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

MOST_SECONDS = 5  # for one chat
MOST_ADDED_CHARACTERS = 2**20  # beyond a few times the chat's own
_MOST_MEMORY_BYTES = 2**30
_DATE = date(2025, 1, 1)  # for templates that print today's, so that runs are repeatable


def main() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows and macOS set no such limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    for line in sys.stdin:
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)  # even from within C code
        answer = _answer(json.loads(line), most_characters=8 * len(line) + MOST_ADDED_CHARACTERS)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), flush=True)


def _answer(request: dict[str, Any], most_characters: int) -> dict[str, str]:
    """With no variables, the template is only compiled."""
    try:
        template = _compiled(request["template"])
        text = template.render(request["variables"]) if request["variables"] else ""
    except MemoryError:
        sys.exit(1)
    except Exception as error:  # a template can fail in any way
        return {"error": str(error) or type(error).__name__}
    if len(text) > most_characters:
        sys.exit(1)
    return {"text": text}


@functools.cache
def _compiled(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _DATE.strftime}
    environment.filters["tojson"] = _to_json
    # transformers' `generation` tag marks the assistant's text, and changes none of it.
    plain = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
    return environment.from_string(plain)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja2's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


if __name__ == "__main__":
    main()
