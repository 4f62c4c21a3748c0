/* _core.Model, which owns one share of a tsm_model. */
#include "extension.h"

PyObject *tsm_py_take_model(tsm_model *model) {
    tsm_py_model *self = PyObject_New(tsm_py_model, &tsm_py_model_type);
    if (!self) {
        tsm_model_close(model);
        return NULL;
    }
    self->model = model;
    return (PyObject *)self;
}

static void close_model(PyObject *self) {
    tsm_model_close(((tsm_py_model *)self)->model);
    PyObject_Free(self);
}

static PyObject *load(PyObject *Py_UNUSED(type), PyObject *path) {
    PyObject *encoded = NULL;
    if (!PyUnicode_FSConverter(path, &encoded)) return NULL;
    tsm_model *model = NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_model_load(PyBytes_AS_STRING(encoded), NULL, &model, &error);
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

static PyObject *parse(PyObject *Py_UNUSED(type), PyObject *serialized) {
    Py_buffer bytes;
    if (PyObject_GetBuffer(serialized, &bytes, PyBUF_SIMPLE) < 0) return NULL;
    tsm_model *model = NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_model_parse(bytes.buf, (size_t)bytes.len, NULL, &model, &error);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&bytes);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

static PyObject *save(tsm_py_model *self, PyObject *arguments) {
    PyObject *path = NULL;
    int external_data = 0;
    if (!PyArg_ParseTuple(arguments, "O&p", PyUnicode_FSConverter, &path, &external_data)) {
        return NULL;
    }
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_model_save(self->model, PyBytes_AS_STRING(path), external_data, &error);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    return tsm_py_none_or_raise(status, &error);
}

static PyObject *serialize(tsm_py_model *self, PyObject *Py_UNUSED(nothing)) {
    void *bytes = NULL;
    size_t size = 0;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_model_serialize(self->model, &bytes, &size, &error);
    PyEval_RestoreThread(thread);
    if (status != TSM_OK) return tsm_py_raise(&error);
    PyObject *serialized = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    tsm_free(bytes);
    return serialized;
}

static PyObject *describe(tsm_py_model *self, PyObject *Py_UNUSED(nothing)) {
    char *json = NULL;
    tsm_error error;
    if (tsm_model_describe(self->model, &json, &error) != TSM_OK) return tsm_py_raise(&error);
    return tsm_py_take_json(json);
}

static PyObject *to_dot(tsm_py_model *self, PyObject *Py_UNUSED(nothing)) {
    char *dot = NULL;
    tsm_error error;
    if (tsm_model_to_dot(self->model, &dot, &error) != TSM_OK) return tsm_py_raise(&error);
    return tsm_py_take_text(dot);
}

static PyObject *initializers(tsm_py_model *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *infos = PyList_New(0);
    tsm_tensor_info info;
    for (size_t i = 0; infos && tsm_model_initializer_at(self->model, i, &info); i++) {
        PyObject *item = tsm_py_from_info(&info);
        if (!item || PyList_Append(infos, item) < 0) Py_CLEAR(infos);
        Py_XDECREF(item);
    }
    return infos;
}

static PyObject *read_initializer(tsm_py_model *self, PyObject *number) {
    size_t index = PyLong_AsSize_t(number);
    if (PyErr_Occurred()) return NULL;
    tsm_tensor tensor;
    tsm_error error;
    tsm_status status = tsm_model_read_initializer(self->model, index, &tensor, &error);
    return status == TSM_OK ? tsm_py_take_tensor(&tensor) : tsm_py_raise(&error);
}

static PyObject *with_initializers(tsm_py_model *self, PyObject *triples) {
    const tsm_tensor *tensors = NULL;
    size_t count = 0;
    PyObject *owner = tsm_py_to_tensors(triples, &tensors, &count);
    if (!owner) return NULL;
    tsm_model *model = NULL;
    tsm_error error;
    tsm_status status = tsm_model_with_initializers(self->model, tensors, count, &model, &error);
    Py_DECREF(owner);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

static PyMethodDef methods[] = {
    {"initializers", TSM_PY_METHOD(initializers), METH_NOARGS, NULL},
    {"read_initializer", TSM_PY_METHOD(read_initializer), METH_O, NULL},
    {"with_initializers", TSM_PY_METHOD(with_initializers), METH_O, NULL},
    {"load", load, METH_O | METH_STATIC, NULL},
    {"parse", parse, METH_O | METH_STATIC, NULL},
    {"save", TSM_PY_METHOD(save), METH_VARARGS, NULL},
    {"serialize", TSM_PY_METHOD(serialize), METH_NOARGS, NULL},
    {"describe", TSM_PY_METHOD(describe), METH_NOARGS, NULL},
    {"to_dot", TSM_PY_METHOD(to_dot), METH_NOARGS, NULL},
    {"export", TSM_PY_METHOD(tsm_py_model_export), METH_VARARGS, NULL},
    {0},
};

PyTypeObject tsm_py_model_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Model",
    .tp_basicsize = sizeof(tsm_py_model),
    .tp_dealloc = close_model,
    .tp_methods = methods,
};
