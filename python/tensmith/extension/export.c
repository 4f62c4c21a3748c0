/* _core.Model.export(). */
#include "extension.h"

/* Reads (name, extents). `info` borrows the name, and `extents` has room for any rank. */
static bool read_shape(PyObject *pair, tsm_tensor_info *info, int64_t *extents) {
    PyObject *name = NULL, *shape = NULL;
    if (!PyArg_ParseTuple(pair, "OO!", &name, &PyTuple_Type, &shape)) return false;
    *info = (tsm_tensor_info){tsm_py_to_name(name), .shape = extents};
    if (!info->name) return false;
    if (PyTuple_GET_SIZE(shape) > TSM_MAX_RANK) {
        return tsm_py_fail(TSM_INVALID_INPUT, "the shape of \"%U\" has more than %d axes", name,
                           TSM_MAX_RANK);
    }
    for (; info->rank < PyTuple_GET_SIZE(shape); info->rank++) {
        int overflow = 0; /* It gives -1, which the library refuses. */
        extents[info->rank] =
            PyLong_AsLongLongAndOverflow(PyTuple_GET_ITEM(shape, info->rank), &overflow);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

static PyObject *export_with(tsm_model *model, const char *folder, tsm_export_options options,
                             PyObject *pairs) {
    size_t count = (size_t)PyTuple_GET_SIZE(pairs);
    tsm_tensor_info *shapes = PyMem_Calloc(count, sizeof *shapes);
    int64_t *extents = PyMem_Calloc(count, TSM_MAX_RANK * sizeof *extents);
    bool is_ready = shapes && extents;
    if (!is_ready) PyErr_NoMemory();
    for (size_t i = 0; is_ready && i < count; i++) {
        is_ready = read_shape(PyTuple_GET_ITEM(pairs, i), &shapes[i], extents + i * TSM_MAX_RANK);
    }
    PyObject *result = NULL;
    if (is_ready) {
        options.shapes = shapes;
        options.shape_count = count;
        tsm_error error;
        PyThreadState *thread = PyEval_SaveThread();
        tsm_status status = tsm_model_export(model, folder, &options, &error);
        PyEval_RestoreThread(thread);
        result = tsm_py_none_or_raise(status, &error);
    }
    PyMem_Free(extents);
    PyMem_Free(shapes);
    return result;
}

PyObject *tsm_py_model_export(tsm_py_model *self, PyObject *arguments) {
    PyObject *folder = NULL, *pairs = NULL;
    tsm_export_options options = TSM_EXPORT_OPTIONS_INIT;
    if (!PyArg_ParseTuple(arguments, "O&O!zsp", PyUnicode_FSConverter, &folder, &PyTuple_Type,
                          &pairs, &options.target, &options.prefix, &options.embed_weights)) {
        return NULL;
    }
    PyObject *result = export_with(self->model, PyBytes_AS_STRING(folder), options, pairs);
    Py_DECREF(folder);
    return result;
}
