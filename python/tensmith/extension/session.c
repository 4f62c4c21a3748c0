/* _core.Session, which owns a tsm_session: making it, asking about it, and its variables. */
#include "extension.h"

typedef const tsm_tensor_info *info_list(const tsm_session *session, size_t *count);

static void close_session(PyObject *object) {
    tsm_py_session *self = (tsm_py_session *)object;
    tsm_session_close(self->session);
    Py_XDECREF(self->input_infos);
    Py_XDECREF(self->output_names);
    PyObject_Free(self);
}

/* ---- Opening -------------------------------------------------------------------------------- */

static bool index_inputs(tsm_py_session *self, info_list *list) {
    size_t count = 0;
    const tsm_tensor_info *infos = list(self->session, &count);
    bool indexed = true;
    for (size_t i = 0; indexed && i < count; i++) {
        PyObject *name = tsm_py_from_name(infos[i].name);
        PyObject *address = name ? PyLong_FromVoidPtr((void *)&infos[i]) : NULL;
        indexed = address && PyDict_SetItem(self->input_infos, name, address) == 0;
        Py_XDECREF(address);
        Py_XDECREF(name);
    }
    return indexed;
}

static PyObject *map_infos(const tsm_py_session *self, info_list *list,
                           PyObject *(*convert)(const tsm_tensor_info *)) {
    size_t count = 0;
    const tsm_tensor_info *infos = list(self->session, &count);
    PyObject *items = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; items && i < count; i++) {
        PyObject *item = convert(&infos[i]);
        PyTuple_SET_ITEM(items, (Py_ssize_t)i, item);
        if (!item) Py_CLEAR(items);
    }
    return items;
}

static PyObject *name_of(const tsm_tensor_info *info) { return tsm_py_from_name(info->name); }

bool tsm_py_start_session(tsm_py_session *self, tsm_session *session) {
    self->session = session;
    self->is_on_device = false;
    self->output_names = map_infos(self, tsm_session_outputs, name_of);
    self->input_infos = self->output_names ? PyDict_New() : NULL;
    return self->input_infos && index_inputs(self, tsm_session_inputs) &&
           index_inputs(self, tsm_session_optional_inputs);
}

static PyObject *take_session(tsm_session *session, const char *device) {
    tsm_py_session *self = PyObject_New(tsm_py_session, &tsm_py_session_type);
    if (!self) {
        tsm_session_close(session);
        return NULL;
    }
    bool is_started = tsm_py_start_session(self, session);
    self->is_on_device = device && strcmp(device, "cpu") != 0;
    if (!is_started) Py_CLEAR(self);
    return (PyObject *)self;
}

tsm_variable *tsm_py_read_variables(PyObject *pairs) {
    Py_ssize_t count = PyTuple_GET_SIZE(pairs);
    tsm_variable *variables = PyMem_Calloc((size_t)count, sizeof *variables);
    if (!variables) return (tsm_variable *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GET_ITEM(pairs, i), "(sz);variables must map names to names",
                         &variables[i].name, &variables[i].update)) {
            PyMem_Free(variables);
            return NULL;
        }
    }
    return variables;
}

/* Runs the handlers of any signals that have come, as the interpreter would between instructions.
 * An exception that one raises, such as KeyboardInterrupt, stays set for the run to pass on. */
int tsm_py_handle_signals(void *Py_UNUSED(context)) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return has_raised;
}

static PyObject *open_session(PyTypeObject *Py_UNUSED(type), PyObject *arguments,
                              PyObject *keywords) {
    static char *names[] = {"model",  "threads",   "plan_cache_capacity",  "compile",      "isa",
                            "engine", "variables", "kept_workspace_bytes", "memory_limit", "device",
                            NULL};
    tsm_py_model *model = NULL;
    PyObject *pairs = NULL;
    tsm_options options = TSM_OPTIONS_INIT;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!iiiiiO!|nns", names,
                                     &tsm_py_model_type, &model, &options.threads,
                                     &options.plan_cache_capacity, (int *)&options.compile,
                                     (int *)&options.isa, (int *)&options.engine, &PyTuple_Type,
                                     &pairs, (Py_ssize_t *)&options.kept_workspace_bytes,
                                     (Py_ssize_t *)&options.memory_limit, &options.device)) {
        return NULL;
    }
    tsm_variable *variables = tsm_py_read_variables(pairs);
    if (!variables) return NULL;
    options.watcher.should_stop = tsm_py_handle_signals;
    options.variables = variables;
    options.variable_count = (size_t)PyTuple_GET_SIZE(pairs);

    tsm_session *session = NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_session_create(model->model, &options, &session, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free(variables);
    return status == TSM_OK ? take_session(session, options.device) : tsm_py_raise(&error);
}

