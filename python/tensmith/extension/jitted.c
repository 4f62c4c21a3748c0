/* The function that tensmith.jit gives back. A call binds its arguments and tries the translations
 * of the function's entry. A hit that returns, or that declines, runs no Python of ours. Anything
 * else goes to the driver, in tensmith/jit/driver.py. */
#include "translation.h"

#include <pthread.h>
#include <structmember.h>

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *function;
    PyObject *locate; /* Gives the `site` for a function. */
    PyObject *site;   /* NULL until the first call. Its items are numbered below. */
    PyObject *attributes;
    PyObject *weak_references;
} jitted;

enum { SITE_CODE, SITE_NAMES, SITE_TRANSLATIONS, SITE_DRIVER, SITE_SIZE };
enum { PARAMETERS_ON_STACK = 16 };

typedef struct {
    PyObject *const *values;
    Py_ssize_t positional;
    PyObject *keywords; /* Their names, or NULL. Their values follow the positional ones. */
} call_arguments;

/* ---- Binding -------------------------------------------------------------------------------- */

/* The parameters come in the order of co_varnames: positional, keyword-only, *args, **kwargs. */
static Py_ssize_t named_count(const PyCodeObject *code) {
    return code->co_argcount + code->co_kwonlyargcount;
}

static Py_ssize_t parameter_count(const PyCodeObject *code) {
    return named_count(code) + !!(code->co_flags & CO_VARARGS) +
           !!(code->co_flags & CO_VARKEYWORDS);
}

static bool bind_positional(const PyCodeObject *code, const call_arguments *call,
                            PyObject **bound) {
    Py_ssize_t count = Py_MIN(call->positional, code->co_argcount);
    for (Py_ssize_t i = 0; i < count; i++) bound[i] = Py_NewRef(call->values[i]);
    if (!(code->co_flags & CO_VARARGS)) return count == call->positional;
    Py_ssize_t extra = call->positional - count;
    bound[named_count(code)] = tsm_py_tuple_of(extra ? call->values + count : NULL, extra);
    return bound[named_count(code)] != NULL;
}

static Py_ssize_t find_parameter(const PyCodeObject *code, PyObject *names, PyObject *name) {
    for (Py_ssize_t i = code->co_posonlyargcount; i < named_count(code); i++) {
        if (PyTuple_GET_ITEM(names, i) == name) return i; /* Names are nearly always interned. */
    }
    for (Py_ssize_t i = code->co_posonlyargcount; i < named_count(code); i++) {
        if (PyUnicode_Compare(PyTuple_GET_ITEM(names, i), name) == 0) return i;
    }
    return -1;
}

