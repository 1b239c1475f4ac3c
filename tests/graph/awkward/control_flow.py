"""Layers inside If, Loop and Scan, and sequence values."""

import numpy as np

from tests.graph.awkward.case import Case

CASES = {
    "if with outer values and weights": Case(
        4,
        """(float[6,16] x, bool flag) => (float[6,8] y) {
            g = Gemm(x, w, b)
            h = Relu(g)
            z = If(flag) <
                then_branch = yes () => (float[6,16] t) { t = MatMul(h, u) },
                else_branch = no () => (float[6,16] e) { e = MatMul(h, v) }>
            y = Gemm(z, head)
        }""",
        w=(16, 16), b=(16,), u=(16, 16), v=(16, 16), head=(16, 8),
    ),
    "nested ifs that reuse names": Case(
        3,
        """(float[n,16] x, bool flag) => (float[n,16] y) {
            y = If(flag) <
                then_branch = yes () => (float[n,16] r) {
                    first = Gather(x, zero)
                    total = ReduceSum <keepdims = 0> (first)
                    bright = Greater(total, nought)
                    r = If(bright) <
                        then_branch = a () => (float[n,16] s) { h = Relu(x) s = MatMul(h, u) },
                        else_branch = b () => (float[n,16] s) { h = Mul(x, nine) s = MatMul(h, v) }>
                },
                else_branch = no () => (float[n,16] r) { h = Tanh(x) r = MatMul(h, w) }>
        }""",
        u=(16, 16), v=(16, 16), w=(16, 16), zero=0, nought=0.0, nine=9.0,
    ),
    "a weight shared by branches and the main graph": Case(
        3,
        """(float[n,16] x, bool flag) => (float[n,16] y) {
            h = Gemm(x, w, b)
            y = If(flag) <
                then_branch = yes () => (float[n,16] t) { p = MatMul(h, w) t = Add(p, b) },
                else_branch = no () => (float[n,16] e) { e = Gemm <transB = 1> (x, w, b) }>
        }""",
        w=(16, 16), b=(16,),
    ),
    "convolutions in and around branches": Case(
        4,
        """(float[n,4,6,6] x, bool flag) => (float[n,4,6,6] y) {
            c = Conv(x, w)
            h = Relu(c)
            z = If(flag) <
                then_branch = yes () => (float[n,4,6,6] t) { p = Conv(h, u, b) t = Relu(p) },
                else_branch = no () => (float[n,4,6,6] e) { p = Conv(h, u) e = Add(p, h) }>
            y = Conv(z, w)
        }""",
        w=(4, 4, 1, 1), u=(4, 4, 1, 1), b=(4,),
    ),
    "a branch that passes an outer value on": Case(
        2,
        """(float[n,4,6,6] x, bool flag) => (float[n,4,6,6] y) {
            h = Conv(x, w)
            y = If(flag) <
                then_branch = yes () => (float[n,4,6,6] t) { t = Identity(h) },
                else_branch = no () => (float[n,4,6,6] e) { e = Conv(h, u) }>
        }""",
        w=(4, 4, 1, 1), u=(4, 4, 1, 1),
    ),
    "a branch that never runs": Case(
        1,
        """(float[n,16] x, bool flag) => (float[n,16] y) {
            y = If(flag) <
                then_branch = yes () => (float[n,16] t) { h = Relu(x) [taken] t = MatMul(h, u) },
                else_branch = no () => (float[n,16] e) { h = Tanh(x) [idle] e = MatMul(h, v) }>
        }""",
        lambda x, flag: {"flag": np.array(True)},
        u=(16, 16), v=(16, 16),
    ),
    "loop": Case(
        2,
        """(float[n,16] x) => (float[n,16] y, float[3,n,8] all) {
            y, all = Loop(three, , x) <body = step (int64 i, bool go, float[n,16] h) =>
                (bool again, float[n,16] next, float[n,8] out) {
                    again = Identity(go)
                    p = MatMul(h, w)
                    q = Add(p, b)
                    next = Tanh(q)
                    out = Gemm(next, u)
                }>
        }""",
        three=3, w=(16, 16), b=(16,), u=(16, 8),
    ),
    "scan": Case(
        2,
        """(float[n,16] h0, float[5,n,8] x) => (float[n,16] y, float[5,n,16] all) {
            y, all = Scan(h0, x) <num_scan_inputs = 1, body = step (float[n,16] h, float[n,8] t) =>
                (float[n,16] next, float[n,16] out) {
                    p = MatMul(h, w)
                    q = MatMul(t, u)
                    s = Add(p, q)
                    next = Tanh(s)
                    out = Identity(next)
                }>
        }""",
        w=(16, 16), u=(8, 16),
    ),
    "sequence values": Case(
        2,
        """(float[4,16] x) => (float[4,8] y, seq(float[1,16]) rows) {
            h = MatMul(x, w)
            rows = SplitToSequence(h)
            joined = ConcatFromSequence <axis = 0> (rows)
            y = MatMul(joined, u)
        }""",
        w=(16, 16), u=(16, 8),
    ),
    "a sequence map": Case(
        1,
        """(float[4,16] x) => (float[4,8] y) {
            rows = SplitToSequence(x)
            mapped = SequenceMap(rows) <body = each (float[1,16] row) => (float[1,16] out) {
                out = MatMul(row, w)
            }>
            joined = ConcatFromSequence <axis = 0> (mapped)
            y = MatMul(joined, u)
        }""",
        w=(16, 16), u=(16, 8),
    ),
}  # fmt: skip
