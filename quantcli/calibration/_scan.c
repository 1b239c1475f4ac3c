/* Calibration's inner loops, in one pass and without the GIL. NumPy stands in if this is not built. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define WIDEST __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST
#endif

enum { LANES = 16, BINS = 1 << 16, KEYS_A_LOAD = 4 };

/* Take each value into a column of its own. Nothing crosses columns, so it vectorizes. */
static inline void take(const float *restrict values, Py_ssize_t count, float *restrict low,
                        float *restrict high, float *restrict total, float *restrict squares) {
    for (Py_ssize_t i = 0; i < count; i++) {
        float x = values[i];
        low[i] = low[i] < x ? low[i] : x;
        high[i] = high[i] > x ? high[i] : x;
        total[i] += x;
        squares[i] += x * x;
    }
}

static inline void clear(float *table, Py_ssize_t width) {
    for (Py_ssize_t i = 0; i < width; i++) {
        table[i] = INFINITY;
        table[width + i] = -INFINITY;
        table[2 * width + i] = table[3 * width + i] = 0;
    }
}

/* Join the upper `half` of the lanes with the lower. */
static inline void fold(float *lanes, int half) {
    float *low = lanes, *high = low + LANES, *total = high + LANES, *squares = total + LANES;
    for (int i = 0; i < half; i++) {
        low[i] = low[i] < low[half + i] ? low[i] : low[half + i];
        high[i] = high[i] > high[half + i] ? high[i] : high[half + i];
        total[i] += total[half + i];
        squares[i] += squares[half + i];
    }
}

/* values: [before, width, after]. table: [4, width] of low, high, total and squares. */
WIDEST static void scan_cube(const float *values, Py_ssize_t before, Py_ssize_t width,
                             Py_ssize_t after, float *table) {
    float *low = table, *high = low + width, *total = high + width, *squares = total + width;
    clear(table, width);
    for (Py_ssize_t row = 0; after == 1 && row < before; row++)
        take(values + row * width, width, low, high, total, squares);
    for (Py_ssize_t channel = 0; after > 1 && channel < width; channel++) {
        float lanes[4 * LANES];
        clear(lanes, LANES);
        for (Py_ssize_t row = 0; row < before; row++) {
            const float *run = values + (row * width + channel) * after;
            Py_ssize_t i = 0;
            for (; i + LANES <= after; i += LANES)
                take(run + i, LANES, lanes, lanes + LANES, lanes + 2 * LANES, lanes + 3 * LANES);
            take(run + i, after - i, lanes, lanes + LANES, lanes + 2 * LANES, lanes + 3 * LANES);
        }
        fold(lanes, 8), fold(lanes, 4), fold(lanes, 2), fold(lanes, 1);
        for (int i = 0; i < 4; i++)
            table[i * width + channel] = lanes[i * LANES];
    }
}

static PyObject *scan(PyObject *self, PyObject *arguments) {
    Py_buffer values, table, keys;
    Py_ssize_t after, stride;
    if (!PyArg_ParseTuple(arguments, "y*nw*nw*", &values, &after, &table, &stride, &keys))
        return NULL;
    Py_ssize_t size = values.len / 4, width = table.len / 16, count = keys.len / 2;
    int fits = after > 0 && width > 0 && size % after == 0 && size / after % width == 0 &&
               stride > 0 && count == (size - stride / 2 + stride - 1) / stride;
    int finite = 1;
    float low = INFINITY, high = -INFINITY, *columns = table.buf;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        scan_cube(values.buf, size / after / width, width, after, columns);
        for (Py_ssize_t i = 0; i < count; i++)
            ((uint16_t *)keys.buf)[i] = ((const uint32_t *)values.buf)[stride / 2 + i * stride] >> 16;
        for (Py_ssize_t i = 0; i < width; i++) {
            low = low < columns[i] ? low : columns[i];
            high = high > columns[width + i] ? high : columns[width + i];
            finite &= isfinite(columns[3 * width + i]) != 0;
        }
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&values), PyBuffer_Release(&table), PyBuffer_Release(&keys);
    if (!fits)
        return PyErr_Format(PyExc_ValueError, "the buffers' sizes do not fit together");
    return finite ? Py_BuildValue("ff", low, high) : Py_NewRef(Py_None);
}

static PyObject *count(PyObject *self, PyObject *arguments) {
    Py_buffer bins, keys;
    long long weight;
    if (!PyArg_ParseTuple(arguments, "w*y*L", &bins, &keys, &weight))
        return NULL;
    int fits = bins.len == BINS * 8;
    int64_t *counts = bins.buf;
    const uint16_t *key = keys.buf, *end = key + keys.len / 2;
    Py_BEGIN_ALLOW_THREADS
    /* Keys are read ahead, or each read would wait to learn where the last count went. */
    for (; fits && end - key >= 2 * KEYS_A_LOAD; key += 2 * KEYS_A_LOAD) {
        uint64_t loads[2];
        memcpy(loads, key, sizeof loads);
        for (int i = 0; i < 2 * KEYS_A_LOAD; i++)
            counts[(uint16_t)(loads[i % 2] >> 16 * (i / 2))] += weight;
    }
    for (; fits && key < end; key++)
        counts[*key] += weight;
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&bins), PyBuffer_Release(&keys);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "wrong number of bins");
}

static PyObject *merge(PyObject *self, PyObject *arguments) {
    Py_buffer running, table;
    if (!PyArg_ParseTuple(arguments, "w*y*", &running, &table))
        return NULL;
    int fits = running.len == 2 * table.len;
    Py_ssize_t width = fits ? table.len / 16 : 0;
    double *restrict into = running.buf;
    const float *restrict from = table.buf;
    for (Py_ssize_t i = 0; i < width; i++)
        into[i] = into[i] < from[i] ? into[i] : from[i];
    for (Py_ssize_t i = width; i < 2 * width; i++)
        into[i] = into[i] > from[i] ? into[i] : from[i];
    for (Py_ssize_t i = 2 * width; i < 4 * width; i++)
        into[i] += from[i];
    PyBuffer_Release(&running), PyBuffer_Release(&table);
    if (!fits)
        return PyErr_Format(PyExc_ValueError, "the buffers' sizes do not fit together");
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"scan", scan, METH_VARARGS, NULL},
    {"count", count, METH_VARARGS, NULL},
    {"merge", merge, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_scan", NULL, 0, methods};

PyMODINIT_FUNC PyInit__scan(void) { return PyModule_Create(&module); }
