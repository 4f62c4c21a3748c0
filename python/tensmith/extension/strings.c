/* Passes strings between NumPy's arrays of objects and the library's arrays of pointers. */
#include "extension.h"

/* Valid for as long as `item` lives. */
static const char *text_of(PyObject *item, PyObject *name) {
    const char *text = NULL;
    Py_ssize_t size = 0;
    if (PyBytes_Check(item)) {
        text = PyBytes_AS_STRING(item);
        size = PyBytes_GET_SIZE(item);
    } else if (PyUnicode_Check(item)) {
        text = PyUnicode_AsUTF8AndSize(item, &size);
    }
    if (text && strlen(text) == (size_t)size) return text;
    PyErr_Clear();
    tsm_py_fail(TSM_INVALID_INPUT,
                "\"%S\" holds %.200R, but a string must be bytes or UTF-8 text, without NULs", name,
                item);
    return NULL;
}

PyObject *tsm_py_point_at_strings(PyArrayObject *objects, PyObject *name) {
    PyObject *pointers = PyArray_SimpleNew(PyArray_NDIM(objects), PyArray_DIMS(objects), NPY_UINTP);
    if (!pointers) return NULL;
    PyObject *const *items = (PyObject *const *)PyArray_DATA(objects);
    const char **texts = (const char **)PyArray_DATA((PyArrayObject *)pointers);
    for (npy_intp i = 0; i < PyArray_SIZE(objects); i++) {
        texts[i] = text_of(items[i], name);
        if (texts[i]) continue;
        Py_DECREF(pointers);
        return NULL;
    }
    if (PyArray_SetBaseObject((PyArrayObject *)pointers, Py_NewRef(objects)) < 0)
        Py_CLEAR(pointers);
    return pointers;
}

PyObject *tsm_py_from_strings(const tsm_tensor *tensor) {
    npy_intp shape[TSM_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) shape[axis] = tensor->shape[axis];
    PyObject *array = PyArray_SimpleNew(tensor->rank, shape, NPY_OBJECT);
    if (!array) return NULL;
    PyObject **items = (PyObject **)PyArray_DATA((PyArrayObject *)array);
    for (npy_intp i = 0; array && i < PyArray_SIZE((PyArrayObject *)array); i++) {
        Py_XSETREF(items[i], tsm_py_from_name(((const char *const *)tensor->data)[i]));
        if (!items[i]) Py_CLEAR(array);
    }
    return array;
}
