/* The module tensmith._core: its functions and the list of its types. _core.pyi describes it. */
#define TSM_PY_IMPORTS_NUMPY
#include "segment.h"
#include "tensor.h"

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *sets = PyList_New(0);
    for (tsm_isa isa = TSM_ISA_BASELINE; sets && isa <= TSM_ISA_AVX512; isa++) {
        PyObject *set =
            Py_BuildValue("sN", tsm_isa_name(isa), PyBool_FromLong(tsm_isa_available(isa)));
        if (!set || PyList_Append(sets, set) < 0) Py_CLEAR(sets);
        Py_XDECREF(set);
    }
    return sets;
}

static PyObject *operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    const char *name;
    int since;
    for (size_t i = 0; rows && (name = tsm_operator_at(i, &since)); i++) {
        PyObject *row = Py_BuildValue("si", name, since);
        if (!row || PyList_Append(rows, row) < 0) Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static PyObject *describe_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    char *json = NULL;
    tsm_error error;
    if (tsm_disk_cache_describe(&json, &error) != TSM_OK) return tsm_py_raise(&error);
    return tsm_py_take_json(json);
}

static PyObject *clear_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    tsm_error error;
    return tsm_py_none_or_raise(tsm_disk_cache_clear(&error), &error);
}

static PyObject *describe_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    char *json = NULL;
    tsm_error error;
    PyThreadState *thread = PyEval_SaveThread();
    tsm_status status = tsm_devices_describe(&json, &error);
    PyEval_RestoreThread(thread);
    return status == TSM_OK ? tsm_py_take_json(json) : tsm_py_raise(&error);
}

static PyMethodDef functions[] = {
    {"describe_devices", describe_devices, METH_NOARGS, NULL},
    {"describe_cache", describe_cache, METH_NOARGS, NULL},
    {"clear_cache", clear_cache, METH_NOARGS, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"optimizer_model", tsm_py_optimizer_model, METH_O, NULL},
    {"operators", operators, METH_NOARGS, NULL},
    {"label_bfloat16", tsm_py_label_bfloat16, METH_O, NULL},
    {"relabel_bfloat16", tsm_py_relabel_bfloat16, METH_O, NULL},
    {0},
};

static PyTypeObject *const types[] = {&tsm_py_memory_type,
                                      &tsm_py_model_type,
                                      &tsm_py_builder_type,
                                      &tsm_py_session_type,
                                      &tsm_py_translation_type,
                                      &tsm_py_jitted_type,
                                      &tsm_py_tensor_type,
                                      &tsm_py_program_type,
                                      &tsm_py_operation_type,
                                      &tsm_py_segment_type,
                                      &tsm_py_variant_type,
                                      &tsm_py_trainer_type,
                                      NULL};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tensmith._core",
    .m_doc = "The C library, as the package's own modules use it.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    if (PyArray_ImportNumPyAPI() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "version", tsm_version()) < 0) {
        Py_CLEAR(module);
    }
    for (PyTypeObject *const *type = types; module && *type; type++) {
        if (PyModule_AddType(module, *type) < 0) Py_CLEAR(module);
    }
    if (module && !tsm_py_add_operation_state(module)) Py_CLEAR(module);
    return module;
}
