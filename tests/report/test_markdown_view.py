import re

import pytest
from markdown_it import MarkdownIt

from quantcli.report.markdown_view import MOST_CHARACTERS, render
from quantcli.report.text import printable
from tests.report.records import HOSTILE_NAMES, gate, hostile, quantization

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def elements(report):
    """The HTML elements that the Markdown becomes, less those that only mark code."""
    return re.findall(r"<(?!code)(\w+)", PARSER.render(render(report)))


def test_a_missed_gate_comes_first():
    text = render(quantization(passed=False, gates=[gate(12)], output=None))
    assert text.startswith(
        "### ❌ quantcli quantize: Missed `--min-sqnr;` no model written\n\nGood"
    )
    assert text.index("measured 12 dB") < text.index("<details>")


@pytest.mark.parametrize("name", HOSTILE_NAMES, ids=ascii)
def test_names_stay_text(name):
    assert elements(hostile(name)) == elements(hostile("plain"))
    spans = [x for block in PARSER.parse(render(hostile(name))) for x in block.children or []]
    assert printable(name) in [x.content for x in spans if x.type == "code_inline"]
    # GitHub finds mentions, references and emoji in any text outside code.
    assert not re.search(r"@|#\d|:\w+:", "".join(x.content for x in spans if x.type == "text"))


def test_a_huge_report_fits_in_a_comment():
    names = [f"{'long/' * 200}{index}" for index in range(300)]
    text = render(quantization(names, warnings=names, advice=names))
    assert len(text) <= MOST_CHARACTERS
    assert "and 290 more" in text and "Sensitive layers" in text