static bool bind_keywords(const PyCodeObject *code, PyObject *names, const call_arguments *call,
                          PyObject **bound) {
    PyObject *rest = NULL;
    if (code->co_flags & CO_VARKEYWORDS) {
        rest = bound[parameter_count(code) - 1] = PyDict_New();
        if (!rest) return false;
    }
    for (Py_ssize_t i = 0; call->keywords && i < PyTuple_GET_SIZE(call->keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(call->keywords, i);
        PyObject *value = call->values[call->positional + i];
        Py_ssize_t index = find_parameter(code, names, name);
        if (index < 0) {
            if (!rest || PyDict_SetItem(rest, name, value) < 0) return false;
        } else {
            if (bound[index]) return false;
            bound[index] = Py_NewRef(value);
        }
    }
    return true;
}

static PyObject *default_of(PyObject *function, const PyCodeObject *code, PyObject *names,
                            Py_ssize_t index) {
    if (index >= code->co_argcount) {
        PyObject *defaults = PyFunction_GetKwDefaults(function);
        return defaults ? PyDict_GetItemWithError(defaults, PyTuple_GET_ITEM(names, index)) : NULL;
    }
    PyObject *defaults = PyFunction_GetDefaults(function);
    Py_ssize_t at = defaults ? PyTuple_GET_SIZE(defaults) - (code->co_argcount - index) : -1;
    return at >= 0 ? PyTuple_GET_ITEM(defaults, at) : NULL;
}

/* False, perhaps with no exception, if the arguments do not fit. `bound` starts out as NULLs. */
static bool bind_all(PyObject *function, const PyCodeObject *code, PyObject *names,
                     const call_arguments *call, PyObject **bound) {
    if (!bind_positional(code, call, bound) || !bind_keywords(code, names, call, bound)) {
        return false;
    }
    for (Py_ssize_t i = 0; i < named_count(code); i++) {
        if (!bound[i]) bound[i] = Py_XNewRef(default_of(function, code, names, i));
        if (!bound[i]) return false;
    }
    return true;
}

/* ---- Calling -------------------------------------------------------------------------------- */

static PyObject *call_original(const jitted *self, const call_arguments *call) {
    return PyObject_Vectorcall(self->function, call->values, (size_t)call->positional,
                               call->keywords);
}

/* A request is a function and its arguments, or None for the original call. */
static PyObject *serve(const jitted *self, PyObject *request, const call_arguments *call) {
    if (request == Py_None) return call_original(self, call);
    PyObject *function, *arguments;
    if (!PyArg_ParseTuple(request, "OO!", &function, &PyTuple_Type, &arguments)) return NULL;
    return PyObject_Call(function, arguments, NULL);
}

/* The driver is a generator of requests. If one raises, the driver is just dropped. */
static PyObject *drive(const jitted *self, PyObject *driver, const call_arguments *call,
                       const tsm_py_frame *frame, tsm_py_outcome *outcome) {
    PyObject *pair = tsm_py_take_outcome(outcome);
    PyObject *state = pair ? tsm_py_tuple_of(frame->values, frame->count) : NULL;
    PyObject *requests =
        state ? PyObject_CallFunctionObjArgs(driver, self->function, state, pair, NULL) : NULL;
    Py_XDECREF(state);
    Py_XDECREF(pair);
    PyObject *answer = requests ? Py_NewRef(Py_None) : NULL;
    for (PySendResult step = PYGEN_NEXT; answer && step == PYGEN_NEXT;) {
        PyObject *given = NULL;
        step = PyIter_Send(requests, answer, &given);
        Py_SETREF(answer, given);
        if (step == PYGEN_NEXT) Py_SETREF(answer, serve(self, answer, call));
    }
    Py_XDECREF(requests);
    return answer;
}

static PyObject *run(const jitted *self, PyObject *site, const call_arguments *call,
                     PyObject *const *parameters, Py_ssize_t count) {
    tsm_py_frame frame = {self->function, parameters, count};
    tsm_py_outcome outcome;
    if (!tsm_py_run_first(PyTuple_GET_ITEM(site, SITE_TRANSLATIONS), &frame, &outcome)) return NULL;
    if (!outcome.translation || outcome.ending == TSM_PY_CONTINUES) {
        return drive(self, PyTuple_GET_ITEM(site, SITE_DRIVER), call, &frame, &outcome);
    }
    Py_DECREF(outcome.translation);
    if (outcome.ending == TSM_PY_RETURNS) return outcome.value;
    Py_DECREF(outcome.value);
    return call_original(self, call);
}

static PyObject *bind_and_run(const jitted *self, PyObject *site, const call_arguments *call) {
    const PyCodeObject *code = (PyCodeObject *)PyTuple_GET_ITEM(site, SITE_CODE);
    Py_ssize_t count = parameter_count(code);
    if (!call->keywords && call->positional == count && code->co_argcount == count) {
        return run(self, site, call, call->values, count);
    }
    PyObject *on_stack[PARAMETERS_ON_STACK] = {0};
    PyObject **bound = count <= PARAMETERS_ON_STACK
                           ? on_stack
                           : (PyObject **)PyMem_Calloc((size_t)count, sizeof(PyObject *));
    if (!bound) return PyErr_NoMemory();
    PyObject *result = NULL;
    if (bind_all(self->function, code, PyTuple_GET_ITEM(site, SITE_NAMES), call, bound)) {
        result = run(self, site, call, bound, count);
    } else if (!PyErr_Occurred()) {
        result = call_original(self, call); /* It raises CPython's own TypeError. */
    }
    for (Py_ssize_t i = 0; i < count; i++) Py_XDECREF(bound[i]);
    if (bound != on_stack) PyMem_Free((void *)bound);
    return result;
}

static bool is_site(PyObject *site) {
    if (!PyTuple_Check(site) || PyTuple_GET_SIZE(site) != SITE_SIZE) return false;
    PyObject *code = PyTuple_GET_ITEM(site, SITE_CODE), *names = PyTuple_GET_ITEM(site, SITE_NAMES);
    return PyCode_Check(code) && PyTuple_Check(names) &&
           PyTuple_GET_SIZE(names) >= named_count((PyCodeObject *)code) &&
           PyList_Check(PyTuple_GET_ITEM(site, SITE_TRANSLATIONS));
}

/* A function's code can be replaced, as reloaders do. */
static PyObject *current_site(jitted *self) {
    PyObject *code = PyFunction_GetCode(self->function);
    if (self->site && PyTuple_GET_ITEM(self->site, SITE_CODE) == code) return Py_NewRef(self->site);
    PyObject *site = PyObject_CallOneArg(self->locate, self->function);
    if (site && !is_site(site)) {
        PyErr_BadArgument();
        Py_CLEAR(site);
    }
    if (site) Py_XSETREF(self->site, Py_NewRef(site));
    return site;
}

/* A recursion through a jitted function takes C's stack, as one of plain functions does not. So a
 * program's recursion limit may be far more than the stack has room for. */
static bool is_stack_nearly_full(void) {
#ifdef __linux__
    enum { RESERVE_BYTES = 256 << 10 };
    static _Thread_local struct {
        bool is_known;
        void *end;
        size_t reserve;
    } stack;
    pthread_attr_t attributes;
    if (!stack.is_known && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        size_t bytes = 0;
        pthread_attr_getstack(&attributes, &stack.end, &bytes);
        pthread_attr_destroy(&attributes);
        stack.reserve = Py_MIN(bytes / 4, (size_t)RESERVE_BYTES);
    }
    stack.is_known = true;
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.end < stack.reserve;
#else
    return false;
#endif
}

static PyObject *vectorcall(PyObject *object, PyObject *const *values, size_t count,
                            PyObject *keywords) {
    jitted *self = (jitted *)object;
    if (is_stack_nearly_full()) {
        return PyErr_Format(PyExc_RecursionError, "a recursion through %R has filled the stack",
                            object);
    }
    PyObject *site = current_site(self);
    if (!site) return NULL;
    call_arguments call = {values, PyVectorcall_NARGS(count), keywords};
    PyObject *result = bind_and_run(self, site, &call);
    Py_DECREF(site);
    return result;
}

/* ---- The type ------------------------------------------------------------------------------- */

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *function, *locate;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyFunction_Type, &function, &locate)) return NULL;
    jitted *self = (jitted *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->vectorcall = vectorcall;
    self->function = Py_NewRef(function);
    self->locate = Py_NewRef(locate);
    return (PyObject *)self;
}

