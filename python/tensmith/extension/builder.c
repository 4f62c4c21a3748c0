/* _core.Builder, which owns a tsm_builder or borrows one of its subgraphs. It keeps the GIL while
 * it is in the library, so that threads take turns. */
#include "extension.h"

typedef struct {
    PyObject ob_base;
    tsm_builder *builder;
    PyObject *root; /* Of a subgraph, which it keeps alive; otherwise NULL. */
} builder_object;

/* Takes over `builder`, which is closed on failure. */
static PyObject *take_builder(tsm_builder *builder, PyObject *root) {
    builder_object *self = PyObject_New(builder_object, &tsm_py_builder_type);
    if (!self) {
        tsm_builder_close(builder);
        return NULL;
    }
    self->builder = builder;
    self->root = Py_XNewRef(root);
    return (PyObject *)self;
}

static PyObject *create(PyTypeObject *Py_UNUSED(type), PyObject *arguments,
                        PyObject *Py_UNUSED(keywords)) {
    int opset = 0;
    if (!PyArg_ParseTuple(arguments, "i", &opset)) return NULL;
    tsm_builder *builder = NULL;
    tsm_error error;
    if (tsm_builder_create(opset, NULL, &builder, &error) != TSM_OK) return tsm_py_raise(&error);
    return take_builder(builder, NULL);
}

static PyObject *extending(PyObject *Py_UNUSED(type), PyObject *arguments) {
    tsm_py_model *model = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", &tsm_py_model_type, &model)) return NULL;
    tsm_builder *builder = NULL;
    tsm_error error;
    tsm_status status = tsm_builder_extend(model->model, NULL, &builder, &error);
    return status == TSM_OK ? take_builder(builder, NULL) : tsm_py_raise(&error);
}

static void close_builder(PyObject *object) {
    builder_object *self = (builder_object *)object;
    tsm_builder_close(self->builder);
    Py_XDECREF(self->root);
    PyObject_Free(self);
}

/* ---- Arguments ------------------------------------------------------------------------------ */

typedef struct {
    tsm_tensor_info info;
    int64_t shape[TSM_MAX_RANK];
    const char *symbols[TSM_MAX_RANK];
} declaration;

static bool declare_shape(PyObject *shape, declaration *declared) {
    if (!PyTuple_Check(shape) || PyTuple_GET_SIZE(shape) > TSM_MAX_RANK) {
        tsm_py_fail(TSM_INVALID_ARGUMENT, "shape %.200R has more than %d axes", shape,
                    TSM_MAX_RANK);
        return false;
    }
    declared->info.rank = (int)PyTuple_GET_SIZE(shape);
    for (int axis = 0; axis < declared->info.rank; axis++) {
        PyObject *extent = PyTuple_GET_ITEM(shape, axis);
        if (extent == Py_None || PyUnicode_Check(extent)) {
            declared->shape[axis] = -1;
            if (!tsm_py_to_optional_name(extent, &declared->symbols[axis])) return false;
        } else if ((declared->shape[axis] = PyLong_AsLongLong(extent)) == -1 && PyErr_Occurred()) {
            PyErr_Clear();
            tsm_py_fail(TSM_INVALID_ARGUMENT, "%.200R is not an extent, a symbol or None", extent);
            return false;
        }
    }
    return true;
}

/* From the arguments (name, dtype, shape), any of which may be None. */
static bool declare(PyObject *arguments, declaration *declared) {
    *declared = (declaration){{.rank = -1, .shape = declared->shape, .symbols = declared->symbols}};
    PyObject *dtype = NULL, *shape = NULL;
    if (!PyArg_ParseTuple(arguments, "O&OO", tsm_py_to_optional_name, &declared->info.name, &dtype,
                          &shape)) {
        return false;
    }
    if (PyArray_DescrCheck(dtype)) declared->info.dtype = tsm_py_to_dtype((PyArray_Descr *)dtype);
    if (dtype != Py_None && declared->info.dtype == TSM_UNDEFINED) {
        tsm_py_fail(TSM_UNSUPPORTED, "tensmith cannot compute with %S", dtype);
        return false;
    }
    return shape == Py_None || declare_shape(shape, declared);
}

