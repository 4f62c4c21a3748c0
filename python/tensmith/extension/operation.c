/* _core.Operation: a function of Tensors that runs no Python once it has seen its arguments' kind.
 *
 * A call's arguments are spelt out as a key: the types and shapes of tensors, and the values of all
 * else. The key finds a program, and the tensors are its inputs. Whatever is rarer goes to the
 * operation's Definition (tensor/operation.py), which must meet the tensors in the same order. */
#include "tensor.h"

enum { INLINE_KEY_BYTES = 512, DEEPEST_NESTING = 32, LAST_POSITION = 63 };

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *attributes, *weak_references;
    PyObject *definition;
    PyObject *operand_names;              /* The parameters for which a number is an input. */
    unsigned long long operand_positions; /* Likewise, as bits. The last stands for the rest. */
    int is_operator;                      /* An operand of a foreign type gives NotImplemented. */
    int overwrites;                       /* As tsm_py_run_program()'s `may_overwrite`. */
    uint64_t serial;
} operation;

static PyObject *programs;         /* Each key to its Program. Definition.compile() bounds it. */
static PyObject *active_recording; /* A ContextVar. */

/* ---- Reading the arguments ------------------------------------------------------------------ */

typedef struct {
    const operation *operation;
    tsm_py_operands operands;
    char *key;
    size_t length, capacity;
    char inline_key[INLINE_KEY_BYTES];
} reader;

static tsm_py_reading write_part(reader *self, char tag, const void *part, size_t bytes) {
    if (self->capacity - self->length <= bytes) {
        size_t capacity = 2 * (self->capacity + bytes);
        char *key = PyMem_Malloc(capacity);
        if (!key) {
            PyErr_NoMemory();
            return TSM_PY_FAILED;
        }
        memcpy(key, self->key, self->length);
        if (self->key != self->inline_key) PyMem_Free(self->key);
        self->key = key;
        self->capacity = capacity;
    }
    self->key[self->length++] = tag;
    if (bytes) memcpy(self->key + self->length, part, bytes);
    self->length += bytes;
    return TSM_PY_ADDED;
}

static tsm_py_reading write_text(reader *self, char tag, PyObject *string) {
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &size);
    if (!text || !write_part(self, tag, &size, sizeof size)) return TSM_PY_FAILED;
    return write_part(self, tag, text, (size_t)size);
}

/* Describes the operand that was just added. A number that is not to be an input leaves again. */
static tsm_py_reading write_operand(reader *self, bool is_operand) {
    const tsm_py_operand *last = &self->operands.items[self->operands.count - 1];
    PyArrayObject *array = (PyArrayObject *)last->array;
    char head[] = {(char)last->dtype, (char)(array ? PyArray_NDIM(array) : is_operand ? -1 : -2)};
    if (!write_part(self, 'T', head, sizeof head)) return TSM_PY_FAILED;
    if (array) {
        size_t bytes = (size_t)PyArray_NDIM(array) * sizeof(npy_intp);
        return write_part(self, '[', PyArray_DIMS(array), bytes);
    }
    if (is_operand) return TSM_PY_ADDED;
    self->operands.count--;
    Py_DECREF(last->source);
    size_t bytes = last->dtype == TSM_BOOL ? sizeof last->truth : sizeof last->integer;
    return write_part(self, '=', &last->integer, bytes);
}

static tsm_py_reading read_value(reader *self, PyObject *value, bool is_operand, int depth);

static tsm_py_reading read_items(reader *self, PyObject *sequence, int depth) {
    tsm_py_reading outcome = write_part(self, PyList_Check(sequence) ? 'L' : '(', NULL, 0);
    for (Py_ssize_t i = 0; outcome == TSM_PY_ADDED && i < PySequence_Fast_GET_SIZE(sequence); i++) {
        PyObject *item = Py_NewRef(PySequence_Fast_GET_ITEM(sequence, i));
        outcome = read_value(self, item, false, depth + 1);
        Py_DECREF(item);
    }
    return outcome == TSM_PY_ADDED ? write_part(self, ')', NULL, 0) : outcome;
}

