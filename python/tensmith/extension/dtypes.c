/* Maps element types between tensmith and NumPy. bfloat16 and the small types come from
 * ml_dtypes, under the same names. It is imported only when a model or an array needs it. */
#include "extension.h"

/* NumPy has two numbers for some integer widths, so its types are known by kind and size. */
static const struct {
    char kind;
    int size;
    int number;
} numpy_types[] = {
    [TSM_FLOAT32] = {'f', 4, NPY_FLOAT32}, [TSM_UINT8] = {'u', 1, NPY_UINT8},
    [TSM_INT8] = {'i', 1, NPY_INT8},       [TSM_UINT16] = {'u', 2, NPY_UINT16},
    [TSM_INT16] = {'i', 2, NPY_INT16},     [TSM_INT32] = {'i', 4, NPY_INT32},
    [TSM_INT64] = {'i', 8, NPY_INT64},     [TSM_BOOL] = {'b', 1, NPY_BOOL},
    [TSM_FLOAT16] = {'f', 2, NPY_FLOAT16}, [TSM_FLOAT64] = {'f', 8, NPY_FLOAT64},
    [TSM_UINT32] = {'u', 4, NPY_UINT32},   [TSM_UINT64] = {'u', 8, NPY_UINT64},
};

enum { NUMPY_TYPE_COUNT = sizeof numpy_types / sizeof *numpy_types };

enum { FIRST_EXTRA = TSM_BFLOAT16, LAST_EXTRA = TSM_FLOAT6_E3M2FN };

/* A borrowed reference. */
static PyArray_Descr *extra_type(tsm_dtype dtype) {
    static PyArray_Descr *descriptors[LAST_EXTRA + 1];
    if (descriptors[dtype]) return descriptors[dtype];
    PyObject *scalar_type = tsm_py_import("ml_dtypes", tsm_dtype_name(dtype));
    if (scalar_type) PyArray_DescrConverter(scalar_type, &descriptors[dtype]);
    Py_XDECREF(scalar_type);
    return descriptors[dtype];
}

static tsm_dtype find_extra_type(int number) {
    for (int dtype = FIRST_EXTRA; dtype <= LAST_EXTRA; dtype++) {
        PyArray_Descr *known = extra_type((tsm_dtype)dtype);
        if (!known) PyErr_Clear(); /* Without ml_dtypes, this is some other type. */
        if (known && known->type_num == number) return (tsm_dtype)dtype;
    }
    return TSM_UNDEFINED;
}

PyObject *tsm_py_from_dtype(tsm_dtype dtype) {
    if ((int)dtype >= FIRST_EXTRA && (int)dtype <= LAST_EXTRA) {
        return Py_XNewRef((PyObject *)extra_type(dtype));
    }
    if (dtype == TSM_STRING) return (PyObject *)PyArray_DescrFromType(NPY_OBJECT);
    if ((unsigned)dtype >= NUMPY_TYPE_COUNT || !numpy_types[dtype].size) Py_RETURN_NONE;
    return (PyObject *)PyArray_DescrFromType(numpy_types[dtype].number);
}

tsm_dtype tsm_py_to_dtype(PyArray_Descr *descriptor) {
    if (PyTypeNum_ISUSERDEF(descriptor->type_num)) return find_extra_type(descriptor->type_num);
    if (descriptor->kind && strchr("OSTU", descriptor->kind)) return TSM_STRING;
    for (int dtype = 1; dtype < NUMPY_TYPE_COUNT; dtype++) {
        if (numpy_types[dtype].kind == descriptor->kind &&
            numpy_types[dtype].size == PyDataType_ELSIZE(descriptor)) {
            return (tsm_dtype)dtype;
        }
    }
    return TSM_UNDEFINED;
}
