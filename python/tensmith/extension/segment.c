/* _core.Segment, which finds the variant for its inputs. Variants are kept in a dict, under a key
 * that holds all that Python looked at to make them, other than the values of numbers. */
#include "segment.h"

#include "tensor.h"

typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    Py_ssize_t input_count, used_count;
    Py_ssize_t *used;      /* The positions of the inputs that are looked at. */
    PyObject *variants;    /* Each key's tuple of them. */
    PyObject *error_state; /* The context variable behind np.errstate, or None. */
    PyObject *tolerates;   /* Says whether np.errstate asks for no more than warnings; or None. */
    PyObject *tolerated;   /* The last value of `error_state` for which it said so. */
} segment;

/* ---- Keys ----------------------------------------------------------------------------------- */

enum { HEAD_WORDS = 3 };

/* A borrowed reference to the elements of an ndarray or a Tensor; otherwise NULL. */
static PyArrayObject *elements_of(PyObject *value) {
    if (PyArray_CheckExact(value)) return (PyArrayObject *)value;
    if (!PyObject_TypeCheck(value, &tsm_py_tensor_type)) return NULL;
    PyObject *array = ((tsm_py_tensor *)value)->value;
    return array && PyArray_CheckExact(array) ? (PyArrayObject *)array : NULL;
}

static int64_t describe_elements(PyObject *value, PyArrayObject *array) {
    PyArray_Descr *dtype = PyArray_DESCR(array);
    bool wants_gradient = value != (PyObject *)array && ((tsm_py_tensor *)value)->requires_grad;
    bool is_plain = PyArray_ISNOTSWAPPED(array) && !PyDataType_METADATA(dtype);
    return (int64_t)dtype->type_num << 16 | PyArray_NDIM(array) << 8 | wants_gradient << 3 |
           is_plain << 2 | PyArray_ISALIGNED(array) << 1 | PyArray_ISWRITEABLE(array);
}

static PyObject *make_key(const segment *self, PyObject *const *inputs) {
    Py_ssize_t words = 0;
    for (Py_ssize_t i = 0; i < self->used_count; i++) {
        PyArrayObject *array = elements_of(inputs[self->used[i]]);
        words += array ? HEAD_WORDS + 2 * PyArray_NDIM(array) : 1;
    }
    PyObject *key = PyBytes_FromStringAndSize(NULL, words * (Py_ssize_t)sizeof(int64_t));
    if (!key) return NULL;
    int64_t *next = (void *)PyBytes_AS_STRING(key);
    for (Py_ssize_t i = 0; i < self->used_count; i++) {
        PyObject *value = inputs[self->used[i]];
        PyArrayObject *array = elements_of(value);
        *next++ = (int64_t)(intptr_t)Py_TYPE(value);
        if (!array) continue;
        Py_ssize_t first = 0;
        while (inputs[self->used[first]] != value) first++;
        *next++ = first;
        *next++ = describe_elements(value, array);
        for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
            *next++ = PyArray_DIM(array, axis);
            *next++ = PyArray_STRIDE(array, axis);
        }
    }
    return key;
}

/* ---- Calls ---------------------------------------------------------------------------------- */

/* -1 after an exception. */
static int tolerates_errors(segment *self) {
    if (self->tolerates == Py_None) return 1;
    PyObject *state = NULL;
    if (self->error_state != Py_None && PyContextVar_Get(self->error_state, NULL, &state) < 0) {
        return -1;
    }
    int answer = state && state == self->tolerated;
    if (!answer) {
        PyObject *said = PyObject_CallNoArgs(self->tolerates);
        answer = said ? said == Py_True : -1;
        Py_XDECREF(said);
        if (answer == 1) Py_XSETREF(self->tolerated, Py_XNewRef(state));
    }
    Py_XDECREF(state);
    return answer;
}

/* The outcome of the newest variant whose conditions hold, or else False. */
static PyObject *try_variants(const segment *self, PyObject *key, PyObject *const *inputs,
                              bool runs) {
    PyObject *variants = Py_XNewRef(PyDict_GetItemWithError(self->variants, key));
    if (!variants) return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
    PyObject *outcome = Py_NewRef(Py_False);
    Py_ssize_t i = PyTuple_Check(variants) ? PyTuple_GET_SIZE(variants) : 0;
    while (i-- > 0 && outcome == Py_False) {
        PyObject *variant = PyTuple_GET_ITEM(variants, i);
        Py_SETREF(outcome, tsm_py_run_variant(variant, inputs, self->input_count, runs));
    }
    Py_DECREF(variants);
    return outcome;
}

