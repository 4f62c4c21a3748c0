/* _core.Program: runs a session on Tensors, by position. Small work keeps the GIL, since handing it
 * over would cost more than the work. */
#include "tensor.h"

enum { LIGHT_BYTES = 1 << 14, INLINE_TENSORS = TSM_PY_INLINE_OPERANDS + 4 };

typedef struct {
    PyObject ob_base;
    tsm_py_session *session;
    PyObject *outputs;       /* A tuple of names; or None, for the model's own. */
    PyObject *packing;       /* `tuple`, `list`, or None for a lone output. */
    PyObject *draw_seed;     /* Gives each run's seed; or None, if the model draws nothing. */
    PyThread_type_lock lock; /* Makes seeding the session and running it one step. */
    size_t output_bytes;     /* Of the last run. */
    unsigned long long last_used;
} program;

/* ---- Operands ------------------------------------------------------------------------------- */

void tsm_py_start_operands(tsm_py_operands *operands) {
    operands->items = operands->inline_items;
    operands->count = 0;
    operands->capacity = TSM_PY_INLINE_OPERANDS;
    operands->wants_gradient = false;
}

void tsm_py_release_operands(tsm_py_operands *operands) {
    for (size_t i = 0; i < operands->count; i++) {
        Py_DECREF(operands->items[i].source);
        Py_XDECREF(operands->items[i].array);
    }
    if (operands->items != operands->inline_items) PyMem_Free(operands->items);
}

static bool grow(tsm_py_operands *operands) {
    tsm_py_operand *items = PyMem_Calloc(2 * operands->capacity, sizeof *items);
    if (!items) return PyErr_NoMemory() != NULL;
    memcpy(items, operands->items, operands->count * sizeof *items);
    if (operands->items != operands->inline_items) PyMem_Free(operands->items);
    operands->items = items;
    operands->capacity *= 2;
    return true;
}

static tsm_dtype dtype_of_dense(PyArrayObject *array) {
    if (!PyArray_ISCARRAY_RO(array) || PyArray_NDIM(array) > TSM_MAX_RANK) return TSM_UNDEFINED;
    tsm_dtype dtype = tsm_py_to_dtype(PyArray_DESCR(array));
    return dtype == TSM_STRING || dtype > TSM_BFLOAT16 ? TSM_UNDEFINED : dtype;
}

tsm_py_reading tsm_py_add_operand(tsm_py_operands *operands, PyObject *value) {
    tsm_py_operand operand = {value};
    if (PyObject_TypeCheck(value, &tsm_py_tensor_type)) {
        const tsm_py_tensor *tensor = (tsm_py_tensor *)value;
        if (!tensor->value || !PyArray_Check(tensor->value)) return TSM_PY_RECORDED;
        operand.array = tensor->value;
        operands->wants_gradient |= tensor->requires_grad != 0;
    } else if (PyFloat_CheckExact(value)) {
        operand.dtype = TSM_FLOAT64;
        operand.real = PyFloat_AS_DOUBLE(value);
    } else if (PyLong_CheckExact(value)) {
        int overflows = 0;
        operand.integer = PyLong_AsLongLongAndOverflow(value, &overflows);
        if (!overflows) operand.dtype = TSM_INT64;
    } else if (PyBool_Check(value)) {
        operand.dtype = TSM_BOOL;
        operand.truth = value == Py_True;
    } else if (PyArray_CheckExact(value)) {
        operand.array = value;
    }
    if (operand.array) operand.dtype = dtype_of_dense((PyArrayObject *)operand.array);
    if (operand.dtype == TSM_UNDEFINED) return TSM_PY_FOREIGN;
    if (operands->count == operands->capacity && !grow(operands)) return TSM_PY_FAILED;
    Py_INCREF(operand.source);
    Py_XINCREF(operand.array);
    operands->items[operands->count++] = operand;
    return TSM_PY_ADDED;
}

/* ---- Running -------------------------------------------------------------------------------- */

/* Gives its size in bytes. */
static size_t describe(const tsm_py_operand *operand, tsm_tensor *tensor) {
    PyArrayObject *array = (PyArrayObject *)operand->array;
    tensor->name = NULL;
    tensor->kind = TSM_TENSOR;
    tensor->dtype = operand->dtype;
    tensor->rank = array ? PyArray_NDIM(array) : 0;
    tensor->data = array ? PyArray_DATA(array) : (void *)&operand->real;
    size_t bytes = array ? (size_t)PyArray_ITEMSIZE(array) : 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->shape[axis] = PyArray_DIM(array, axis);
        bytes *= (size_t)tensor->shape[axis];
    }
    return bytes;
}

