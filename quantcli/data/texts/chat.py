"""Turn chat messages into text with the model's own template, as transformers does."""

import json
import re
import subprocess
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from quantcli.data.companions import Companions
from quantcli.data.companions.parsing import unusable
from quantcli.data.reading import Reading, corrupt
from quantcli.data.texts import template_worker
from quantcli.data.texts.lines import Row
from quantcli.data.texts.messages import Message, text_in
from quantcli.errors import InputError


class ChatTemplate:
    """A template is code that came with a download, so it runs apart, and under limits."""

    def __init__(self, companions: Companions) -> None:
        source = companions.chat_template
        if source is None:
            raise InputError(
                f"{companions.tokenizer_path}: has no chat template for the data's messages. Put "
                "the model's chat_template.jinja or tokenizer_config.json beside it."
            )
        self.path = source.path
        self._source = source.text
        self._tokens = companions.tokenizer_config.special_tokens
        self._worker = subprocess.Popen(
            [sys.executable, "-P", template_worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        weakref.finalize(self, _stop, self._worker)
        if error := self._ask({}).get("error"):
            raise unusable(self.path, f"holds no working chat template ({error[:400]})")

    def texts(self, rows: Iterable[tuple[Row, str]], reading: Reading) -> Iterator[tuple[str, str]]:
        """Each chat's text, and its origin."""
        for row, origin in rows:
            if not row.messages:
                with reading.skipping_bad():
                    raise corrupt(origin, "holds text, and the rows before it hold chat messages")
                continue
            messages = row.messages
            if reading.prompts and len(messages) > 1 and messages[-1]["role"] == "assistant":
                messages = messages[:-1]
            variables = {
                "messages": messages,
                "tools": row.tools,
                "documents": row.documents,
                "add_generation_prompt": messages[-1]["role"] != "assistant",
            }
            # A template that breaks a limit is at fault itself, so no row is skipped for that.
            answer = self._ask(self._tokens | variables)
            with reading.skipping_bad():
                yield self._checked(answer, messages, origin), origin

    def _ask(self, variables: dict[str, Any]) -> dict[str, str]:
        request = json.dumps({"template": self._source, "variables": variables}, default=str)
        assert self._worker.stdin and self._worker.stdout
        with suppress(OSError, ValueError):  # the worker has ended itself
            self._worker.stdin.write(f"{request}\n".encode())
            self._worker.stdin.flush()
            return json.loads(self._worker.stdout.readline())
        raise unusable(
            self.path,
            f"its chat template was stopped: it took over {template_worker.MOST_SECONDS} seconds, "
            "or made far more text than the chat holds",
        )

    def _checked(self, answer: dict[str, str], messages: Sequence[Message], origin: str) -> str:
        if "error" in answer:
            problem = f"failed ({' '.join(answer['error'].split())[:400]})"
        elif not _writes_a_message(answer["text"], messages):
            problem = "wrote none of the chat's messages"
        else:
            return answer["text"]
        raise InputError(
            f"{origin}: the chat template in {self.path} {problem}. Mend the row or the template, "
            "or pass --skip-bad."
        )


def _writes_a_message(text: str, messages: Sequence[Message]) -> bool:
    """By each message's longest word, since a template may trim, quote or escape the rest."""
    word_lists = [re.findall(r"\w+", text_in(message).casefold()) for message in messages]
    longest = [max(words, key=len) for words in word_lists if words]
    written = text.casefold()
    return not longest or any(word in written for word in longest)


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    worker.kill()
    worker.communicate()
