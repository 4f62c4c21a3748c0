/* Session.run() and Session.profile(). A small model runs in about a microsecond, so the usual call
 * allocates only what it returns. The GIL is released while the library works, and another thread
 * may then empty the caller's dicts: everything that the library reads is held by a reference. */
#include "extension.h"

enum { INLINE_TENSORS = 8 };

/* What keeps one tensor's name and data alive. An output has an array only if the caller gave it.
 */
typedef struct {
    PyObject *name;
    PyObject *array;
} holder;

/* The inputs or the outputs of one call. */
typedef struct {
    size_t count;
    tsm_tensor *tensors;
    holder *holders;
    tsm_tensor inline_tensors[INLINE_TENSORS];
    holder inline_holders[INLINE_TENSORS];
} tensor_list;

static void start_list(tensor_list *list) {
    list->count = 0;
    list->tensors = list->inline_tensors;
    list->holders = list->inline_holders;
}

static bool reserve(tensor_list *list, size_t capacity) {
    if (capacity <= INLINE_TENSORS) return true;
    tsm_tensor *tensors = PyMem_Calloc(capacity, sizeof(tsm_tensor) + sizeof(holder));
    if (!tensors) {
        PyErr_NoMemory();
        return false;
    }
    list->tensors = tensors;
    list->holders = (holder *)(tensors + capacity);
    return true;
}

static void release_list(tensor_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        Py_DECREF(list->holders[i].name);
        Py_XDECREF(list->holders[i].array);
    }
    if (list->tensors != list->inline_tensors) PyMem_Free(list->tensors);
}

static PyObject *to_dict(PyObject *mapping, const char *parameter) {
    if (PyDict_Check(mapping)) return Py_NewRef(mapping);
    if (!PyObject_HasAttrString(mapping, "keys")) {
        return tsm_py_fail(TSM_INVALID_INPUT, "%s must map names to arrays, but is of type %s",
                           parameter, Py_TYPE(mapping)->tp_name);
    }
    return PyObject_CallOneArg((PyObject *)&PyDict_Type, mapping);
}

/* ---- Inputs --------------------------------------------------------------------------------- */

/* Replaces the holder's value with the array that `tensor` points into. A name that the model lacks
 * goes to the library all the same, which knows what to say about it. */
static bool bind_input(const tsm_py_session *self, holder *held, tsm_tensor *tensor) {
    PyObject *address = PyDict_GetItemWithError(self->input_infos, held->name);
    if (!address && PyErr_Occurred()) return false;
    const tsm_tensor_info *info = address ? PyLong_AsVoidPtr(address) : NULL;
    tensor->name = info ? info->name : tsm_py_to_name(held->name);
    if (!tensor->name) return false;
    Py_SETREF(held->array, info ? tsm_py_to_declared(held->array, info, held->name, tensor)
                                : tsm_py_to_input(held->array, TSM_UNDEFINED, held->name, tensor));
    return held->array != NULL;
}

static bool gather_inputs(const tsm_py_session *self, PyObject *mapping, tensor_list *inputs) {
    PyObject *dict = to_dict(mapping, "inputs");
    if (!dict) return false;
    bool gathered = reserve(inputs, (size_t)PyDict_GET_SIZE(dict));
    /* Conversion may run any Python code, so it waits until the dict has been read. */
    PyObject *name = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t position = 0; gathered && PyDict_Next(dict, &position, &name, &value);) {
        inputs->holders[inputs->count++] = (holder){Py_NewRef(name), Py_NewRef(value)};
    }
    Py_DECREF(dict);
    for (size_t i = 0; gathered && i < inputs->count; i++) {
        gathered = bind_input(self, &inputs->holders[i], &inputs->tensors[i]);
    }
    return gathered;
}

/* ---- Outputs -------------------------------------------------------------------------------- */

/* The model's own outputs go by position, which spares the library a search. */
static bool list_outputs(PyObject *names, bool by_position, tensor_list *outputs) {
    size_t count = (size_t)PyTuple_GET_SIZE(names);
    if (!reserve(outputs, count)) return false;
    for (size_t i = 0; i < count; i++) {
        PyObject *name = PyTuple_GET_ITEM(names, (Py_ssize_t)i);
        const char *text = by_position ? NULL : tsm_py_to_name(name);
        if (!text && !by_position) return false;
        outputs->tensors[i] = (tsm_tensor){.name = text};
        outputs->holders[outputs->count++] = (holder){Py_NewRef(name), NULL};
    }
    return true;
}