/* Whether nothing but the operand's Tensor can see its elements: no tape, view or other Tensor. */
static bool is_unshared(const tsm_py_operand *operand) {
    PyArrayObject *array = (PyArrayObject *)operand->array;
    if (!array || operand->array == operand->source || Py_REFCNT(array) != 2 ||
        !PyArray_ISWRITEABLE(array) || !PyArray_SIZE(array)) {
        return false;
    }
    PyObject *base = PyArray_BASE(array);
    return base ? Py_IS_TYPE(base, &tsm_py_memory_type) && Py_REFCNT(base) == 1
                : PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
}

typedef struct {
    tsm_tensor *inputs, *outputs;
    size_t input_count, output_count, bytes;
    PyObject *seed;        /* Or None. */
    PyObject *overwritten; /* The array that gets the first output, or NULL. */
} request;

static bool execute(program *self, const request *run) {
    bool is_random = run->seed != Py_None;
    uint64_t seed = is_random ? PyLong_AsUnsignedLongLongMask(run->seed) : 0;
    if (is_random && PyErr_Occurred()) return false;
    tsm_session *session = self->session->session;
    tsm_error error;
    PyThreadState *thread = is_random || run->bytes > LIGHT_BYTES ? PyEval_SaveThread() : NULL;
    if (is_random) {
        PyThread_acquire_lock(self->lock, WAIT_LOCK);
        tsm_session_set_seed(session, seed);
    }
    tsm_status status = tsm_session_run(session, run->inputs, run->input_count, run->outputs,
                                        run->output_count, &error);
    if (is_random) PyThread_release_lock(self->lock);
    if (thread) PyEval_RestoreThread(thread);
    return status == TSM_OK || tsm_py_raise(&error);
}

/* A tuple of Tensors. Whether or not it succeeds, it takes over all that the run allocated. */
static PyObject *take_outputs(program *self, const request *run) {
    PyObject *results = PyTuple_New((Py_ssize_t)run->output_count);
    self->output_bytes = 0;
    for (size_t i = 0; i < run->output_count; i++) {
        bool is_given = i == 0 && run->overwritten;
        if (!results) {
            if (!is_given) tsm_free(run->outputs[i].data);
            continue;
        }
        PyObject *array =
            is_given ? Py_NewRef(run->overwritten) : tsm_py_take_tensor(&run->outputs[i]);
        if (array && PyArray_Check(array)) {
            self->output_bytes += (size_t)PyArray_NBYTES((PyArrayObject *)array);
        }
        PyObject *tensor = tsm_py_wrap_tensor(array);
        PyTuple_SET_ITEM(results, (Py_ssize_t)i, tensor);
        if (!tensor) Py_CLEAR(results);
    }
    return results;
}

static PyObject *compute(program *self, const tsm_py_operands *operands, request *run) {
    run->bytes = self->output_bytes;
    for (size_t i = 0; i < operands->count; i++) {
        run->bytes += describe(&operands->items[i], &run->inputs[i]);
    }
    for (size_t i = 0; i < run->output_count; i++) {
        run->outputs[i] = i == 0 && run->overwritten ? run->inputs[0] : (tsm_tensor){0};
        if (self->outputs == Py_None) continue;
        run->outputs[i].name = tsm_py_to_name(PyTuple_GET_ITEM(self->outputs, (Py_ssize_t)i));
        if (!run->outputs[i].name) return NULL;
    }
    return execute(self, run) ? take_outputs(self, run) : NULL;
}

static bool tape(program *self, const tsm_py_operands *operands, PyObject *results,
                 PyObject *seed) {
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("tape"))) return false;
    PyObject *sources = PyTuple_New((Py_ssize_t)operands->count);
    if (!sources) return false;
    for (size_t i = 0; i < operands->count; i++) {
        PyTuple_SET_ITEM(sources, (Py_ssize_t)i, Py_NewRef(operands->items[i].source));
    }
    PyObject *arguments[] = {(PyObject *)self, sources, results, seed};
    PyObject *none = PyObject_VectorcallMethod(name, arguments, 4, NULL);
    Py_DECREF(sources);
    Py_XDECREF(none);
    return none != NULL;
}

