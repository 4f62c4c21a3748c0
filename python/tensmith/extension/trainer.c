/* _core.Trainer, which owns a tsm_trainer. It is also a Session, of the model that a step runs, and
 * its run() is an evaluation. */
#include "extension.h"

typedef struct {
    tsm_py_session base; /* Its session is the trainer's. */
    tsm_trainer *trainer;
    tsm_py_collectives collectives;
} trainer_object;

static void close_trainer(PyObject *object) {
    trainer_object *self = (trainer_object *)object;
    tsm_trainer_close(self->trainer);
    Py_XDECREF(self->collectives.ranks);
    self->base.session = NULL;
    tsm_py_session_type.tp_dealloc(object);
}

/* ---- Arguments ------------------------------------------------------------------------------ */

static bool to_patterns(PyObject *owner, PyObject *names, tsm_patterns *patterns) {
    return tsm_py_to_names(owner, names, &patterns->items, &patterns->count);
}

/* A converter for O&, from the tuple of a tsm_optimizer's fields other than its weights. */
static int to_optimizer(PyObject *fields, void *result) {
    tsm_optimizer *o = result;
    *o = (tsm_optimizer)TSM_OPTIMIZER_INIT;
    return PyArg_Parse(fields, "(iIdddddddddd);an optimizer's settings must be numbers",
                       (int *)&o->algorithm, &o->variants, &o->learning_rate, &o->weight_decay,
                       &o->momentum, &o->dampening, &o->beta1, &o->beta2, &o->epsilon,
                       &o->max_weight_norm, &o->rate_decay, &o->initial_squares);
}

/* From a tuple of (patterns, fields). */
static bool to_optimizers(PyObject *owner, PyObject *pairs, tsm_trainer_options *options) {
    Py_ssize_t count = PyTuple_GET_SIZE(pairs);
    tsm_optimizer *optimizers = tsm_py_borrow_memory(owner, count, sizeof *optimizers);
    for (Py_ssize_t i = 0; optimizers && i < count; i++) {
        PyObject *names = NULL;
        if (!PyArg_Parse(PyTuple_GET_ITEM(pairs, i), "(OO&)", &names, to_optimizer,
                         &optimizers[i]) ||
            !to_patterns(owner, names, &optimizers[i].weights)) {
            return false;
        }
    }
    options->optimizers = optimizers;
    options->optimizer_count = (size_t)count;
    return optimizers != NULL;
}

/* From a tuple of (patterns, norm). */
static bool to_clippings(PyObject *owner, PyObject *pairs, tsm_trainer_options *options) {
    Py_ssize_t count = PyTuple_GET_SIZE(pairs);
    tsm_clipping *clippings = tsm_py_borrow_memory(owner, count, sizeof *clippings);
    for (Py_ssize_t i = 0; clippings && i < count; i++) {
        PyObject *names = NULL;
        if (!PyArg_Parse(PyTuple_GET_ITEM(pairs, i), "(Od)", &names, &clippings[i].max_norm) ||
            !to_patterns(owner, names, &clippings[i].weights)) {
            return false;
        }
    }
    options->clippings = clippings;
    options->clipping_count = (size_t)count;
    return clippings != NULL;
}

static bool start(trainer_object *self, tsm_model *model, tsm_trainer_options options,
                  PyObject *ranks) {
    tsm_collectives table;
    if (ranks != Py_None) {
        if (!tsm_py_to_collectives(ranks, &self->collectives, &table)) return false;
        options.collectives = &table;
    }
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_trainer_create(model, &options, &self->trainer, &error);
    PyEval_RestoreThread(thread);
    if (status != TSM_OK) return tsm_py_raise(&error);
    return tsm_py_start_session(&self->base, tsm_trainer_session(self->trainer));
}

