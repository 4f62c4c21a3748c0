/* _core.Tensor: the fields of a Tensor that C reads. */
#include "tensor.h"

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((tsm_py_tensor *)self)->value);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((tsm_py_tensor *)self)->value);
    return 0;
}

static void free_tensor(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef members[] = {
    {"_value", T_OBJECT_EX, offsetof(tsm_py_tensor, value), 0, NULL},
    {"_requires_grad", T_BOOL, offsetof(tsm_py_tensor, requires_grad), 0, NULL},
    {0},
};

PyTypeObject tsm_py_tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Tensor",
    .tp_basicsize = sizeof(tsm_py_tensor),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = free_tensor,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_members = members,
};

PyObject *tsm_py_wrap_tensor(PyObject *array) {
    static PyTypeObject *type;
    if (!array) return NULL;
    if (!type) type = (PyTypeObject *)tsm_py_import("tensmith.tensor.tensor", "Tensor");
    tsm_py_tensor *tensor = type ? (tsm_py_tensor *)type->tp_alloc(type, 0) : NULL;
    if (!tensor) {
        Py_DECREF(array);
        return NULL;
    }
    tensor->value = array;
    return (PyObject *)tensor;
}