static PyObject *run_with_seed(program *self, const tsm_py_operands *operands, PyObject *seed,
                               bool may_overwrite) {
    static unsigned long long clock;
    self->last_used = ++clock;
    PyObject *names = self->outputs == Py_None ? self->session->output_names : self->outputs;
    request run = {.input_count = operands->count,
                   .output_count = (size_t)PyTuple_GET_SIZE(names),
                   .seed = seed};
    if (may_overwrite && !operands->wants_gradient && operands->count &&
        is_unshared(operands->items)) {
        run.overwritten = operands->items[0].array;
    }
    tsm_tensor inline_tensors[INLINE_TENSORS];
    size_t count = run.input_count + run.output_count;
    run.inputs = count <= INLINE_TENSORS ? inline_tensors : PyMem_Calloc(count, sizeof(tsm_tensor));
    if (!run.inputs) return PyErr_NoMemory();
    run.outputs = run.inputs + run.input_count;
    PyObject *results = compute(self, operands, &run);
    if (run.inputs != inline_tensors) PyMem_Free(run.inputs);

    if (results && operands->wants_gradient && !tape(self, operands, results, seed)) {
        Py_CLEAR(results);
    }
    if (!results || self->packing == (PyObject *)&PyTuple_Type) return results;
    Py_SETREF(results,
              self->packing == Py_None ? PySequence_GetItem(results, 0) : PySequence_List(results));
    return results;
}

static bool is_ready(const program *self) {
    return self->session || PyErr_Format(PyExc_TypeError, "the program is not initialised");
}

PyObject *tsm_py_run_program(PyObject *object, const tsm_py_operands *operands,
                             bool may_overwrite) {
    program *self = (program *)object;
    if (!is_ready(self)) return NULL;
    if (self->draw_seed == Py_None) return run_with_seed(self, operands, Py_None, may_overwrite);
    PyObject *seed = PyObject_CallNoArgs(self->draw_seed);
    PyObject *results = seed ? run_with_seed(self, operands, seed, may_overwrite) : NULL;
    Py_XDECREF(seed);
    return results;
}

/* ---- The type ------------------------------------------------------------------------------- */

static bool gather(PyObject *tuple, tsm_py_operands *operands) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        tsm_py_reading outcome = tsm_py_add_operand(operands, PyTuple_GET_ITEM(tuple, i));
        if (outcome == TSM_PY_ADDED) continue;
        if (outcome != TSM_PY_FAILED) {
            tsm_py_fail(TSM_INVALID_INPUT,
                        "input %zd must be a Tensor with elements, a dense array or a number", i);
        }
        return false;
    }
    return true;
}

/* A `seed` of NULL is drawn. */
static PyObject *run_on_tuple(program *self, PyObject *inputs, PyObject *seed) {
    tsm_py_operands operands;
    tsm_py_start_operands(&operands);
    PyObject *results = NULL;
    if (is_ready(self) && gather(inputs, &operands)) {
        results = seed ? run_with_seed(self, &operands, seed, false)
                       : tsm_py_run_program((PyObject *)self, &operands, false);
    }
    tsm_py_release_operands(&operands);
    return results;
}

static PyObject *call(PyObject *self, PyObject *inputs, PyObject *Py_UNUSED(keywords)) {
    return run_on_tuple((program *)self, inputs, NULL);
}

static PyObject *replay(program *self, PyObject *arguments) {
    PyObject *inputs = NULL, *seed = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &inputs, &seed)) return NULL;
    return run_on_tuple(self, inputs, seed);
}

static int initialise(PyObject *object, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    program *self = (program *)object;
    PyObject *session = NULL, *outputs = NULL, *packing = NULL, *draw_seed = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &tsm_py_session_type, &session, &outputs, &packing,
                          &draw_seed)) {
        return -1;
    }
    if (self->session || (outputs != Py_None && !PyTuple_Check(outputs))) {
        PyErr_SetString(PyExc_TypeError, "a program is initialised once, with a tuple of names");
        return -1;
    }
    if (!(self->lock = PyThread_allocate_lock())) {
        PyErr_NoMemory();
        return -1;
    }
    self->session = (tsm_py_session *)Py_NewRef(session);
    self->outputs = Py_NewRef(outputs);
    self->packing = Py_NewRef(packing);
    self->draw_seed = Py_NewRef(draw_seed);
    self->output_bytes = LIGHT_BYTES + 1; /* The first run has to plan. */
    return 0;
}

static void free_program(PyObject *object) {
    program *self = (program *)object;
    Py_XDECREF(self->session);
    Py_XDECREF(self->outputs);
    Py_XDECREF(self->packing);
    Py_XDECREF(self->draw_seed);
    if (self->lock) PyThread_free_lock(self->lock);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {{"replay", TSM_PY_METHOD(replay), METH_VARARGS, NULL}, {0}};

static PyMemberDef members[] = {
    {"last_used", T_ULONGLONG, offsetof(program, last_used), READONLY, NULL},
    {0},
};

PyTypeObject tsm_py_program_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Program",
    .tp_basicsize = sizeof(program),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = initialise,
    .tp_dealloc = free_program,
    .tp_call = call,
    .tp_methods = methods,
    .tp_members = members,
};