static int traverse(jitted *self, visitproc visit, void *arg) {
    Py_VISIT(self->function);
    Py_VISIT(self->locate);
    Py_VISIT(self->site);
    Py_VISIT(self->attributes);
    return 0;
}

static int clear(jitted *self) {
    Py_CLEAR(self->site);
    Py_CLEAR(self->attributes);
    return 0;
}

static void destroy(jitted *self) {
    PyObject_GC_UnTrack(self);
    if (self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
    clear(self);
    Py_DECREF(self->function);
    Py_DECREF(self->locate);
    Py_TYPE(self)->tp_free(self);
}

/* What the wrapper lacks, such as __code__ and __defaults__, is the function's. */
static PyObject *get_attribute(jitted *self, PyObject *name) {
    PyObject *value = PyObject_GenericGetAttr((PyObject *)self, name);
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return value;
    PyErr_Clear();
    return PyObject_GetAttr(self->function, name);
}

static PyObject *represent(jitted *self) {
    return PyUnicode_FromFormat("<jitted %R>", self->function);
}

static PyMemberDef members[] = {
    {"_function", T_OBJECT_EX, offsetof(jitted, function), READONLY, NULL},
    {"_locate", T_OBJECT_EX, offsetof(jitted, locate), READONLY, NULL},
    {0},
};

PyTypeObject tsm_py_jitted_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tensmith._core.Jitted",
    .tp_basicsize = sizeof(jitted),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = create,
    .tp_traverse = (traverseproc)traverse,
    .tp_clear = (inquiry)clear,
    .tp_dealloc = (destructor)destroy,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(jitted, vectorcall),
    .tp_dictoffset = offsetof(jitted, attributes),
    .tp_weaklistoffset = offsetof(jitted, weak_references),
    .tp_descr_get = tsm_py_bind_function,
    .tp_getattro = (getattrofunc)get_attribute,
    .tp_repr = (reprfunc)represent,
    .tp_methods = tsm_py_function_methods,
    .tp_members = members,
    .tp_getset = tsm_py_function_properties,
};
