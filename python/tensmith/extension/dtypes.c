/* Maps element types between tensmith and NumPy. bfloat16 is ml_dtypes', which is imported only
 * when a model or an array needs it. */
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

/* A borrowed reference. */
static PyArray_Descr *bfloat16(void) {
    static PyArray_Descr *descriptor;
    if (descriptor) return descriptor;
    PyObject *scalar_type = tsm_py_import("ml_dtypes", "bfloat16");
    if (scalar_type) PyArray_DescrConverter(scalar_type, &descriptor);
    Py_XDECREF(scalar_type);
    return descriptor;
}

PyObject *tsm_py_from_dtype(tsm_dtype dtype) {
    if (dtype == TSM_BFLOAT16) return Py_XNewRef((PyObject *)bfloat16());
    if (dtype == TSM_STRING) return (PyObject *)PyArray_DescrFromType(NPY_OBJECT);
    if ((unsigned)dtype >= NUMPY_TYPE_COUNT || !numpy_types[dtype].size) Py_RETURN_NONE;
    return (PyObject *)PyArray_DescrFromType(numpy_types[dtype].number);
}

tsm_dtype tsm_py_to_dtype(PyArray_Descr *descriptor) {
    if (PyTypeNum_ISUSERDEF(descriptor->type_num)) {
        PyArray_Descr *known = bfloat16();
        if (!known) PyErr_Clear(); /* Without ml_dtypes, this is some other type. */
        return known && known->type_num == descriptor->type_num ? TSM_BFLOAT16 : TSM_UNDEFINED;
    }
    if (descriptor->kind && strchr("OSTU", descriptor->kind)) return TSM_STRING;
    for (int dtype = 1; dtype < NUMPY_TYPE_COUNT; dtype++) {
        if (numpy_types[dtype].kind == descriptor->kind &&
            numpy_types[dtype].size == PyDataType_ELSIZE(descriptor)) {
            return (tsm_dtype)dtype;
        }
    }
    return TSM_UNDEFINED;
}
