"""Turn chat messages into text with the model's own template, as transformers does."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from quantcli.data.companions import Companions
from quantcli.data.companions.parsing import unusable
from quantcli.errors import InputError, first_line

_DATE = date(2025, 1, 1)  # for templates that print today's, so that runs are repeatable


class ChatTemplate:
    """A template is code that came with a download, so it runs in Jinja2's sandbox."""

    def __init__(self, companions: Companions) -> None:
        source = companions.chat_template
        if source is None:
            raise InputError(
                f"{companions.tokenizer_path}: has no chat template for the data's messages. Put "
                "the model's chat_template.jinja or tokenizer_config.json beside it."
            )
        self.path = source.path
        self._tokens = companions.tokenizer_config.special_tokens
        try:
            self._template = _environment().from_string(_without_marks(source.text))
        except TemplateError as error:
            cause = f"holds no working chat template ({first_line(error)})"
            raise unusable(self.path, cause) from error

    def __call__(self, messages: Sequence[Mapping[str, Any]], origin: str) -> str:
        """A chat that does not end with the assistant's turn ends by asking for one."""
        unanswered = messages[-1]["role"] != "assistant"
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=unanswered, **self._tokens
            )
        except Exception as error:  # a template can fail in any way
            raise InputError(
                f"{origin}: the chat template in {self.path} failed ({first_line(error)}). Mend "
                "the row or the template, or pass --skip-bad."
            ) from error


def _environment() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _DATE.strftime}
    # Jinja2's own filter escapes HTML.
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    return environment


def _without_marks(source: str) -> str:
    """transformers' `generation` tag marks the assistant's text, and changes none of it."""
    return re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
