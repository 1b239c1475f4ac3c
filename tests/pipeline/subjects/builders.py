"""Tiny exports in Optimum's layouts, and the same models in NumPy.

A decoder's state is the running sum of its tokens' embeddings, so every cached token counts.
"""

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from tests.data.builders import written

VOCABULARY, WIDTH, END, NEW_TOKENS = 64, 32, 1, 6
_random = np.random.default_rng(0)
TABLE, ENCODE, CROSS, HEAD = (
    _random.normal(0, scale, shape).astype(np.float32)
    for scale, shape in (
        (1, (VOCABULARY, WIDTH)),
        (0.2, (WIDTH, WIDTH)),
        (0.5, (WIDTH, WIDTH)),
        (1, (WIDTH, VOCABULARY)),
    )
)
PROMPTS = [_random.integers(2, VOCABULARY, 3 + n % 4).tolist() for n in range(12)]

OWN, CROSS_KEY = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
NEW_OWN, NEW_CROSS = '"present.0.decoder.key"', '"present.0.encoder.key"'
IDS, HIDDEN = "int64[b,s] input_ids", "float[b,e,32] encoder_hidden_states"
CACHES = f"float[b,1,past_length,32] {OWN}, float[b,1,encoder_length,32] {CROSS_KEY}"
OUTPUTS = f"float[b,s,64] logits, float[b,1,t,32] {NEW_OWN}"
BOTH = f"{OUTPUTS}, float[b,1,e,32] {NEW_CROSS}"


def answer(prompt, encoded=True, head=HEAD, prefix=()):
    """What greedy search gives, with no cache."""
    context = np.tanh(TABLE[prompt] @ ENCODE).mean(0) @ CROSS if encoded else 0
    start, tokens = [0] if encoded else list(prompt), list(prefix)
    while len(tokens) < NEW_TOKENS and END not in tokens:
        state = TABLE[start + tokens].sum(0) + context
        position = 0 if encoded else len(start + tokens) - 1
        tokens.append(int((np.tanh(state + TABLE[position] * (not encoded)) @ head).argmax()))
    return tokens


def _steps(tag, keys, logits, extra):
    """From the cache's `keys` to `logits`, for the new tokens."""
    return f"""
        sums{tag} = CumSum({keys}, two)
        all{tag} = Squeeze(sums{tag}, one)
        count{tag} = Shape<start=1>(input_ids)
        from{tag} = Neg(count{tag})
        new{tag} = Slice(all{tag}, from{tag}, far, one)
        state{tag} = Add(new{tag}, {extra})
        bent{tag} = Tanh(state{tag})
        {logits} = MatMul(bent{tag}, head)"""


def _first(logits, own, cross):
    return f"""
        rows = Gather(table, input_ids)
        {own} = Unsqueeze(rows, one)
        crossed = MatMul(encoder_hidden_states, cross)
        {cross} = Unsqueeze(crossed, one)
        context = ReduceMean<axes=[2], keepdims=0>({cross})
        {_steps("", own, logits, "context")}"""


def _cached(logits, own, extra=f"ReduceMean<axes=[2], keepdims=0>({CROSS_KEY})"):
    return f"""
        rows_c = Gather(table, input_ids)
        key_c = Unsqueeze(rows_c, one)
        {own} = Concat<axis=2>({OWN}, key_c)
        context_c = {extra}
        {_steps("_c", own, logits, "context_c")}"""


GRAPHS = {
    "encoder_model": f"""({IDS}, int64[b,s] attention_mask) => (float[b,s,32] last_hidden_state) {{
        rows = Gather(table, input_ids)
        mixed = MatMul(rows, encode)
        last_hidden_state = Tanh(mixed) }}""",
    "decoder_model": f"({IDS}, {HIDDEN}) => ({BOTH}) {{ {_first('logits', NEW_OWN, NEW_CROSS)} }}",
    "decoder_with_past_model": f"({IDS}, {CACHES}) => ({OUTPUTS}) {{{_cached('logits', NEW_OWN)}}}",
    "decoder_model_merged": f"""({IDS}, {HIDDEN}, {CACHES}, bool[1] use_cache_branch) => ({BOTH}) {{
        logits, {NEW_OWN}, {NEW_CROSS} = If<
            else_branch = first () => (float[b,s,64] a, float[b,1,t,32] k, float[b,1,e,32] c)
                {{ {_first("a", "k", "c")} }},
            then_branch = later () => (float[b,s,64] d, float[b,1,t,32] l, float[0,1,1,32] f)
                {{ {_cached("d", "l")} f = Identity(nothing) }}
        >(use_cache_branch) }}""",
    "model": f"""({IDS}, int64[b,t] attention_mask, int64[b,s] position_ids,
        float[b,1,past_length,32] {OWN}) => ({OUTPUTS})
        {{ {_cached("logits", NEW_OWN, "Gather(table, position_ids)")} }}""",
}
LAYOUTS = {
    "merged": ["encoder_model", "decoder_model_merged"],
    "split": ["encoder_model", "decoder_model", "decoder_with_past_model"],
    "cacheless": ["encoder_model", "decoder_model"],
    "alone": ["model"],
}


def export(folder, layout="merged", inner=".", head=HEAD, **settings):
    constants = {"table": TABLE, "encode": ENCODE, "cross": CROSS, "head": head}
    constants |= {"one": [1], "two": 2, "far": [99], "nothing": np.zeros((0, 1, 1, 32), "f")}
    for name in LAYOUTS[layout]:
        text = f'<ir_version: 8, opset_import: ["": 17]> g {GRAPHS[name]}'
        model = onnx.parser.parse_model(text)
        used = (key for key in constants if any(f"{key}{end}" in text for end in ",)"))
        model.graph.initializer.extend(from_array(np.asarray(constants[k]), k) for k in used)
        written(folder / inner / f"{name}.onnx", model.SerializeToString())
    words = {"type": "WordLevel", "unk_token": "w0", "vocab": {f"w{n}": n for n in range(64)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": words}
    written(folder / "tokenizer.json", tokenizer | {"pre_tokenizer": {"type": "Whitespace"}})
    usual = {"decoder_start_token_id": 0, "eos_token_id": END, "max_new_tokens": NEW_TOKENS}
    written(folder / "generation_config.json", usual | settings)
    return folder


def text(tokens):
    return " ".join(f"w{token}" for token in tokens)


def prompts(folder):
    return written(folder / "prompts.txt", "\n".join(map(text, PROMPTS)))
