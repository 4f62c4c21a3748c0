/* The part of tensmith.Tensor that is in C: what an operation does when it has run before. All else
 * is in the package tensmith.tensor. The conventions are those of extension.h. */
#ifndef TSM_EXTENSION_TENSOR_H
#define TSM_EXTENSION_TENSOR_H

#include "extension.h"

/* It must follow Python.h. */
#include <structmember.h>

/* ---- tensor.c ------------------------------------------------------------------------------- */

/* The base of tensmith.Tensor. Tapes share its array, so that is replaced and not written to. */
typedef struct {
    PyObject ob_base;
    PyObject *value; /* A dense ndarray; or anything else, if the tensor is recorded. */
    char requires_grad;
} tsm_py_tensor;

extern PyTypeObject tsm_py_tensor_type;

/* A tensmith.Tensor that takes over the reference to `array`, even if it fails. NULL passes. */
PyObject *tsm_py_wrap_tensor(PyObject *array);

/* ---- program.c ------------------------------------------------------------------------------ */

/* One input of a program. */
typedef struct {
    PyObject *source; /* As it was given: a Tensor, an ndarray or a number. */
    PyObject *array;  /* NULL for a number. */
    tsm_dtype dtype;
    union {
        double real;
        int64_t integer;
        bool truth;
    };
} tsm_py_operand;

enum { TSM_PY_INLINE_OPERANDS = 8 };

/* It holds references, since the GIL may be released while they are read. */
typedef struct {
    tsm_py_operand *items;
    size_t count, capacity;
    bool wants_gradient;
    tsm_py_operand inline_items[TSM_PY_INLINE_OPERANDS];
} tsm_py_operands;

void tsm_py_start_operands(tsm_py_operands *operands);
void tsm_py_release_operands(tsm_py_operands *operands);

typedef enum {
    TSM_PY_FAILED,
    TSM_PY_ADDED,
    TSM_PY_RECORDED, /* It is a Tensor with no elements. */
    TSM_PY_FOREIGN   /* It is no Tensor, dense ndarray, bool, float or int64. */
} tsm_py_reading;

tsm_py_reading tsm_py_add_operand(tsm_py_operands *operands, PyObject *value);

/* The base of tensmith.tensor.program.Program. */
extern PyTypeObject tsm_py_program_type;

/* Runs the Program `object`. Gives Tensors, packed as it says, and on the tape if an operand wants
 * a gradient. If `may_overwrite`, the caller is about to replace the first operand's array with the
 * first output, which has its type and shape. */
PyObject *tsm_py_run_program(PyObject *object, const tsm_py_operands *operands, bool may_overwrite);

/* ---- operation.c ---------------------------------------------------------------------------- */

extern PyTypeObject tsm_py_operation_type;

/* Adds the module's `programs` and `active_recording`. */
bool tsm_py_add_operation_state(PyObject *module);

#endif