static PyObject *specialize(segment *self, PyObject *key, PyObject *const *inputs, bool runs) {
    PyObject *values = tsm_py_tuple_of(inputs, self->input_count);
    if (!values) return NULL;
    PyObject *made = PyObject_CallMethod((PyObject *)self, "_specialize", "ON", key, values);
    if (!made || !Py_IS_TYPE(made, &tsm_py_variant_type)) return made;
    Py_SETREF(made, tsm_py_run_variant(made, inputs, self->input_count, runs));
    if (made == Py_False) Py_SETREF(made, Py_NewRef(Py_NotImplemented));
    return made;
}

static bool check_count(const segment *self, Py_ssize_t count) {
    if (self->variants && count == self->input_count) return true;
    PyErr_Format(PyExc_TypeError, "the segment takes %zd inputs, not %zd", self->input_count,
                 count);
    return false;
}

static PyObject *find_outcome(segment *self, PyObject *const *inputs, Py_ssize_t count, bool runs) {
    PyObject *key = check_count(self, count) ? make_key(self, inputs) : NULL;
    if (!key) return NULL;
    PyObject *outcome = try_variants(self, key, inputs, runs);
    if (outcome == Py_False) Py_SETREF(outcome, specialize(self, key, inputs, runs));
    Py_DECREF(key);
    return outcome;
}

static PyObject *call(PyObject *object, PyObject *const *inputs, size_t flags, PyObject *keywords) {
    segment *self = (segment *)object;
    if (keywords) return PyErr_Format(PyExc_TypeError, "a segment takes no keywords");
    int runs = self->variants ? tolerates_errors(self) : 0;
    if (runs < 0) return NULL;
    PyObject *outcome = find_outcome(self, inputs, PyVectorcall_NARGS(flags), runs);
    if (outcome == Py_True) Py_SETREF(outcome, Py_NewRef(Py_NotImplemented));
    return outcome;
}

static PyObject *matches(segment *self, PyObject *const *inputs, Py_ssize_t count) {
    PyObject *outcome = find_outcome(self, inputs, count, false);
    if (outcome) Py_SETREF(outcome, PyBool_FromLong(outcome != Py_None));
    return outcome;
}

static PyObject *key_of(segment *self, PyObject *const *inputs, Py_ssize_t count) {
    return check_count(self, count) ? make_key(self, inputs) : NULL;
}

/* ---- The type ------------------------------------------------------------------------------- */

static PyObject *create(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                        PyObject *Py_UNUSED(keywords)) {
    segment *self = (segment *)type->tp_alloc(type, 0);
    if (self) self->call = call;
    return (PyObject *)self;
}

static int initialize(PyObject *object, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    segment *self = (segment *)object;
    PyObject *used, *variants, *error_state, *tolerates;
    if (self->used) {
        PyErr_SetString(PyExc_TypeError, "a segment is initialised only once");
        return -1;
    }
    if (!PyArg_ParseTuple(arguments, "nO!O!OO", &self->input_count, &PyTuple_Type, &used,
                          &PyDict_Type, &variants, &error_state, &tolerates)) {
        return -1;
    }
    self->used = PyMem_Calloc((size_t)PyTuple_GET_SIZE(used), sizeof *self->used);
    if (!self->used) {
        PyErr_NoMemory();
        return -1;
    }
    for (; self->used_count < PyTuple_GET_SIZE(used); self->used_count++) {
        Py_ssize_t position = PyLong_AsSsize_t(PyTuple_GET_ITEM(used, self->used_count));
        if (position < 0 || position >= self->input_count) {
            PyErr_SetString(PyExc_ValueError, "a position is not that of an input");
            return -1;
        }
        self->used[self->used_count] = position;
    }
    self->error_state = Py_NewRef(error_state);
    self->tolerates = Py_NewRef(tolerates);
    self->variants = Py_NewRef(variants);
    return 0;
}

/* No variant refers to its segment, so there are no cycles to collect. */
static void destroy(PyObject *object) {
    segment *self = (segment *)object;
    PyMem_Free(self->used);
    Py_XDECREF(self->variants);
    Py_XDECREF(self->error_state);
    Py_XDECREF(self->tolerates);
    Py_XDECREF(self->tolerated);
    Py_TYPE(object)->tp_free(object);
}

static PyMethodDef methods[] = {
    {"key", TSM_PY_METHOD(key_of), METH_FASTCALL, NULL},
    {"matches", TSM_PY_METHOD(matches), METH_FASTCALL, NULL},
    {0},
};

PyTypeObject tsm_py_segment_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Segment",
    .tp_basicsize = sizeof(segment),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(segment, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = create,
    .tp_init = initialize,
    .tp_dealloc = destroy,
    .tp_methods = methods,
};