static PyObject *create(tsm_model *model, const tsm_trainer_options *options, PyObject *ranks) {
    trainer_object *self = (trainer_object *)PyType_GenericAlloc(&tsm_py_trainer_type, 0);
    if (!self) return NULL;
    self->collectives.trainer = (PyObject *)self;
    if (!start(self, model, *options, ranks)) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *open_trainer(PyTypeObject *Py_UNUSED(type), PyObject *arguments,
                              PyObject *keywords) {
    static char *names[] = {"model",
                            "loss",
                            "optimizers",
                            "trainable",
                            "frozen",
                            "clippings",
                            "accumulation_steps",
                            "sums_gradients",
                            "loss_scale",
                            "scale_growth_interval",
                            "batch_norm",
                            "dropout",
                            "recompute",
                            "gradients",
                            "variables",
                            "threads",
                            "compile",
                            "engine",
                            "seed",
                            "memory_limit",
                            "ranks",
                            "device",
                            NULL};
    tsm_py_model *model = NULL;
    PyObject *loss = NULL, *optimizers = NULL, *trainable = NULL, *frozen = NULL, *clippings = NULL;
    PyObject *gradients = NULL, *pairs = NULL, *ranks = Py_None;
    unsigned long long seed = 0;
    tsm_options session = {sizeof session, .watcher = {tsm_py_handle_signals}};
    tsm_trainer_options options = {sizeof options, .session = &session};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!OO!OOO!ipdiiipOO!iiiK|nOs", names, &tsm_py_model_type, &model,
            &loss, &PyTuple_Type, &optimizers, &trainable, &frozen, &PyTuple_Type, &clippings,
            &options.accumulation_steps, &options.sums_gradients, &options.loss_scale,
            &options.scale_growth_interval, (int *)&options.batch_norm, (int *)&options.dropout,
            &options.recompute, &gradients, &PyTuple_Type, &pairs, &session.threads,
            (int *)&session.compile, (int *)&session.engine, &seed,
            (Py_ssize_t *)&session.memory_limit, &ranks, &session.device)) {
        return NULL;
    }
    session.seed = seed;
    tsm_variable *variables = tsm_py_read_variables(pairs);
    session.variables = variables;
    session.variable_count = (size_t)PyTuple_GET_SIZE(pairs);
    PyObject *owner = variables ? PyList_New(0) : NULL, *trainer = NULL;
    if (owner && (options.loss = tsm_py_to_name(loss)) &&
        to_optimizers(owner, optimizers, &options) && to_clippings(owner, clippings, &options) &&
        to_patterns(owner, trainable, &options.trainable) &&
        to_patterns(owner, frozen, &options.frozen) &&
        tsm_py_to_names(owner, gradients, &options.gradients, &options.gradient_count)) {
        trainer = create(model->model, &options, ranks);
    }
    Py_XDECREF(owner);
    PyMem_Free(variables);
    return trainer;
}