/* An attribute that is a tensor or a list of numbers. */
static bool to_array_attribute(PyObject *owner, PyObject *name, PyObject *value,
                               tsm_attribute *attribute) {
    tsm_dtype dtype = attribute->kind == TSM_ATTRIBUTE_FLOATS ? TSM_FLOAT32 : TSM_INT64;
    bool is_list = attribute->kind != TSM_ATTRIBUTE_TENSOR;
    tsm_tensor *tensor = tsm_py_borrow_memory(owner, 1, sizeof *tensor);
    PyObject *array =
        tensor ? tsm_py_to_input(value, is_list ? dtype : TSM_UNDEFINED, name, tensor) : NULL;
    bool is_kept = array && PyList_Append(owner, array) == 0;
    if (is_kept) attribute->count = (size_t)PyArray_SIZE((PyArrayObject *)array);
    Py_XDECREF(array);
    if (!is_kept) return false;
    if (!is_list) {
        attribute->tensor = tensor;
    } else if (dtype == TSM_FLOAT32) {
        attribute->floats = tensor->data;
    } else {
        attribute->integers = tensor->data;
    }
    return true;
}

/* From the tuple (name, kind, value). */
static bool to_attribute(PyObject *owner, PyObject *triple, tsm_attribute *attribute) {
    PyObject *name = NULL, *value = NULL;
    int kind = 0;
    if (!PyArg_Parse(triple, "(OiO)", &name, &kind, &value)) return false;
    if (!tsm_py_to_optional_name(name, &attribute->name)) return false;
    attribute->kind = (tsm_attribute_kind)kind;
    switch (attribute->kind) {
    case TSM_ATTRIBUTE_FLOAT: return PyArg_Parse(value, "f", &attribute->real);
    case TSM_ATTRIBUTE_INTEGER: attribute->integer = PyLong_AsLongLong(value); break;
    case TSM_ATTRIBUTE_STRING: return tsm_py_to_optional_name(value, &attribute->string);
    case TSM_ATTRIBUTE_STRINGS:
        return tsm_py_to_names(owner, value, &attribute->strings, &attribute->count);
    case TSM_ATTRIBUTE_TENSOR:
    case TSM_ATTRIBUTE_FLOATS:
    case TSM_ATTRIBUTE_INTEGERS: return to_array_attribute(owner, name, value, attribute);
    case TSM_ATTRIBUTE_GRAPH:
        if (Py_IS_TYPE(value, &tsm_py_builder_type))
            attribute->graph = ((builder_object *)value)->builder;
        break;
    }
    return !PyErr_Occurred();
}

static bool to_node(PyObject *owner, PyObject *arguments, tsm_node_info *node) {
    PyObject *inputs = NULL, *outputs = NULL, *triples = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&OOO!", tsm_py_to_optional_name, &node->operator_name,
                          tsm_py_to_optional_name, &node->domain, tsm_py_to_optional_name,
                          &node->name, &inputs, &outputs, &PyTuple_Type, &triples) ||
        !tsm_py_to_names(owner, inputs, &node->inputs, &node->input_count) ||
        !tsm_py_to_names(owner, outputs, &node->outputs, &node->output_count)) {
        return false;
    }
    Py_ssize_t count = PyTuple_GET_SIZE(triples);
    tsm_attribute *attributes = tsm_py_borrow_memory(owner, count, sizeof *attributes);
    for (Py_ssize_t i = 0; attributes && i < count; i++) {
        if (!to_attribute(owner, PyTuple_GET_ITEM(triples, i), &attributes[i])) return false;
    }
    node->attributes = attributes;
    node->attribute_count = (size_t)count;
    return attributes != NULL;
}

/* ---- Methods -------------------------------------------------------------------------------- */

static PyObject *subgraph(builder_object *self, PyObject *Py_UNUSED(nothing)) {
    tsm_builder *body = NULL;
    tsm_error error;
    if (tsm_builder_subgraph(self->builder, &body, &error) != TSM_OK) return tsm_py_raise(&error);
    return take_builder(body, self->root ? self->root : (PyObject *)self);
}