static tsm_py_reading read_setting(reader *self, PyObject *value, int depth) {
    if (PyUnicode_CheckExact(value)) return write_text(self, 'S', value);
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value))
        return read_items(self, value, depth);
    if (!PyArray_DescrCheck(value)) return TSM_PY_FOREIGN;
    return write_part(self, 'D', &((PyArray_Descr *)value)->type_num, sizeof(int));
}

static tsm_py_reading read_value(reader *self, PyObject *value, bool is_operand, int depth) {
    if (depth > DEEPEST_NESTING) {
        tsm_py_fail(TSM_INVALID_ARGUMENT, "an argument is nested too deeply");
        return TSM_PY_FAILED;
    }
    tsm_py_reading outcome = tsm_py_add_operand(&self->operands, value);
    if (outcome == TSM_PY_ADDED) return write_operand(self, is_operand);
    if (outcome == TSM_PY_FOREIGN && !self->operation->is_operator) {
        if (value == Py_None) return write_part(self, 'N', NULL, 0);
        if (!is_operand) outcome = read_setting(self, value, depth);
    }
    if (outcome != TSM_PY_FOREIGN) return outcome;

    PyObject *simple =
        PyObject_CallMethod(self->operation->definition, "simplify", "Oi", value, (int)is_operand);
    if (!simple) return TSM_PY_FAILED;
    if (simple != Py_NotImplemented) outcome = read_value(self, simple, is_operand, depth + 1);
    Py_DECREF(simple);
    return outcome;
}

typedef struct {
    PyObject *const *values;
    Py_ssize_t count; /* Of those that go by position. */
    PyObject *names;  /* Of the rest; or NULL. */
} arguments;

static tsm_py_reading read_arguments(reader *self, arguments given) {
    const operation *called = self->operation;
    tsm_py_reading outcome = write_part(self, '#', &called->serial, sizeof called->serial);
    for (Py_ssize_t i = 0; outcome == TSM_PY_ADDED && i < given.count; i++) {
        bool is_operand = called->operand_positions >> Py_MIN(i, LAST_POSITION) & 1;
        outcome = read_value(self, given.values[i], is_operand, 0);
    }
    Py_ssize_t named = given.names ? PyTuple_GET_SIZE(given.names) : 0;
    for (Py_ssize_t i = 0; outcome == TSM_PY_ADDED && i < named; i++) {
        PyObject *name = PyTuple_GET_ITEM(given.names, i);
        int is_operand = PySet_Contains(called->operand_names, name);
        if (is_operand < 0 || !write_text(self, 'K', name)) return TSM_PY_FAILED;
        outcome = read_value(self, given.values[given.count + i], is_operand, 0);
    }
    return outcome;
}

/* ---- Calling -------------------------------------------------------------------------------- */

static PyObject *call_definition(const operation *self, const char *method, arguments given) {
    PyObject *bound = PyObject_GetAttrString(self->definition, method);
    if (!bound) return NULL;
    PyObject *result = PyObject_Vectorcall(bound, given.values, (size_t)given.count, given.names);
    Py_DECREF(bound);
    return result;
}

static PyObject *find_program(const reader *read, arguments given) {
    PyObject *key = PyBytes_FromStringAndSize(read->key, (Py_ssize_t)read->length);
    if (!key) return NULL;
    PyObject *program = Py_XNewRef(PyDict_GetItemWithError(programs, key));
    if (!program && !PyErr_Occurred()) {
        program = call_definition(read->operation, "compile", given);
        if (program && PyDict_SetItem(programs, key, program) < 0) Py_CLEAR(program);
    }
    Py_DECREF(key);
    if (!program || PyObject_TypeCheck(program, &tsm_py_program_type)) return program;
    Py_DECREF(program);
    return PyErr_Format(PyExc_TypeError, "compile() must give a Program");
}

