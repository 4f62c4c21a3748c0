/* Runs the JIT's translations. Each is a flat list of records, and each record fills the register
 * of its own index from earlier ones.
 *
 * The records before `commit` read, check and run the segment. They change nothing unless all of
 * them pass, so any failure among them is a miss. The rest replay side effects and build the
 * result. A translation is immutable, so several threads may run it at once. */
#include "translation.h"

#include <structmember.h>

/* The numbers are those of records.Kind. */
typedef enum {
    FUNCTION,
    ARGUMENT,
    CONSTANT,
    REFERENT,
    ATTRIBUTE,
    CLASS_ATTRIBUTE,
    NAMESPACE,
    LOOKUP,
    CONTENTS,
    ITEM,
    TUPLE,
    CALL,
    RUN,
    IS,
    IS_NOT,
    HAS_TYPE,
    EQUALS,
    AT_MOST,
} record_kind;

typedef struct {
    record_kind kind;
    Py_ssize_t operand_count;
    const Py_ssize_t *operands;
    PyObject *constant; /* Borrowed from `rows`. */
    Py_ssize_t number;  /* The constant of ARGUMENT and AT_MOST. */
} record;

typedef struct {
    PyObject ob_base;
    PyObject *rows;
    PyObject *missing; /* Stands for an absent key, attribute or cell value. */
    PyObject *exit;    /* The driver's own. */
    tsm_py_ending ending;
    Py_ssize_t count;
    Py_ssize_t commit;
    Py_ssize_t widest; /* The most operands that a record has. */
    record *records;
    Py_ssize_t *operands;
} translation;

enum { REGISTERS_ON_STACK = 128 };

/* ---- One record ----------------------------------------------------------------------------- */

static PyObject *referent(PyObject *reference) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *object = NULL;
    return PyWeakref_GetRef(reference, &object) > 0 ? object : NULL;
#else
    PyObject *object = PyWeakref_GetObject(reference);
    return object == Py_None ? NULL : Py_XNewRef(object);
#endif
}

static PyObject *lookup(PyObject *dictionary, PyObject *key, PyObject *missing) {
    if (!PyDict_Check(dictionary)) return NULL;
    PyObject *value = PyDict_GetItemWithError(dictionary, key);
    if (value) return Py_NewRef(value);
    return PyErr_Occurred() ? NULL : Py_NewRef(missing);
}

/* What the first class in `order` that defines `name` has for it. No descriptor is called. */
static PyObject *class_attribute(PyObject *order, PyObject *name, PyObject *missing) {
    if (PyType_Check(order)) order = ((PyTypeObject *)order)->tp_mro;
    if (!order || !PyTuple_Check(order)) return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(order); i++) {
        PyObject *base = PyTuple_GET_ITEM(order, i);
        if (!PyType_Check(base)) return NULL;
#if PY_VERSION_HEX >= 0x030C0000
        PyObject *members = PyType_GetDict((PyTypeObject *)base);
#else
        PyObject *members = Py_NewRef(((PyTypeObject *)base)->tp_dict);
#endif
        PyObject *value = lookup(members, name, missing);
        Py_DECREF(members);
        if (value != missing) return value;
        Py_DECREF(value);
    }
    return Py_NewRef(missing);
}

static PyObject *contents(PyObject *cell, PyObject *missing) {
    if (!PyCell_Check(cell)) return NULL;
    PyObject *value = PyCell_Get(cell);
    return value ? value : Py_NewRef(missing);
}