static PyObject *import_domain(builder_object *self, PyObject *arguments) {
    const char *domain = NULL;
    int version = 0;
    if (!PyArg_ParseTuple(arguments, "si", &domain, &version)) return NULL;
    tsm_error error;
    return tsm_py_none_or_raise(tsm_builder_import(self->builder, domain, version, &error), &error);
}

static PyObject *set_metadata(builder_object *self, PyObject *arguments) {
    const char *key = NULL, *value = NULL;
    if (!PyArg_ParseTuple(arguments, "ss", &key, &value)) return NULL;
    tsm_error error;
    return tsm_py_none_or_raise(tsm_builder_set_metadata(self->builder, key, value, &error),
                                &error);
}

static PyObject *add_input(builder_object *self, PyObject *arguments) {
    declaration input;
    if (!declare(arguments, &input)) return NULL;
    const char *name = NULL;
    tsm_error error;
    tsm_status status = tsm_builder_add_input(self->builder, &input.info, &name, &error);
    return status == TSM_OK ? tsm_py_from_name(name) : tsm_py_raise(&error);
}

static PyObject *add_initializer(builder_object *self, PyObject *arguments) {
    PyObject *given_name = NULL, *value = NULL;
    tsm_tensor tensor = {0};
    if (!PyArg_ParseTuple(arguments, "OO", &given_name, &value) ||
        !tsm_py_to_optional_name(given_name, &tensor.name)) {
        return NULL;
    }
    PyObject *array = tsm_py_to_input(value, TSM_UNDEFINED, given_name, &tensor);
    if (!array) return NULL;
    const char *name = NULL;
    tsm_error error;
    tsm_status status = tsm_builder_add_initializer(self->builder, &tensor, &name, &error);
    Py_DECREF(array);
    return status == TSM_OK ? tsm_py_from_name(name) : tsm_py_raise(&error);
}

static PyObject *add_converted_node(builder_object *self, PyObject *owner,
                                    const tsm_node_info *node) {
    Py_ssize_t count = (Py_ssize_t)node->output_count;
    if (!count) return tsm_py_fail(TSM_INVALID_ARGUMENT, "a node needs at least one output");
    const char **names = tsm_py_borrow_memory(owner, count, sizeof *names);
    if (!names) return NULL;
    tsm_error error;
    if (tsm_builder_add_node(self->builder, node, names, &error) != TSM_OK)
        return tsm_py_raise(&error);
    PyObject *result = PyTuple_New(count);
    for (Py_ssize_t i = 0; result && i < count; i++) {
        PyObject *name = tsm_py_from_name(names[i]);
        PyTuple_SET_ITEM(result, i, name);
        if (!name) Py_CLEAR(result);
    }
    return result;
}

static PyObject *add_node(builder_object *self, PyObject *arguments) {
    PyObject *owner = PyList_New(0), *names = NULL;
    tsm_node_info node = {0};
    if (owner && to_node(owner, arguments, &node)) names = add_converted_node(self, owner, &node);
    Py_XDECREF(owner);
    return names;
}

static PyObject *from_links(const tsm_link *links, size_t count) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < count; i++) {
        PyObject *name = tsm_py_from_name(links[i].name);
        PyObject *tensor = name ? tsm_py_from_name(links[i].tensor) : NULL;
        if (!tensor || PyDict_SetItem(dict, name, tensor) < 0) Py_CLEAR(dict);
        Py_XDECREF(tensor);
        Py_XDECREF(name);
    }
    return dict;
}

/* From a model, and a tuple of (name, tensor). */
static PyObject *inline_model(builder_object *self, PyObject *arguments) {
    tsm_py_model *model = NULL;
    PyObject *pairs = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &tsm_py_model_type, &model, &PyTuple_Type, &pairs)) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_GET_SIZE(pairs), output_count = 0;
    tsm_link *inputs = PyMem_Calloc(count, sizeof *inputs);
    if (!inputs) return PyErr_NoMemory();
    bool is_read = true;
    for (size_t i = 0; is_read && i < count; i++) {
        is_read =
            PyArg_Parse(PyTuple_GET_ITEM(pairs, (Py_ssize_t)i), "(O&O&)", tsm_py_to_optional_name,
                        &inputs[i].name, tsm_py_to_optional_name, &inputs[i].tensor);
    }
    PyObject *result = NULL;
    if (is_read) {
        const tsm_link *outputs = NULL;
        tsm_error error;
        tsm_status status = tsm_builder_inline(self->builder, model->model, inputs, count, &outputs,
                                               &output_count, &error);
        result = status == TSM_OK ? from_links(outputs, output_count) : tsm_py_raise(&error);
    }
    PyMem_Free(inputs);
    return result;
}

