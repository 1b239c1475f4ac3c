"""A decoder of one block, laid out as onnxruntime-genai's builder writes one."""

import ml_dtypes
import numpy as np

from tests.graphs import build, weight

WIDTH = 32
HEAD_SIZE = 16
WORDS = 48
_DTYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
_LENGTHS = """
    sums = ReduceSum<keepdims=0>(attention_mask, one)
    before = Sub(sums, one)
    last = Cast<to=6>(before)
    shape = Shape(attention_mask)
    length = Gather(shape, second)
    total = Cast<to=6>(length)
"""


def fused_decoder(kind="float", length="past", attention="", embeds=False, pruned=False, **weights):
    """`length` is that of the cache, and `attention` holds further attributes of that node."""
    dtype = _DTYPES[kind]
    cache = f"{kind}[n,1,{length},kv_cache_dim]"
    present = f"{kind}[n,1,all,kv_cache_dim]"
    tokens = f"{kind}[n,t,{WIDTH}] inputs_embeds" if embeds else "int64[n,t] input_ids"
    lookup = "Identity(inputs_embeds)" if embeds else "Gather(table, input_ids)"
    pick = "one_row = Gather<axis=1>(final, back) rows = Unsqueeze(one_row, one)" if pruned else ""
    scored = 1 if pruned else "t"
    text = f"""({tokens}, int64[n,all_tokens] attention_mask,
        {cache} past_key, {cache} past_value)
        => ({kind}[n,{scored},{WORDS}] logits, {present} present_key, {present} present_value) {{
        {_LENGTHS}
        x = {lookup}
        normed = SimplifiedLayerNormalization<axis=-1>(x, gain)
        [qkv] packed = MatMul(normed, w_qkv)
        mixed, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads=2, kv_num_heads=1{attention}>(packed, , , past_key, past_value, last, total)
        [out] update = MatMul(mixed, w_out)
        inner, , , residual = com.microsoft.SkipSimplifiedLayerNormalization(x, update, inner_gain)
        [up] up = MatMul(inner, w_up)
        final = com.microsoft.SkipSimplifiedLayerNormalization(residual, up, gain)
        {pick}
        [head] logits = MatMul({"rows" if pruned else "final"}, w_head)
    }}"""
    table = weight(WORDS, WIDTH) * 6
    floats = {
        "gain": np.ones(WIDTH),
        "inner_gain": np.ones(WIDTH),
        "w_qkv": weight(WIDTH, 4 * HEAD_SIZE),
        "w_out": weight(WIDTH, WIDTH),
        "w_up": weight(WIDTH, WIDTH, seed=1),
        "w_head": weight(WIDTH, WORDS) * 3,
    }
    if not embeds:
        floats["table"] = table
    arrays = {name: array.astype(dtype) for name, array in (floats | weights).items()}
    return build(text, opset=21, one=[1], second=np.int64(1), back=np.int64(-1), **arrays)


def prompts(count=4, dtype=np.float32, tokens=12):
    rng = np.random.default_rng(0)
    empty = np.zeros((1, 1, 0, HEAD_SIZE), dtype)
    return [
        {
            "input_ids": rng.integers(WORDS, size=(1, tokens)),
            "attention_mask": np.ones((1, tokens), np.int64),
            "past_key": empty,
            "past_value": empty,
        }
        for _ in range(count)
    ]