/* ---- Questions ------------------------------------------------------------------------------ */

static PyObject *inputs(tsm_py_session *self, PyObject *Py_UNUSED(nothing)) {
    return map_infos(self, tsm_session_inputs, tsm_py_from_info);
}

static PyObject *optional_inputs(tsm_py_session *self, PyObject *Py_UNUSED(nothing)) {
    return map_infos(self, tsm_session_optional_inputs, tsm_py_from_info);
}

static PyObject *outputs(tsm_py_session *self, PyObject *Py_UNUSED(nothing)) {
    return map_infos(self, tsm_session_outputs, tsm_py_from_info);
}

static PyObject *statistics(tsm_py_session *self, PyObject *Py_UNUSED(nothing)) {
    tsm_statistics counters = {.size = sizeof counters};
    PyThreadState *thread = PyEval_SaveThread(); /* Another thread may hold the session's lock. */
    tsm_session_statistics(self->session, &counters);
    PyEval_RestoreThread(thread);
    typedef unsigned long long count;
    return Py_BuildValue("KKKKdKKKK", (count)counters.plans_built, (count)counters.plans_cached,
                         (count)counters.weights_packed, (count)counters.constant_bytes,
                         counters.planning_seconds, (count)counters.loops_compiled,
                         (count)counters.compiler_starts, (count)counters.disk_cache_hits,
                         (count)counters.host_fallbacks);
}

static PyObject *compile(tsm_py_session *self, PyObject *Py_UNUSED(nothing)) {
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_session_compile(self->session, &error);
    PyEval_RestoreThread(thread);
    return tsm_py_none_or_raise(status, &error);
}

/* ---- Variables ------------------------------------------------------------------------------ */

static PyObject *get_variable(tsm_py_session *self, PyObject *name) {
    tsm_tensor tensor = {.name = tsm_py_to_name(name)};
    if (!tensor.name) return NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_session_get_variable(self->session, &tensor, &error);
    PyEval_RestoreThread(thread);
    return status == TSM_OK ? tsm_py_take_tensor(&tensor) : tsm_py_raise(&error);
}

static PyObject *set_variable(tsm_py_session *self, PyObject *arguments) {
    PyObject *name = NULL;
    PyObject *value = NULL;
    PyArray_Descr *dtype = NULL;
    if (!PyArg_ParseTuple(arguments, "OOO!", &name, &value, &PyArrayDescr_Type, &dtype)) {
        return NULL;
    }
    tsm_tensor tensor = {.name = tsm_py_to_name(name)};
    if (!tensor.name) return NULL;
    PyObject *array = tsm_py_to_input(value, tsm_py_to_dtype(dtype), name, &tensor);
    if (!array) return NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_session_set_variable(self->session, &tensor, &error);
    PyEval_RestoreThread(thread);
    Py_DECREF(array);
    return tsm_py_none_or_raise(status, &error);
}

static PyObject *cancel(tsm_py_session *self, PyObject *Py_UNUSED(nothing)) {
    tsm_session_cancel(self->session);
    Py_RETURN_NONE;
}

/* ---- The seed ------------------------------------------------------------------------------- */

static PyObject *set_seed(tsm_py_session *self, PyObject *number) {
    uint64_t seed = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred()) return NULL;
    tsm_session_set_seed(self->session, seed);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"run", TSM_PY_METHOD(tsm_py_session_run), METH_FASTCALL, NULL},
    {"profile", TSM_PY_METHOD(tsm_py_session_profile), METH_VARARGS, NULL},
    {"cancel", TSM_PY_METHOD(cancel), METH_NOARGS, NULL},
    {"compile", TSM_PY_METHOD(compile), METH_NOARGS, NULL},
    {"inputs", TSM_PY_METHOD(inputs), METH_NOARGS, NULL},
    {"optional_inputs", TSM_PY_METHOD(optional_inputs), METH_NOARGS, NULL},
    {"outputs", TSM_PY_METHOD(outputs), METH_NOARGS, NULL},
    {"statistics", TSM_PY_METHOD(statistics), METH_NOARGS, NULL},
    {"get_variable", TSM_PY_METHOD(get_variable), METH_O, NULL},
    {"set_variable", TSM_PY_METHOD(set_variable), METH_VARARGS, NULL},
    {"set_seed", TSM_PY_METHOD(set_seed), METH_O, NULL},
    {0},
};

PyTypeObject tsm_py_session_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Session",
    .tp_basicsize = sizeof(tsm_py_session),
    .tp_new = open_session,
    .tp_dealloc = close_session,
    .tp_methods = methods,
};
