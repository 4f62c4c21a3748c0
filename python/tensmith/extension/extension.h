/* What the files of tensmith._core share. The extension sees the library through tensmith.h alone,
 * so Python can do nothing that C cannot.
 *
 * As everywhere in CPython, a function that gives NULL or false has set an exception, and a
 * PyObject that it gives is a new reference. */
#ifndef TSM_EXTENSION_H
#define TSM_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL tsm_py_numpy_api
#ifndef TSM_PY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <stdbool.h>

#include "tensmith.h"

/* Fits a function with any of CPython's calling conventions into a PyMethodDef. */
#define TSM_PY_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- objects.c: errors, text, and calls to the package's Python ----------------------------- */

/* `module.name`, importing the module if need be. */
PyObject *tsm_py_import(const char *module, const char *name);

PyObject *tsm_py_tuple_of(PyObject *const *items, Py_ssize_t count);

/* Raise the tensmith.Error that stands for the status, and give NULL. The format is CPython's. */
PyObject *tsm_py_raise(const tsm_error *error);
PyObject *tsm_py_fail(tsm_status status, const char *format, ...);

/* What a method gives that has no result. */
PyObject *tsm_py_none_or_raise(tsm_status status, const tsm_error *error);

/* A name from a model as a str, or None for NULL. Bytes that are not UTF-8 become surrogates. */
PyObject *tsm_py_from_name(const char *name);

/* The UTF-8 of a str, valid for as long as `name` lives. */
const char *tsm_py_to_name(PyObject *name);

/* A report from the library as a str, or parsed. Both release it. */
PyObject *tsm_py_take_text(char *report);
PyObject *tsm_py_take_json(char *json);

/* ---- dtypes.c ------------------------------------------------------------------------------- */

/* The np.dtype for `dtype`, or None for one that tensmith cannot compute with. */
PyObject *tsm_py_from_dtype(tsm_dtype dtype);

/* TSM_UNDEFINED if tensmith has no such type; objects are taken for strings. Ignores the byte
 * order, and never raises. */
tsm_dtype tsm_py_to_dtype(PyArray_Descr *descriptor);

/* ---- arrays.c ------------------------------------------------------------------------------- */

extern PyTypeObject tsm_py_memory_type;

/* Points `tensor` at the elements of `value`, converted if they are not dense or not of type
 * `wanted` (TSM_UNDEFINED accepts any). Gives the array that keeps them alive. `name` is for
 * messages; `tensor->name` is left alone. */
PyObject *tsm_py_to_input(PyObject *value, tsm_dtype wanted, PyObject *name, tsm_tensor *tensor);

/* Points `tensor` at the ndarray `value`, for the library to write to. Never copies. */
bool tsm_py_to_output(PyObject *value, PyObject *name, tsm_tensor *tensor);

/* An ndarray, or for a container a list, a dict or None, that takes over the data that the library
 * allocated for `tensor`. Whether or not it succeeds, `tensor->data` is NULL afterwards. */
PyObject *tsm_py_take_tensor(tsm_tensor *tensor);

/* An array over the elements of `tensor`, which `owner` keeps alive. */
PyObject *tsm_py_view_tensor(const tsm_tensor *tensor, PyObject *owner);

/* The tuple (name, dtype, shape), with a str or None for an extent chosen at run time. For what is
 * not a plain tensor it goes on with (kind, key_dtype, is_optional). */
PyObject *tsm_py_from_info(const tsm_tensor_info *info);

/* ---- containers.c --------------------------------------------------------------------------- */

/* tsm_py_to_input(), for an input of any kind. Gives the object that keeps its parts alive. */
PyObject *tsm_py_to_declared(PyObject *value, const tsm_tensor_info *info, PyObject *name,
                             tsm_tensor *tensor);

/* ---- strings.c ------------------------------------------------------------------------------ */

/* An array of pointers to the text of `objects`, a dense array that nothing else can change. It
 * keeps them alive. `name` is for messages. */
PyObject *tsm_py_point_at_strings(PyArrayObject *objects, PyObject *name);

/* An array of str objects. It borrows nothing from `tensor`. */
PyObject *tsm_py_from_strings(const tsm_tensor *tensor);

/* ---- arguments.c ----------------------------------------------------------------------------- */