static PyObject *opset(builder_object *self, PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(tsm_builder_opset(self->builder));
}

static PyObject *set_opset(builder_object *self, PyObject *arguments) {
    int version = 0;
    if (!PyArg_ParseTuple(arguments, "i", &version)) return NULL;
    tsm_error error;
    return tsm_py_none_or_raise(tsm_builder_set_opset(self->builder, version, &error), &error);
}

static PyObject *clear_outputs(builder_object *self, PyObject *Py_UNUSED(nothing)) {
    tsm_error error;
    return tsm_py_none_or_raise(tsm_builder_clear_outputs(self->builder, &error), &error);
}

static PyObject *add_output(builder_object *self, PyObject *arguments) {
    declaration output;
    if (!declare(arguments, &output)) return NULL;
    tsm_error error;
    tsm_status status =
        tsm_builder_add_output(self->builder, output.info.name, &output.info, &error);
    return tsm_py_none_or_raise(status, &error);
}

static PyObject *declare_known(builder_object *self, PyObject *arguments) {
    declaration known;
    if (!declare(arguments, &known)) return NULL;
    tsm_error error;
    tsm_status status = tsm_builder_declare(self->builder, known.info.name, &known.info, &error);
    return tsm_py_none_or_raise(status, &error);
}

static PyObject *info(builder_object *self, PyObject *given_name) {
    const char *name = tsm_py_to_name(given_name);
    if (!name) return NULL;
    tsm_tensor_info found;
    tsm_error error;
    tsm_status status = tsm_builder_info(self->builder, name, &found, &error);
    return status == TSM_OK ? tsm_py_from_info(&found) : tsm_py_raise(&error);
}

static PyObject *finish(builder_object *self, PyObject *Py_UNUSED(nothing)) {
    tsm_model *model = NULL;
    tsm_error error;
    tsm_status status = tsm_builder_finish(self->builder, &model, &error);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

static PyMethodDef methods[] = {
    {"extending", extending, METH_VARARGS | METH_STATIC, NULL},
    {"inline", TSM_PY_METHOD(inline_model), METH_VARARGS, NULL},
    {"opset", TSM_PY_METHOD(opset), METH_NOARGS, NULL},
    {"set_opset", TSM_PY_METHOD(set_opset), METH_VARARGS, NULL},
    {"clear_outputs", TSM_PY_METHOD(clear_outputs), METH_NOARGS, NULL},
    {"subgraph", TSM_PY_METHOD(subgraph), METH_NOARGS, NULL},
    {"import_domain", TSM_PY_METHOD(import_domain), METH_VARARGS, NULL},
    {"set_metadata", TSM_PY_METHOD(set_metadata), METH_VARARGS, NULL},
    {"add_input", TSM_PY_METHOD(add_input), METH_VARARGS, NULL},
    {"add_initializer", TSM_PY_METHOD(add_initializer), METH_VARARGS, NULL},
    {"add_node", TSM_PY_METHOD(add_node), METH_VARARGS, NULL},
    {"add_output", TSM_PY_METHOD(add_output), METH_VARARGS, NULL},
    {"declare", TSM_PY_METHOD(declare_known), METH_VARARGS, NULL},
    {"info", TSM_PY_METHOD(info), METH_O, NULL},
    {"finish", TSM_PY_METHOD(finish), METH_NOARGS, NULL},
    {0},
};

PyTypeObject tsm_py_builder_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Builder",
    .tp_basicsize = sizeof(builder_object),
    .tp_new = create,
    .tp_dealloc = close_builder,
    .tp_methods = methods,
};
