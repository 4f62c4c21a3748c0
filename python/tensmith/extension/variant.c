/* _core.Variant: a segment for one set of shapes. It is a straight line over registers that hold
 * Python objects: calls whose results must be as expected, calls that prepare the plan's inputs,
 * the plan, and calls that make its outputs into what eager code would have.
 *
 * Register r is constant -1 - r if it is negative, then come the inputs, and each call and each new
 * output fills the next. The segment's key vouches for the shapes and strides of all arrays. */
#include "segment.h"

enum { MOST_ARGUMENTS_INLINE = 8, REGISTERS_INLINE = 32, TENSORS_INLINE = 12 };

/* All objects below are borrowed from the variant's description. */
typedef struct {
    PyObject *function; /* None gives the one argument. */
    int *arguments;
    int argument_count;
    PyObject *type, *expected; /* Of the result. None and NULL accept any. */
} call;

typedef struct {
    call *items;
    int count;
} calls;

typedef struct {
    int place; /* Its register. */
    PyArray_Descr *dtype;
    tsm_tensor tensor;                                   /* With no data. */
    bool is_new;                                         /* An output, to allocate as follows. */
    npy_intp shape[TSM_MAX_RANK], strides[TSM_MAX_RANK]; /* Its axes may be in another order. */
} port;

typedef struct {
    PyObject ob_base;
    PyObject *description, *constants, *verdict;
    tsm_session *session; /* NULL if there is nothing to compute. */
    bool is_on_device;
    calls conditions, preparations, epilogue;
    port *ports; /* The plan's inputs, and then its outputs. */
    int *overlaps, *results;
    int input_count, register_count, feed_count, port_count, overlap_count, result_count;
} variant;

typedef struct {
    const variant *variant;
    PyObject *const *inputs;
    PyObject **made;
    int made_count;
} frame;

/* A borrowed reference. */
static PyObject *read_register(const frame *f, int number) {
    if (number < 0) return PyTuple_GET_ITEM(f->variant->constants, -1 - number);
    int input_count = f->variant->input_count;
    return number < input_count ? f->inputs[number] : f->made[number - input_count];
}

/* ---- Calls ---------------------------------------------------------------------------------- */

/* Fills the next register, and gives a borrowed reference to it. */
static PyObject *make_call(frame *f, const call *step) {
    PyObject *few[MOST_ARGUMENTS_INLINE] = {0}, **arguments = few;
    size_t count = (size_t)step->argument_count;
    if (count > MOST_ARGUMENTS_INLINE && !(arguments = PyMem_Calloc(count, sizeof(PyObject *)))) {
        return PyErr_NoMemory();
    }
    for (size_t i = 0; i < count; i++) arguments[i] = read_register(f, step->arguments[i]);
    PyObject *result = step->function == Py_None
                           ? Py_NewRef(read_register(f, step->arguments[0]))
                           : PyObject_Vectorcall(step->function, arguments, count, NULL);
    if (arguments != few) PyMem_Free(arguments);
    if (result) f->made[f->made_count++] = result;
    return result;
}

/* Eager code will meet the same exception. One such as KeyboardInterrupt must pass. */
static PyObject *instead_of_exception(PyObject *outcome) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    return Py_NewRef(outcome);
}

static bool conditions_hold(frame *f) {
    const calls *steps = &f->variant->conditions;
    for (const call *step = steps->items; step < steps->items + steps->count; step++) {
        PyObject *result = make_call(f, step);
        if (!result || (step->type != Py_None && (PyObject *)Py_TYPE(result) != step->type) ||
            (step->expected && PyObject_RichCompareBool(result, step->expected, Py_EQ) != 1)) {
            return false;
        }
    }
    return true;
}

/* False after an exception, or with none if a call gives NotImplemented. */
static bool make_calls(frame *f, const calls *steps) {
    for (int i = 0; i < steps->count; i++) {
        PyObject *result = make_call(f, &steps->items[i]);
        if (!result || result == Py_NotImplemented) return false;
    }
    return true;
}

/* ---- Overlap -------------------------------------------------------------------------------- */

static void find_span(PyArrayObject *array, intptr_t *start, intptr_t *end) {
    *start = (intptr_t)PyArray_DATA(array);
    *end = *start + PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(reach < 0 ? start : end) += reach;
    }
}

/* Also true after an exception. Columns of one matrix share a span, but no element. */
static bool share_elements(PyObject *a, PyObject *b) {
    if (!PyArray_Check(a) || !PyArray_Check(b)) return true;
    intptr_t a_start, a_end, b_start, b_end;
    find_span((PyArrayObject *)a, &a_start, &a_end);
    find_span((PyArrayObject *)b, &b_start, &b_end);
    if (a_end <= b_start || b_end <= a_start) return false;
    PyObject *solver = tsm_py_import("numpy", "may_share_memory");
    PyObject *answer = solver ? PyObject_CallFunction(solver, "OOi", a, b, /*effort=*/1000) : NULL;
    bool shares = answer != Py_False;
    Py_XDECREF(answer);
    Py_XDECREF(solver);
    return shares;
}