/* Zeroed memory that lasts as long as the list `owner`. */
void *tsm_py_borrow_memory(PyObject *owner, Py_ssize_t count, size_t element_bytes);

/* Reads a tuple of str or None into such memory. It borrows their text. */
bool tsm_py_to_names(PyObject *owner, PyObject *tuple, const char *const **result, size_t *count);

/* A converter for PyArg_ParseTuple's O&: the text of a str, or NULL for None. */
int tsm_py_to_optional_name(PyObject *object, void *result);

/* Reads a tuple of (name, value, dtype or None). Gives the owner of the tensors and their data. */
PyObject *tsm_py_to_tensors(PyObject *triples, const tsm_tensor **result, size_t *count);

/* ---- functions.c ----------------------------------------------------------------------------- */

/* With these an object is a method in a class, has a __dict__, and is pickled by its name. */
PyObject *tsm_py_bind_function(PyObject *self, PyObject *instance, PyObject *type);
extern PyMethodDef tsm_py_function_methods[];
extern PyGetSetDef tsm_py_function_properties[];

/* ---- dlpack.c ------------------------------------------------------------------------------- */

PyObject *tsm_py_label_bfloat16(PyObject *module, PyObject *capsule);
PyObject *tsm_py_relabel_bfloat16(PyObject *module, PyObject *capsule);

/* ---- model.c -------------------------------------------------------------------------------- */

typedef struct {
    PyObject ob_base;
    tsm_model *model;
} tsm_py_model;

extern PyTypeObject tsm_py_model_type;

/* A Model that takes over the caller's share of `model`, which is closed on failure. */
PyObject *tsm_py_take_model(tsm_model *model);

/* ---- export.c ------------------------------------------------------------------------------- */

PyObject *tsm_py_model_export(tsm_py_model *self, PyObject *arguments);

/* ---- builder.c ------------------------------------------------------------------------------ */

extern PyTypeObject tsm_py_builder_type;

/* ---- translation.c and jitted.c ------------------------------------------------------------- */

extern PyTypeObject tsm_py_translation_type;
extern PyTypeObject tsm_py_jitted_type;

/* ---- session.c and run.c -------------------------------------------------------------------- */

/* Immutable once made, and closed only by its last reference, so calls need no lock. */
typedef struct {
    PyObject ob_base;
    tsm_session *session;
    PyObject *input_infos;  /* Each input's name, optional ones too -> its tsm_tensor_info *. */
    PyObject *output_names; /* A tuple, in the model's order. */
    bool is_on_device;      /* For the JIT, so never set for a trainer. */
} tsm_py_session;

extern PyTypeObject tsm_py_session_type;

/* Fills in a new object. Whether or not it succeeds, the object can then be released. */
bool tsm_py_start_session(tsm_py_session *self, tsm_session *session);

/* Reads a tuple of (name, update or None), whose strings the result borrows. For PyMem_Free(). */
tsm_variable *tsm_py_read_variables(PyObject *pairs);

/* A tsm_watcher's function, which lets Ctrl-C stop a long loop. */
int tsm_py_handle_signals(void *context);

/* Session.run(), with `run` in the place of tsm_session_run(). */
typedef tsm_status tsm_py_runner(void *context, const tsm_tensor *inputs, size_t input_count,
                                 tsm_tensor *outputs, size_t output_count, tsm_error *error);
PyObject *tsm_py_run_with(tsm_py_session *self, PyObject *const *arguments, Py_ssize_t count,
                          tsm_py_runner *run, void *context);

PyObject *tsm_py_session_run(tsm_py_session *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *tsm_py_session_profile(tsm_py_session *self, PyObject *arguments);

/* ---- collectives.c -------------------------------------------------------------------------- */

typedef struct {
    PyObject *ranks;   /* Owned. */
    PyObject *trainer; /* Which owns this. */
    double next_advance;
} tsm_py_collectives;

/* Reads (ranks, rank, rank_count, ranks_on_cores) into `self`, which is the table's context. */
bool tsm_py_to_collectives(PyObject *description, tsm_py_collectives *self, tsm_collectives *table);

/* ---- trainer.c ------------------------------------------------------------------------------ */

extern PyTypeObject tsm_py_trainer_type;

PyObject *tsm_py_optimizer_model(PyObject *module, PyObject *fields);

#endif