static bool gather_outputs(const tsm_py_session *self, PyObject *requested, tensor_list *outputs) {
    if (requested == Py_None) return list_outputs(self->output_names, true, outputs);
    if (PyUnicode_Check(requested)) {
        tsm_py_fail(TSM_INVALID_ARGUMENT, "outputs must be a list of names: write [%R]", requested);
        return false;
    }
    PyObject *names = PySequence_Tuple(requested);
    bool gathered = names && list_outputs(names, false, outputs);
    Py_XDECREF(names);
    return gathered;
}

static bool bind_output(PyObject *name, PyObject *array, tensor_list *outputs) {
    for (size_t i = 0; PyUnicode_Check(name) && i < outputs->count; i++) {
        holder *held = &outputs->holders[i];
        if (PyUnicode_Compare(held->name, name) != 0) continue;
        Py_XSETREF(held->array, Py_NewRef(array));
        return tsm_py_to_output(array, held->name, &outputs->tensors[i]);
    }
    tsm_py_fail(TSM_INVALID_ARGUMENT, "out has an array for %R, which is no output of this run",
                name);
    return false;
}

static bool bind_outputs(PyObject *mapping, tensor_list *outputs) {
    if (mapping == Py_None) return true;
    PyObject *dict = to_dict(mapping, "out");
    bool bound = dict != NULL;
    PyObject *name = NULL;
    PyObject *array = NULL;
    for (Py_ssize_t position = 0; bound && PyDict_Next(dict, &position, &name, &array);) {
        bound = bind_output(name, array, outputs);
    }
    Py_XDECREF(dict);
    return bound;
}

static PyObject *take_results(tensor_list *outputs) {
    PyObject *results = PyDict_New();
    for (size_t i = 0; i < outputs->count; i++) {
        holder *held = &outputs->holders[i];
        if (!results) {
            if (!held->array) tsm_free(outputs->tensors[i].data);
            continue;
        }
        if (!held->array) held->array = tsm_py_take_tensor(&outputs->tensors[i]);
        if (!held->array || !PyDict_SetDefault(results, held->name, held->array)) Py_CLEAR(results);
    }
    return results;
}

/* ---- The methods ---------------------------------------------------------------------------- */

PyObject *tsm_py_run_with(tsm_py_session *self, PyObject *const *arguments, Py_ssize_t count,
                          tsm_py_runner *run, void *context) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "run() takes inputs, outputs and out");
    tensor_list inputs;
    tensor_list outputs;
    start_list(&inputs);
    start_list(&outputs);
    PyObject *results = NULL;
    if (gather_inputs(self, arguments[0], &inputs) &&
        gather_outputs(self, arguments[1], &outputs) && bind_outputs(arguments[2], &outputs)) {
        tsm_error error;
        PyThreadState *thread = PyEval_SaveThread();
        tsm_status status =
            run(context, inputs.tensors, inputs.count, outputs.tensors, outputs.count, &error);
        PyEval_RestoreThread(thread);
        results = status == TSM_OK ? take_results(&outputs) : tsm_py_raise(&error);
    }
    release_list(&outputs);
    release_list(&inputs);
    return results;
}

static tsm_status run_session(void *session, const tsm_tensor *inputs, size_t input_count,
                              tsm_tensor *outputs, size_t output_count, tsm_error *error) {
    return tsm_session_run(session, inputs, input_count, outputs, output_count, error);
}

PyObject *tsm_py_session_run(tsm_py_session *self, PyObject *const *arguments, Py_ssize_t count) {
    return tsm_py_run_with(self, arguments, count, run_session, self->session);
}

PyObject *tsm_py_session_profile(tsm_py_session *self, PyObject *arguments) {
    PyObject *mapping = NULL;
    int runs = 0;
    if (!PyArg_ParseTuple(arguments, "Oi", &mapping, &runs)) return NULL;
    tensor_list inputs;
    start_list(&inputs);
    PyObject *report = NULL;
    if (gather_inputs(self, mapping, &inputs)) {
        char *json = NULL;
        tsm_error error;
        PyThreadState *thread = PyEval_SaveThread();
        tsm_status status =
            tsm_session_profile(self->session, inputs.tensors, inputs.count, runs, &json, &error);
        PyEval_RestoreThread(thread);
        report = status == TSM_OK ? tsm_py_take_json(json) : tsm_py_raise(&error);
    }
    release_list(&inputs);
    return report;
}