static bool any_overlap(const frame *f) {
    const int *pairs = f->variant->overlaps;
    for (int i = 0; i + 1 < f->variant->overlap_count; i += 2) {
        if (share_elements(read_register(f, pairs[i]), read_register(f, pairs[i + 1]))) return true;
    }
    return false;
}

/* ---- The plan ------------------------------------------------------------------------------- */

/* A number is converted into `cell`. */
static bool bind_port(frame *f, const port *from, tsm_tensor *tensor, int64_t *cell) {
    *tensor = from->tensor;
    if (from->is_new) {
        PyObject *array =
            PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(from->dtype),
                                 tensor->rank, from->shape, from->strides, NULL, 0, NULL);
        if (!array) return false;
        f->made[f->made_count++] = array;
    }
    PyObject *value = read_register(f, from->place);
    if (PyArray_Check(value)) {
        tensor->data = PyArray_DATA((PyArrayObject *)value);
        return true;
    }
    tensor->data = cell;
    if (tensor->rank == 0 && PyArray_Pack(from->dtype, cell, value) == 0) return true;
    PyErr_Clear(); /* It does not fit, which eager code will say. */
    return false;
}

/* A run that fails has changed nothing. Only a signal or lack of memory sets an exception. */
static bool run_plan(frame *f) {
    const variant *self = f->variant;
    tsm_tensor few_tensors[TENSORS_INLINE], *tensors = few_tensors;
    int64_t few_cells[TENSORS_INLINE], *cells = few_cells;
    size_t count = (size_t)self->port_count, feeds = (size_t)self->feed_count;
    if (count > TENSORS_INLINE) {
        tensors = PyMem_Calloc(count, sizeof *tensors + sizeof *cells);
        if (!tensors) return false;
        cells = (int64_t *)(tensors + count);
    }
    bool is_sound = true;
    for (size_t i = 0; i < count && is_sound; i++) {
        is_sound = bind_port(f, &self->ports[i], &tensors[i], &cells[i]);
    }
    if (is_sound) {
        tsm_error error;
        PyThreadState *thread = PyEval_SaveThread();
        is_sound = tsm_session_run(self->session, tensors, feeds, tensors + feeds, count - feeds,
                                   &error) == TSM_OK;
        PyEval_RestoreThread(thread);
        /* A fault of the inputs is for NumPy to report, but it must not stand in for a device. */
        if (!is_sound && self->is_on_device && error.status != TSM_INVALID_INPUT &&
            error.status != TSM_INVALID_MODEL) {
            tsm_py_raise(&error);
        }
    }
    if (tensors != few_tensors) PyMem_Free(tensors);
    return is_sound;
}

static PyObject *run(frame *f, bool runs) {
    const variant *self = f->variant;
    if (!conditions_hold(f)) return instead_of_exception(Py_False);
    if (self->verdict != Py_True || !runs) return Py_NewRef(self->verdict);
    if (!make_calls(f, &self->preparations) || any_overlap(f)) {
        return instead_of_exception(Py_NotImplemented);
    }
    if ((self->session && !run_plan(f)) || !make_calls(f, &self->epilogue)) {
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_NotImplemented);
    }
    PyObject *results = PyTuple_New(self->result_count);
    for (int i = 0; results && i < self->result_count; i++) {
        PyTuple_SET_ITEM(results, i, Py_NewRef(read_register(f, self->results[i])));
    }
    return results;
}

PyObject *tsm_py_run_variant(PyObject *object, PyObject *const *inputs, Py_ssize_t count,
                             bool runs) {
    const variant *self = (variant *)object;
    if (!Py_IS_TYPE(object, &tsm_py_variant_type) || count != self->input_count) {
        return PyErr_Format(PyExc_TypeError, "%R is no variant of this segment", object);
    }
    PyObject *few[REGISTERS_INLINE];
    frame f = {self, inputs, few};
    size_t needed = (size_t)(self->register_count - self->input_count);
    if (needed > REGISTERS_INLINE && !(f.made = PyMem_Calloc(needed, sizeof(PyObject *)))) {
        return PyErr_NoMemory();
    }
    PyObject *outcome = run(&f, runs);
    while (f.made_count) Py_DECREF(f.made[--f.made_count]);
    if (f.made != few) PyMem_Free(f.made);
    return outcome;
}

/* ---- Reading the description ---------------------------------------------------------------- */

static void *allocate_for(PyObject *tuple, size_t item_bytes) {
    void *items = PyMem_Calloc((size_t)PyTuple_GET_SIZE(tuple), item_bytes);
    return items ? items : PyErr_NoMemory();
}

static bool check_register(const variant *self, long number) {
    if (number >= -PyTuple_GET_SIZE(self->constants) && number < self->register_count) return true;
    PyErr_Format(PyExc_ValueError, "register %ld is read before it is filled", number);
    return false;
}