static uint64_t bits_of(PyObject *number) {
    double value = PyFloat_AS_DOUBLE(number);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Equal and of the same types throughout. A NaN equals itself, and 0.0 is not -0.0. */
static bool equals(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (!Py_IS_TYPE(a, Py_TYPE(b))) return false;
    if (PyFloat_Check(a)) return bits_of(a) == bits_of(b);
    if (!PyTuple_Check(a)) return PyObject_RichCompareBool(a, b, Py_EQ) > 0;
    if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); i++) {
        if (!equals(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
    }
    return true;
}

static bool at_most(PyObject *value, Py_ssize_t bound) {
    if (PyArray_Check(value)) return PyArray_SIZE((PyArrayObject *)value) <= bound;
    return PyLong_Check(value) && PyNumber_AsSsize_t(value, NULL) <= bound;
}

static PyObject *run_segment(PyObject *segment, PyObject *const *inputs, Py_ssize_t count) {
    PyObject *outputs = PyObject_Vectorcall(segment, inputs, (size_t)count, NULL);
    if (!outputs || PyTuple_Check(outputs)) return outputs;
    /* None says that one of its own guards failed, and NotImplemented that it cannot run now. */
    if (outputs != Py_None) PyErr_SetNone(PyExc_NotImplementedError);
    Py_DECREF(outputs);
    return NULL;
}

static PyObject *verdict(bool holds) { return holds ? Py_NewRef(Py_None) : NULL; }

/* NULL if the record fails, with or without an exception. `x` holds its operands. */
static PyObject *evaluate(const record *r, PyObject *const *x, const tsm_py_frame *frame,
                          PyObject *missing) {
    switch (r->kind) {
    case FUNCTION: return Py_NewRef(frame->function);
    case ARGUMENT: return Py_NewRef(r->number < frame->count ? frame->values[r->number] : missing);
    case CONSTANT: return Py_NewRef(r->constant);
    case REFERENT: return referent(r->constant);
    case ATTRIBUTE: return PyObject_GetAttr(x[0], r->constant);
    case CLASS_ATTRIBUTE: return class_attribute(x[0], r->constant, missing);
    case NAMESPACE: return PyObject_GenericGetDict(x[0], NULL);
    case LOOKUP: return lookup(x[0], x[1], missing);
    case CONTENTS: return contents(x[0], missing);
    case ITEM: return PyObject_GetItem(x[0], r->constant);
    case TUPLE: return tsm_py_tuple_of(x, r->operand_count);
    case CALL: return PyObject_Vectorcall(r->constant, x, (size_t)r->operand_count, NULL);
    case RUN: return run_segment(r->constant, x, r->operand_count);
    case IS: return verdict(x[0] == x[1]);
    case IS_NOT: return verdict(x[0] != x[1]);
    case HAS_TYPE: return verdict((PyObject *)Py_TYPE(x[0]) == x[1]);
    case EQUALS: return verdict(equals(x[0], r->constant));
    case AT_MOST: return verdict(at_most(x[0], r->number));
    }
    return NULL;
}

/* ---- A translation -------------------------------------------------------------------------- */

/* Evaluates the first `count` records, and gives the last one's value. If one fails, gives NULL and
 * its index in `*failed`. */
static PyObject *evaluate_all(const translation *self, Py_ssize_t count, const tsm_py_frame *frame,
                              Py_ssize_t *failed) {
    PyObject *on_stack[REGISTERS_ON_STACK];
    Py_ssize_t needed = count + self->widest;
    PyObject **registers =
        needed <= REGISTERS_ON_STACK ? on_stack : PyMem_New(PyObject *, (size_t)needed);
    *failed = 0;
    if (!registers) return PyErr_NoMemory();
    PyObject **operands = registers + count;
    PyObject *last = Py_None;
    Py_ssize_t done = 0;
    for (; done < count; done++) {
        const record *r = &self->records[done];
        for (Py_ssize_t i = 0; i < r->operand_count; i++) operands[i] = registers[r->operands[i]];
        last = registers[done] = evaluate(r, operands, frame, self->missing);
        if (!last) break;
    }
    *failed = done;
    Py_XINCREF(last);
    while (done > 0) Py_DECREF(registers[--done]);
    if (registers != on_stack) PyMem_Free((void *)registers);
    return last;
}

static PyObject *take_exception(void) {
#if PY_VERSION_HEX >= 0x030C0000
    return PyErr_GetRaisedException();
#else
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
#endif
}

/* Leaves `outcome` empty on a miss. */
static bool try_translation(translation *self, const tsm_py_frame *frame, tsm_py_outcome *outcome) {
    Py_ssize_t failed;
    outcome->value = evaluate_all(self, self->count, frame, &failed);
    if (outcome->value) {
        outcome->translation = Py_NewRef(self);
        outcome->ending = self->ending;
        return true;
    }
    if (!PyErr_Occurred()) {
        if (failed >= self->commit)
            PyErr_SetString(PyExc_SystemError, "a guard follows the commit");
        return failed < self->commit;
    }
    /* An interrupt is the user's, as is whatever happens once the side effects have begun. */
    if (failed >= self->commit || !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    if (self->records[failed].kind == RUN) outcome->value = take_exception();
    PyErr_Clear();
    return true;
}

bool tsm_py_run_first(PyObject *translations, const tsm_py_frame *frame, tsm_py_outcome *outcome) {
    *outcome = (tsm_py_outcome){0};
    /* Another thread may change the list whenever a record runs Python or a segment. */
    for (Py_ssize_t i = 0; !outcome->value && i < PyList_GET_SIZE(translations); i++) {
        PyObject *candidate = PyList_GET_ITEM(translations, i);
        if (!Py_IS_TYPE(candidate, &tsm_py_translation_type)) return PyErr_BadArgument();
        Py_INCREF(candidate);
        bool ok = try_translation((translation *)candidate, frame, outcome);
        Py_DECREF(candidate);
        if (!ok) return false;
    }
    return true;
}

PyObject *tsm_py_take_outcome(tsm_py_outcome *outcome) {
    PyObject *pair = PyTuple_Pack(2, outcome->translation ? outcome->translation : Py_None,
                                  outcome->value ? outcome->value : Py_None);
    Py_CLEAR(outcome->translation);
    Py_CLEAR(outcome->value);
    return pair;
}

/* ---- The type ------------------------------------------------------------------------------- */

static bool read_frame(PyObject *function, PyObject *state, tsm_py_frame *frame) {
    if (!PyTuple_Check(state)) {
        PyErr_BadArgument();
        return false;
    }
    *frame = (tsm_py_frame){function, PySequence_Fast_ITEMS(state), PyTuple_GET_SIZE(state)};
    return true;
}

static PyObject *run_first(PyObject *Py_UNUSED(type), PyObject *const *arguments,
                           Py_ssize_t count) {
    if (count != 3 || !PyList_Check(arguments[0])) {
        PyErr_BadArgument();
        return NULL;
    }
    tsm_py_frame frame;
    tsm_py_outcome outcome;
    if (!read_frame(arguments[1], arguments[2], &frame)) return NULL;
    return tsm_py_run_first(arguments[0], &frame, &outcome) ? tsm_py_take_outcome(&outcome) : NULL;
}

static PyObject *first_failure(translation *self, PyObject *arguments) {
    PyObject *function, *state;
    tsm_py_frame frame;
    if (!PyArg_ParseTuple(arguments, "OO", &function, &state)) return NULL;
    if (!read_frame(function, state, &frame)) return NULL;
    Py_ssize_t guards = self->commit, failed;
    if (guards > 0 && self->records[guards - 1].kind == RUN) guards--;
    Py_XDECREF(evaluate_all(self, guards, &frame, &failed));
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    return PyLong_FromSsize_t(failed);
}

static Py_ssize_t fewest_operands(record_kind kind) {
    if (kind <= REFERENT || kind == TUPLE || kind == CALL || kind == RUN) return 0;
    return kind == LOOKUP || kind == IS || kind == IS_NOT || kind == HAS_TYPE ? 2 : 1;
}

/* Checks a row well enough that running it cannot read outside the registers. */
static bool read_row(translation *self, Py_ssize_t index, Py_ssize_t *operands) {
    PyObject *row = PyTuple_GET_ITEM(self->rows, index);
    PyObject *slots = PyTuple_GET_ITEM(row, 1);
    long kind = PyLong_AsLong(PyTuple_GET_ITEM(row, 0));
    if (kind < FUNCTION || kind > AT_MOST) return false;
    record *r = &self->records[index];
    *r =
        (record){(record_kind)kind, PyTuple_GET_SIZE(slots), operands, PyTuple_GET_ITEM(row, 2), 0};
    if (kind == ARGUMENT || kind == AT_MOST) r->number = PyLong_AsSsize_t(r->constant);
    for (Py_ssize_t i = 0; i < r->operand_count; i++) {
        operands[i] = PyLong_AsSsize_t(PyTuple_GET_ITEM(slots, i));
        if (operands[i] < 0 || operands[i] >= index) return false;
    }
    self->widest = Py_MAX(self->widest, r->operand_count);
    return r->number >= 0 && r->operand_count >= fewest_operands(r->kind);
}

static bool read_rows(translation *self) {
    size_t total = 0;
    for (Py_ssize_t i = 0; i < self->count; i++) {
        PyObject *row = PyTuple_GET_ITEM(self->rows, i);
        if (!PyTuple_Check(row) || PyTuple_GET_SIZE(row) != 3 ||
            !PyTuple_Check(PyTuple_GET_ITEM(row, 1))) {
            return PyErr_BadArgument();
        }
        total += (size_t)PyTuple_GET_SIZE(PyTuple_GET_ITEM(row, 1));
    }
    self->records = PyMem_New(record, (size_t)self->count);
    self->operands = PyMem_New(Py_ssize_t, total);
    if (!self->records || !self->operands) return PyErr_NoMemory();
    Py_ssize_t *next = self->operands;
    for (Py_ssize_t i = 0; i < self->count; i++) {
        if (!read_row(self, i, next)) return PyErr_BadArgument();
        next += self->records[i].operand_count;
    }
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *rows, *exit, *missing;
    Py_ssize_t commit;
    int ending;
    if (!PyArg_ParseTuple(arguments, "O!niOO", &PyTuple_Type, &rows, &commit, &ending, &exit,
                          &missing)) {
        return NULL;
    }
    translation *self = (translation *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->rows = Py_NewRef(rows);
    self->exit = Py_NewRef(exit);
    self->missing = Py_NewRef(missing);
    self->ending = (tsm_py_ending)ending;
    self->count = PyTuple_GET_SIZE(rows);
    self->commit = Py_MAX(0, Py_MIN(commit, self->count));
    if (!read_rows(self)) Py_CLEAR(self);
    return (PyObject *)self;
}

/* There is no tp_clear: as with a tuple, any cycle also passes through something mutable. */
static int traverse(translation *self, visitproc visit, void *arg) {
    Py_VISIT(self->rows);
    Py_VISIT(self->exit);
    Py_VISIT(self->missing);
    return 0;
}

static void destroy(translation *self) {
    PyObject_GC_UnTrack(self);
    PyMem_Free(self->records);
    PyMem_Free(self->operands);
    Py_XDECREF(self->rows);
    Py_XDECREF(self->exit);
    Py_XDECREF(self->missing);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"run_first", TSM_PY_METHOD(run_first), METH_FASTCALL | METH_STATIC, NULL},
    {"first_failure", TSM_PY_METHOD(first_failure), METH_VARARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"exit", T_OBJECT_EX, offsetof(translation, exit), READONLY, NULL},
    {0},
};

PyTypeObject tsm_py_translation_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Translation",
    .tp_basicsize = sizeof(translation),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = create,
    .tp_traverse = (traverseproc)traverse,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
    .tp_members = members,
};
