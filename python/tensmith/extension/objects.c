/* Turns the library's errors, names and reports into Python objects. */
#include "extension.h"

PyObject *tsm_py_import(const char *module, const char *name) {
    PyObject *imported = PyImport_ImportModule(module);
    if (!imported) return NULL;
    PyObject *attribute = PyObject_GetAttrString(imported, name);
    Py_DECREF(imported);
    return attribute;
}

PyObject *tsm_py_tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

static const char *exception_name(tsm_status status) {
    switch (status) {
    case TSM_IO: return "FileError";
    case TSM_INVALID_MODEL: return "ModelError";
    case TSM_UNSUPPORTED: return "UnsupportedError";
    case TSM_INVALID_INPUT: return "InputError";
    case TSM_INVALID_ARGUMENT: return "ArgumentError";
    case TSM_OUT_OF_MEMORY: return "OutOfMemoryError";
    case TSM_CANCELLED: return "CancelledError";
    case TSM_NOT_FINITE: return "NotFiniteError";
    case TSM_DEVICE_FAILED: return "DeviceError";
    case TSM_RANK_FAILED: return "RankError";
    case TSM_OK: break;
    }
    return "Error";
}

PyObject *tsm_py_fail(tsm_status status, const char *format, ...) {
    PyObject *exception = tsm_py_import("tensmith.errors", exception_name(status));
    if (!exception) return NULL;
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(exception, format, arguments);
    va_end(arguments);
    Py_DECREF(exception);
    return NULL;
}

/* CPython's %s replaces bytes that are not UTF-8, as where a long message was cut short. */
PyObject *tsm_py_raise(const tsm_error *error) {
    if (PyErr_Occurred()) return NULL; /* By a signal's handler, or a collective. */
    return tsm_py_fail(error->status, "%s", error->message);
}

PyObject *tsm_py_none_or_raise(tsm_status status, const tsm_error *error) {
    return status == TSM_OK ? Py_NewRef(Py_None) : tsm_py_raise(error);
}

PyObject *tsm_py_from_name(const char *name) {
    if (!name) Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

const char *tsm_py_to_name(PyObject *name) {
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(name, &size);
    if (text && strlen(text) == (size_t)size) return text;
    PyErr_Clear();
    tsm_py_fail(TSM_INVALID_ARGUMENT, "a tensor's name must be text without NULs, not %.200R",
                name);
    return NULL;
}

PyObject *tsm_py_take_text(char *report) {
    PyObject *text = tsm_py_from_name(report);
    tsm_free(report);
    return text;
}

PyObject *tsm_py_take_json(char *json) {
    PyObject *text = tsm_py_take_text(json);
    PyObject *loads = text ? tsm_py_import("json", "loads") : NULL;
    PyObject *report = loads ? PyObject_CallOneArg(loads, text) : NULL;
    Py_XDECREF(loads);
    Py_XDECREF(text);
    return report;
}