PyObject *tsm_py_optimizer_model(PyObject *Py_UNUSED(module), PyObject *fields) {
    tsm_optimizer optimizer;
    if (!to_optimizer(fields, &optimizer)) return NULL;
    tsm_model *model = NULL;
    tsm_error error;
    tsm_status status = tsm_optimizer_model(&optimizer, NULL, &model, &error);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

/* ---- Steps ---------------------------------------------------------------------------------- */

typedef struct {
    tsm_trainer *trainer;
    double loss;
} step_call;

static tsm_status call_step(void *context, const tsm_tensor *inputs, size_t input_count,
                            tsm_tensor *outputs, size_t output_count, tsm_error *error) {
    step_call *call = context;
    return tsm_trainer_step(call->trainer, inputs, input_count, outputs, output_count, &call->loss,
                            error);
}

static PyObject *step(trainer_object *self, PyObject *const *arguments, Py_ssize_t count) {
    step_call call = {self->trainer};
    PyObject *outputs = tsm_py_run_with(&self->base, arguments, count, call_step, &call);
    return outputs ? Py_BuildValue("dN", call.loss, outputs) : NULL;
}

static tsm_status call_evaluate(void *trainer, const tsm_tensor *inputs, size_t input_count,
                                tsm_tensor *outputs, size_t output_count, tsm_error *error) {
    return tsm_trainer_evaluate(trainer, inputs, input_count, outputs, output_count, error);
}

static PyObject *evaluate(trainer_object *self, PyObject *const *arguments, Py_ssize_t count) {
    return tsm_py_run_with(&self->base, arguments, count, call_evaluate, self->trainer);
}

static PyObject *set_optimizer(trainer_object *self, PyObject *arguments) {
    Py_ssize_t index = 0;
    tsm_optimizer optimizer;
    if (!PyArg_ParseTuple(arguments, "nO&", &index, to_optimizer, &optimizer)) return NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_trainer_set_optimizer(self->trainer, (size_t)index, &optimizer, &error);
    PyEval_RestoreThread(thread);
    return tsm_py_none_or_raise(status, &error);
}

/* ---- State ---------------------------------------------------------------------------------- */

/* A list of (name, role, array). Each array is a read-only view of the trainer's own memory. */
static PyObject *state(trainer_object *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    const tsm_tensor *tensor;
    tsm_state_role role;
    for (size_t i = 0; rows && (tensor = tsm_trainer_state_at(self->trainer, i, &role)); i++) {
        PyObject *view = tsm_py_view_tensor(tensor, (PyObject *)self);
        if (view) PyArray_CLEARFLAGS((PyArrayObject *)view, NPY_ARRAY_WRITEABLE);
        PyObject *row =
            view ? Py_BuildValue("NiN", tsm_py_from_name(tensor->name), role, view) : NULL;
        if (!row || PyList_Append(rows, row) < 0) Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static PyObject *synchronize(trainer_object *self, PyObject *Py_UNUSED(nothing)) {
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_trainer_synchronize(self->trainer, &error);
    PyEval_RestoreThread(thread);
    return tsm_py_none_or_raise(status, &error);
}

/* Brings one of those views up to date, if the state is on a device. */
static PyObject *fetch_state(trainer_object *self, PyObject *position) {
    size_t index = PyLong_AsSize_t(position);
    if (PyErr_Occurred()) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tsm_tensor *tensor = tsm_trainer_state_at(self->trainer, index, NULL);
    PyEval_RestoreThread(thread);
    if (tensor) Py_RETURN_NONE;
    return tsm_py_fail(TSM_DEVICE_FAILED,
                       "the trainer's state cannot be read from its device, which "
                       "has failed or belongs to a parent process");
}

static PyObject *set_state(trainer_object *self, PyObject *triples) {
    const tsm_tensor *tensors = NULL;
    size_t count = 0;
    PyObject *owner = tsm_py_to_tensors(triples, &tensors, &count);
    if (!owner) return NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_trainer_set_state(self->trainer, tensors, count, &error);
    PyEval_RestoreThread(thread);
    Py_DECREF(owner);
    return tsm_py_none_or_raise(status, &error);
}

static PyObject *trained_model(trainer_object *self, PyObject *arguments) {
    tsm_py_model *source = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", &tsm_py_model_type, &source)) return NULL;
    tsm_model *model = NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_trainer_model(self->trainer, source->model, &model, &error);
    PyEval_RestoreThread(thread);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

static PyObject *untrained_model(trainer_object *self, PyObject *arguments) {
    tsm_py_model *source = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", &tsm_py_model_type, &source)) return NULL;
    tsm_model *model = NULL;
    tsm_error error;
    tsm_status status = tsm_trainer_untrained_model(self->trainer, source->model, &model, &error);
    return status == TSM_OK ? tsm_py_take_model(model) : tsm_py_raise(&error);
}

static PyObject *fingerprint(trainer_object *self, PyObject *arguments) {
    tsm_py_model *source = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", &tsm_py_model_type, &source)) return NULL;
    uint64_t hash = 0;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_trainer_fingerprint(self->trainer, source->model, &hash, &error);
    PyEval_RestoreThread(thread);
    return status == TSM_OK ? PyLong_FromUnsignedLongLong(hash) : tsm_py_raise(&error);
}

static PyMethodDef methods[] = {
    {"step", TSM_PY_METHOD(step), METH_FASTCALL, NULL},
    {"run", TSM_PY_METHOD(evaluate), METH_FASTCALL, NULL},
    {"set_optimizer", TSM_PY_METHOD(set_optimizer), METH_VARARGS, NULL},
    {"state", TSM_PY_METHOD(state), METH_NOARGS, NULL},
    {"fetch_state", TSM_PY_METHOD(fetch_state), METH_O, NULL},
    {"set_state", TSM_PY_METHOD(set_state), METH_O, NULL},
    {"trained_model", TSM_PY_METHOD(trained_model), METH_VARARGS, NULL},
    {"untrained_model", TSM_PY_METHOD(untrained_model), METH_VARARGS, NULL},
    {"synchronize", TSM_PY_METHOD(synchronize), METH_NOARGS, NULL},
    {"fingerprint", TSM_PY_METHOD(fingerprint), METH_VARARGS, NULL},
    {0},
};

PyTypeObject tsm_py_trainer_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Trainer",
    .tp_base = &tsm_py_session_type,
    .tp_basicsize = sizeof(trainer_object),
    .tp_new = open_trainer,
    .tp_dealloc = close_trainer,
    .tp_methods = methods,
};
