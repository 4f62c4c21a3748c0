/* Reads tuples of names and of tensors into the arrays that the library takes. Such an array is
 * held by a Python list, its owner, so that one Py_DECREF releases all that a call has read. */
#include "extension.h"

void *tsm_py_borrow_memory(PyObject *owner, Py_ssize_t count, size_t element_bytes) {
    npy_intp bytes = count * (npy_intp)element_bytes;
    PyObject *array = PyArray_ZEROS(1, &bytes, NPY_UINT8, 0);
    bool is_kept = array && PyList_Append(owner, array) == 0;
    void *memory = is_kept ? PyArray_DATA((PyArrayObject *)array) : NULL;
    Py_XDECREF(array);
    return memory;
}

int tsm_py_to_optional_name(PyObject *object, void *result) {
    const char **name = result;
    *name = object == Py_None ? NULL : tsm_py_to_name(object);
    return object == Py_None || *name;
}

bool tsm_py_to_names(PyObject *owner, PyObject *tuple, const char *const **result, size_t *count) {
    Py_ssize_t size = PyTuple_Size(tuple);
    const char **names = size < 0 ? NULL : tsm_py_borrow_memory(owner, size, sizeof *names);
    for (Py_ssize_t i = 0; names && i < size; i++) {
        if (!tsm_py_to_optional_name(PyTuple_GET_ITEM(tuple, i), &names[i])) return false;
    }
    *result = names;
    *count = (size_t)size;
    return names != NULL;
}

/* From a triple, as for tsm_py_to_tensors(). */
static bool to_tensor(PyObject *triple, tsm_tensor *tensor, PyObject *owner) {
    PyObject *name = NULL, *value = NULL, *dtype = NULL;
    if (!PyArg_Parse(triple, "(OOO)", &name, &value, &dtype)) return false;
    if (!(tensor->name = tsm_py_to_name(name))) return false;
    tsm_dtype wanted =
        PyArray_DescrCheck(dtype) ? tsm_py_to_dtype((PyArray_Descr *)dtype) : TSM_UNDEFINED;
    PyObject *array = tsm_py_to_input(value, wanted, name, tensor);
    bool is_kept = array && PyList_Append(owner, array) == 0;
    Py_XDECREF(array);
    return is_kept;
}

PyObject *tsm_py_to_tensors(PyObject *triples, const tsm_tensor **result, size_t *count) {
    Py_ssize_t size = PyTuple_Size(triples);
    PyObject *owner = size < 0 ? NULL : PyList_New(0);
    tsm_tensor *tensors = owner ? tsm_py_borrow_memory(owner, size, sizeof *tensors) : NULL;
    for (Py_ssize_t i = 0; tensors && i < size; i++) {
        if (!to_tensor(PyTuple_GET_ITEM(triples, i), &tensors[i], owner)) tensors = NULL;
    }
    if (!tensors) Py_CLEAR(owner);
    *result = tensors;
    *count = (size_t)size;
    return owner;
}