static PyObject *call(PyObject *object, PyObject *const *values, size_t flags, PyObject *names) {
    const operation *self = (operation *)object;
    arguments given = {values, PyVectorcall_NARGS(flags), names};
    PyObject *recording = NULL;
    if (PyContextVar_Get(active_recording, NULL, &recording) < 0) return NULL;
    bool is_recording = recording != Py_None;
    Py_XDECREF(recording);
    if (is_recording) return call_definition(self, "record", given);

    reader read; /* Its buffers are too large to clear. */
    read.operation = self;
    read.key = read.inline_key;
    read.length = 0;
    read.capacity = sizeof read.inline_key;
    tsm_py_start_operands(&read.operands);
    PyObject *result = NULL, *program = NULL;
    switch (read_arguments(&read, given)) {
    case TSM_PY_ADDED: program = find_program(&read, given); break;
    case TSM_PY_RECORDED: result = call_definition(self, "record", given); break;
    case TSM_PY_FOREIGN: result = Py_NewRef(Py_NotImplemented); break;
    case TSM_PY_FAILED: break;
    }
    if (program) result = tsm_py_run_program(program, &read.operands, self->overwrites);
    Py_XDECREF(program);
    tsm_py_release_operands(&read.operands);
    if (read.key != read.inline_key) PyMem_Free(read.key);
    return result;
}

/* ---- The type ------------------------------------------------------------------------------- */

static PyObject *create(PyTypeObject *type, PyObject *given, PyObject *Py_UNUSED(keywords)) {
    static uint64_t serial;
    PyObject *definition = NULL, *names = NULL;
    unsigned long long positions = 0;
    int is_operator = 0, overwrites = 0;
    if (!PyArg_ParseTuple(given, "OO!Kpp", &definition, &PyFrozenSet_Type, &names, &positions,
                          &is_operator, &overwrites)) {
        return NULL;
    }
    operation *self = (operation *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->vectorcall = call;
    self->definition = Py_NewRef(definition);
    self->operand_names = Py_NewRef(names);
    self->operand_positions = positions;
    self->is_operator = is_operator;
    self->overwrites = overwrites;
    self->serial = serial++;
    return (PyObject *)self;
}

/* It needs no tp_clear, since any cycle passes through a dict. */
static int traverse(PyObject *object, visitproc visit, void *arg) {
    const operation *self = (operation *)object;
    Py_VISIT(self->attributes);
    Py_VISIT(self->definition);
    return 0;
}

static void free_operation(PyObject *object) {
    operation *self = (operation *)object;
    PyObject_GC_UnTrack(object);
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    Py_XDECREF(self->attributes);
    Py_XDECREF(self->definition);
    Py_XDECREF(self->operand_names);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *represent(PyObject *self) {
    return PyObject_Repr(((operation *)self)->definition);
}

PyTypeObject tsm_py_operation_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Operation",
    .tp_basicsize = sizeof(operation),
    .tp_flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = create,
    .tp_dealloc = free_operation,
    .tp_traverse = traverse,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(operation, vectorcall),
    .tp_dictoffset = offsetof(operation, attributes),
    .tp_weaklistoffset = offsetof(operation, weak_references),
    .tp_descr_get = tsm_py_bind_function,
    .tp_repr = represent,
    .tp_methods = tsm_py_function_methods,
    .tp_getset = tsm_py_function_properties,
};

bool tsm_py_add_operation_state(PyObject *module) {
    programs = PyDict_New();
    active_recording = programs ? PyContextVar_New("active_recording", Py_None) : NULL;
    return active_recording && PyModule_AddObjectRef(module, "programs", programs) == 0 &&
           PyModule_AddObjectRef(module, "active_recording", active_recording) == 0;
}
