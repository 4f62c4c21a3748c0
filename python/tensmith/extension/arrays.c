/* Passes tensors between NumPy and the library without copying. An input that the library cannot
 * read as it lies goes through tensmith._convert, which holds the rules for conversion. */
#include "extension.h"

/* ---- From NumPy ----------------------------------------------------------------------------- */

static bool describe_array(PyArrayObject *array, tsm_dtype dtype, PyObject *name,
                           tsm_tensor *tensor) {
    int rank = PyArray_NDIM(array);
    if (dtype == TSM_UNDEFINED) {
        tsm_py_fail(TSM_INVALID_INPUT, "\"%S\" is %S, which tensmith cannot compute with", name,
                    PyArray_DESCR(array));
        return false;
    }
    if (rank > TSM_MAX_RANK) {
        tsm_py_fail(TSM_INVALID_INPUT, "\"%S\" has %d axes; the limit is %d", name, rank,
                    TSM_MAX_RANK);
        return false;
    }
    tensor->kind = TSM_TENSOR;
    tensor->dtype = dtype;
    tensor->rank = rank;
    for (int axis = 0; axis < rank; axis++) tensor->shape[axis] = PyArray_DIM(array, axis);
    tensor->data = PyArray_DATA(array);
    return true;
}

/* The type as which the library can read `value` where it lies, if any. */
static tsm_dtype readable_dtype(PyObject *value) {
    if (!PyArray_Check(value)) return TSM_UNDEFINED;
    PyArrayObject *array = (PyArrayObject *)value;
    return PyArray_ISCARRAY_RO(array) ? tsm_py_to_dtype(PyArray_DESCR(array)) : TSM_UNDEFINED;
}

static PyObject *convert(PyObject *value, tsm_dtype wanted, PyObject *name) {
    PyObject *to_array = tsm_py_import("tensmith._convert", "to_array");
    if (!to_array) return NULL;
    PyObject *array =
        PyObject_CallFunction(to_array, "ONO", value, tsm_py_from_dtype(wanted), name);
    Py_DECREF(to_array);
    return array;
}

PyObject *tsm_py_to_input(PyObject *value, tsm_dtype wanted, PyObject *name, tsm_tensor *tensor) {
    tsm_dtype dtype = readable_dtype(value);
    bool ready = dtype != TSM_UNDEFINED && dtype != TSM_STRING && dtype == wanted;
    PyObject *array = ready ? Py_NewRef(value) : convert(value, wanted, name);
    if (!array) return NULL;
    if (!ready) dtype = readable_dtype(array);
    if (dtype == TSM_STRING)
        Py_SETREF(array, tsm_py_point_at_strings((PyArrayObject *)array, name));
    if (array && !describe_array((PyArrayObject *)array, dtype, name, tensor)) Py_CLEAR(array);
    return array;
}

bool tsm_py_to_output(PyObject *value, PyObject *name, tsm_tensor *tensor) {
    PyArrayObject *array = (PyArrayObject *)value;
    const char *lacking = NULL;
    if (!PyArray_Check(value)) {
        lacking = "a NumPy array";
    } else if (!PyArray_ISWRITEABLE(array)) {
        lacking = "writable";
    } else if (!PyArray_ISCARRAY(array)) {
        lacking = "C-contiguous, aligned and in native byte order";
    } else {
        return describe_array(array, tsm_py_to_dtype(PyArray_DESCR(array)), name, tensor);
    }
    tsm_py_fail(TSM_INVALID_INPUT, "the array for output \"%S\" must be %s", name, lacking);
    return false;
}

/* ---- To NumPy ------------------------------------------------------------------------------- */

/* The base of a result. Unlike a capsule it offers a buffer, without which NumPy refuses to make an
 * array writable again once it has been read-only. */
typedef struct {
    PyObject ob_base;
    void *data;
    Py_ssize_t size;
} memory;

static void free_memory(PyObject *self) {
    tsm_free(((memory *)self)->data);
    PyObject_Free(self);
}

static int view_memory(PyObject *self, Py_buffer *view, int flags) {
    const memory *owner = (memory *)self;
    return PyBuffer_FillInfo(view, self, owner->data, owner->size, /*readonly=*/0, flags);
}