static bool read_registers(const variant *self, PyObject *tuple, int **numbers, int *count) {
    if (!(*numbers = allocate_for(tuple, sizeof(int)))) return false;
    for (; *count < PyTuple_GET_SIZE(tuple); ++*count) {
        long number = PyLong_AsLong(PyTuple_GET_ITEM(tuple, *count));
        if (PyErr_Occurred() || !check_register(self, number)) return false;
        (*numbers)[*count] = (int)number;
    }
    return true;
}

/* Each is (function, registers, type) or (function, registers, type, expected). */
static bool read_calls(variant *self, PyObject *tuple, calls *steps) {
    if (!(steps->items = allocate_for(tuple, sizeof(call)))) return false;
    while (steps->count < PyTuple_GET_SIZE(tuple)) {
        PyObject *item = PyTuple_GET_ITEM(tuple, steps->count), *arguments;
        call *step = &steps->items[steps->count++];
        if (!PyArg_ParseTuple(item, "OO!O|O", &step->function, &PyTuple_Type, &arguments,
                              &step->type, &step->expected) ||
            !read_registers(self, arguments, &step->arguments, &step->argument_count)) {
            return false;
        }
        self->register_count++;
    }
    return true;
}

/* (register, dtype, shape) or, for a new output, (register, dtype, shape, its shape, strides). */
static bool read_port(variant *self, PyObject *item, port *to) {
    PyObject *dense, *shape = NULL, *strides = NULL;
    if (!PyArg_ParseTuple(item, "iO!O!|OO", &to->place, &PyArrayDescr_Type, &to->dtype,
                          &PyTuple_Type, &dense, &shape, &strides)) {
        return false;
    }
    int rank = PyArray_IntpFromSequence(dense, to->shape, TSM_MAX_RANK);
    if (rank < 0 || rank > TSM_MAX_RANK) {
        PyErr_SetString(PyExc_ValueError, "a port's shape is not a tensor's");
        return false;
    }
    to->tensor = (tsm_tensor){.dtype = tsm_py_to_dtype(to->dtype), .rank = rank};
    for (int axis = 0; axis < rank; axis++) to->tensor.shape[axis] = to->shape[axis];
    to->is_new = strides != NULL;
    self->register_count += to->is_new;
    return check_register(self, to->place) &&
           (!to->is_new || (PyArray_IntpFromSequence(shape, to->shape, TSM_MAX_RANK) >= 0 &&
                            PyArray_IntpFromSequence(strides, to->strides, TSM_MAX_RANK) >= 0));
}

static bool read_ports(variant *self, PyObject *tuple) {
    if (!(self->ports = allocate_for(tuple, sizeof(port)))) return false;
    for (; self->port_count < PyTuple_GET_SIZE(tuple); self->port_count++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, self->port_count);
        if (!read_port(self, item, &self->ports[self->port_count])) return false;
    }
    return true;
}

static bool read_description(variant *self) {
    PyTypeObject *tuple = &PyTuple_Type;
    PyObject *conditions, *preparations, *overlaps, *session, *ports, *epilogue, *results = NULL;
    if (!PyArg_ParseTuple(self->description, "iO!O!O|O!O!OiO!O!O!", &self->input_count, tuple,
                          &self->constants, tuple, &conditions, &self->verdict, tuple,
                          &preparations, tuple, &overlaps, &session, &self->feed_count, tuple,
                          &ports, tuple, &epilogue, tuple, &results)) {
        return false;
    }
    self->register_count = self->input_count;
    if (!read_calls(self, conditions, &self->conditions)) return false;
    if (!results) return true;
    if (Py_IS_TYPE(session, &tsm_py_session_type)) {
        self->session = ((tsm_py_session *)session)->session;
        self->is_on_device = ((tsm_py_session *)session)->is_on_device;
    }
    return read_calls(self, preparations, &self->preparations) &&
           read_registers(self, overlaps, &self->overlaps, &self->overlap_count) &&
           read_ports(self, ports) && read_calls(self, epilogue, &self->epilogue) &&
           read_registers(self, results, &self->results, &self->result_count);
}

static PyObject *create(PyTypeObject *type, PyObject *description, PyObject *Py_UNUSED(keywords)) {
    variant *self = (variant *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->description = Py_NewRef(description);
    if (!read_description(self)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void free_calls(const calls *steps) {
    for (int i = 0; i < steps->count; i++) PyMem_Free(steps->items[i].arguments);
    PyMem_Free(steps->items);
}

static void destroy(PyObject *object) {
    variant *self = (variant *)object;
    free_calls(&self->conditions);
    free_calls(&self->preparations);
    free_calls(&self->epilogue);
    PyMem_Free(self->ports);
    PyMem_Free(self->overlaps);
    PyMem_Free(self->results);
    Py_DECREF(self->description);
    PyObject_Free(self);
}

PyTypeObject tsm_py_variant_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Variant",
    .tp_basicsize = sizeof(variant),
    .tp_new = create,
    .tp_dealloc = destroy,
};
