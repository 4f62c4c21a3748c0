/* Passes sequences, maps and empty optionals to the library, as lists of tensors. */
#include "extension.h"

/* A tuple of what becomes the container's parts. */
static PyObject *split(PyObject *value, tsm_kind kind, PyObject *name) {
    if (kind == TSM_SEQUENCE && (PyList_Check(value) || PyTuple_Check(value))) {
        return PySequence_Tuple(value);
    }
    if (kind == TSM_MAP && PyObject_HasAttrString(value, "keys")) {
        PyObject *keys = PyMapping_Keys(value);
        return Py_BuildValue("NN", keys, keys ? PyMapping_Values(value) : NULL);
    }
    return tsm_py_fail(TSM_INVALID_INPUT, "input \"%S\" is of type %s, but the model takes %s",
                       name, Py_TYPE(value)->tp_name,
                       kind == TSM_MAP ? "a dict" : "a list of arrays");
}

/* Gives a tuple of the arrays, and then the memory that describes them. */
static PyObject *bind_parts(PyObject *values, const tsm_tensor_info *info, PyObject *name,
                            tsm_tensor *container) {
    Py_ssize_t count = PyTuple_GET_SIZE(values);
    PyObject *owner = PyTuple_New(count + 1);
    PyObject *memory =
        owner ? PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(tsm_tensor)) : NULL;
    if (!memory) {
        Py_XDECREF(owner);
        return NULL;
    }
    PyTuple_SET_ITEM(owner, count, memory);
    tsm_tensor *parts = count ? (tsm_tensor *)PyByteArray_AS_STRING(memory) : NULL;
    *container = (tsm_tensor){container->name, .data = parts, .kind = info->kind,
                              .part_count = (size_t)count};
    for (Py_ssize_t i = 0; owner && i < count; i++) {
        tsm_dtype wanted = info->kind == TSM_MAP && i == 0 ? info->key_dtype : info->dtype;
        PyObject *array = tsm_py_to_input(PyTuple_GET_ITEM(values, i), wanted, name, &parts[i]);
        PyTuple_SET_ITEM(owner, i, array);
        if (!array) Py_CLEAR(owner);
    }
    return owner;
}

PyObject *tsm_py_to_declared(PyObject *value, const tsm_tensor_info *info, PyObject *name,
                             tsm_tensor *tensor) {
    if (info->is_optional && value == Py_None) {
        *tensor = (tsm_tensor){tensor->name, .kind = TSM_NOTHING};
        Py_RETURN_NONE;
    }
    if (info->kind == TSM_TENSOR) return tsm_py_to_input(value, info->dtype, name, tensor);
    PyObject *values = split(value, info->kind, name);
    PyObject *owner = values ? bind_parts(values, info, name, tensor) : NULL;
    Py_XDECREF(values);
    return owner;
}