static PyBufferProcs memory_buffer = {.bf_getbuffer = view_memory};

PyTypeObject tsm_py_memory_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Memory",
    .tp_basicsize = sizeof(memory),
    .tp_dealloc = free_memory,
    .tp_as_buffer = &memory_buffer,
};

static PyObject *view_tensor(const tsm_tensor *tensor) {
    npy_intp shape[TSM_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) shape[axis] = tensor->shape[axis];
    PyObject *dtype = tsm_py_from_dtype(tensor->dtype);
    if (!dtype) return NULL;
    if (dtype == Py_None) {
        Py_DECREF(dtype);
        return tsm_py_fail(TSM_UNSUPPORTED, "NumPy cannot hold %s", tsm_dtype_name(tensor->dtype));
    }
    /* For an empty result with no data NumPy allocates, and reads any flag as Fortran order. */
    int flags = tensor->data ? NPY_ARRAY_CARRAY : 0;
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)dtype, tensor->rank, shape, NULL,
                                tensor->data, flags, NULL);
}

PyObject *tsm_py_view_tensor(const tsm_tensor *tensor, PyObject *owner) {
    if (tensor->dtype == TSM_STRING) return tsm_py_from_strings(tensor);
    PyObject *array = view_tensor(tensor);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *from_container(const tsm_tensor *container, PyObject *owner) {
    PyObject *parts = PyList_New((Py_ssize_t)container->part_count);
    for (size_t i = 0; parts && i < container->part_count; i++) {
        PyObject *part = tsm_py_view_tensor((const tsm_tensor *)container->data + i, owner);
        PyList_SET_ITEM(parts, (Py_ssize_t)i, part);
        if (!part) Py_CLEAR(parts);
    }
    if (!parts || container->kind == TSM_SEQUENCE) return parts;
    PyObject *to_maps = tsm_py_import("tensmith._convert", "to_maps");
    PyObject *maps = to_maps ? PyObject_CallOneArg(to_maps, parts) : NULL;
    Py_XDECREF(to_maps);
    Py_DECREF(parts);
    return maps;
}

PyObject *tsm_py_take_tensor(tsm_tensor *tensor) {
    if (tensor->kind == TSM_NOTHING) Py_RETURN_NONE;
    memory *owner = PyObject_New(memory, &tsm_py_memory_type);
    PyObject *value = NULL;
    if (owner) {
        bool is_tensor = tensor->kind == TSM_TENSOR;
        owner->data = tensor->data;
        owner->size = is_tensor ? (Py_ssize_t)tsm_dtype_size(tensor->dtype) : 0;
        for (int axis = 0; axis < tensor->rank; axis++) owner->size *= tensor->shape[axis];
        value = (is_tensor ? tsm_py_view_tensor : from_container)(tensor, (PyObject *)owner);
        Py_DECREF(owner);
    } else {
        tsm_free(tensor->data);
    }
    tensor->data = NULL;
    return value;
}

static PyObject *from_shape(const tsm_tensor_info *info) {
    if (info->rank < 0) Py_RETURN_NONE;
    PyObject *shape = PyTuple_New(info->rank);
    for (int axis = 0; shape && axis < info->rank; axis++) {
        PyObject *extent = info->shape[axis] >= 0
                               ? PyLong_FromLongLong(info->shape[axis])
                               : tsm_py_from_name(info->symbols ? info->symbols[axis] : NULL);
        PyTuple_SET_ITEM(shape, axis, extent);
        if (!extent) Py_CLEAR(shape);
    }
    return shape;
}

PyObject *tsm_py_from_info(const tsm_tensor_info *info) {
    PyObject *name = tsm_py_from_name(info->name);
    PyObject *dtype = name ? tsm_py_from_dtype(info->dtype) : NULL;
    PyObject *shape = dtype ? from_shape(info) : NULL;
    if (info->kind == TSM_TENSOR && !info->is_optional)
        return Py_BuildValue("NNN", name, dtype, shape);
    PyObject *key_dtype = shape ? tsm_py_from_dtype(info->key_dtype) : NULL;
    return Py_BuildValue("NNNiNN", name, dtype, shape, (int)info->kind, key_dtype,
                         PyBool_FromLong(info->is_optional));
}
