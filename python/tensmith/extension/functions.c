/* What makes a type of ours pass for a Python function. _core.Jitted and _core.Operation do. */
#include "extension.h"

PyObject *tsm_py_bind_function(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyObject_GetAttrString(self, "__qualname__");
}

PyMethodDef tsm_py_function_methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL}, {0}};

PyGetSetDef tsm_py_function_properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {0},
};
