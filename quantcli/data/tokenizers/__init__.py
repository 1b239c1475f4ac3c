"""Open a model's tokenizer from whichever files it was saved as."""

from collections.abc import Callable, Sequence

from quantcli.data.companions import Companions
from quantcli.data.tokenizers.common import Tokenizer
from quantcli.data.tokenizers.hugging_face import HuggingFaceTokenizer
from quantcli.data.tokenizers.sentence_pieces import SentencePieceTokenizer
from quantcli.data.tokenizers.vocabularies import byte_pairs, word_pieces
from quantcli.errors import InputError


def open_tokenizer(companions: Companions, max_length: int | None = None) -> Tokenizer:
    """It never pads, and cuts at `max_length` if there is one."""
    path = companions.tokenizer_path
    if path is None:
        raise InputError(
            "Text needs the model's tokenizer, and there is no tokenizer.json, vocab.txt, "
            "merges.txt or SentencePiece file beside the model. Give it with --tokenizer."
        )
    if path.suffix in (".model", ".spm"):
        return SentencePieceTokenizer(path, companions, max_length)
    if path.name in ("merges.txt", "vocab.json"):
        content = byte_pairs(path, companions)
    elif path.suffix == ".txt":
        content = word_pieces(path, companions)
    else:
        content = companions.tokenizer_file.content
    side = companions.tokenizer_file.truncation.direction
    return HuggingFaceTokenizer(path, content, max_length, side)


def text_decoder(companions: Companions) -> Callable[[Sequence[int]], str]:
    """For showing tokens. With no tokenizer that can be built, each number stands for a word."""
    try:
        return open_tokenizer(companions).decode
    except InputError:
        path = companions.tokenizer_path
        if companions.settings.tokenizer or (path and path.name == "tokenizer.json"):
            raise
        return lambda tokens: " ".join(map(str, tokens))
