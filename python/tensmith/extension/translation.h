/* What the JIT's two types share: translation.c runs records, and jitted.c is the wrapper that a
 * user calls. tensmith/jit/records.py writes the records and says what each one means. */
#ifndef TSM_TRANSLATION_H
#define TSM_TRANSLATION_H

#include "extension.h"

/* What follows a translation. The numbers are those of records.Ending. */
typedef enum {
    TSM_PY_RETURNS,  /* Its value is the function's result. */
    TSM_PY_DECLINES, /* It did nothing, and the function's own code should run. */
    TSM_PY_CONTINUES /* Its value is the state of the frame at a break. */
} tsm_py_ending;

/* The frame at the point where a translation starts. All is borrowed. */
typedef struct {
    PyObject *function;
    PyObject *const *values;
    Py_ssize_t count;
} tsm_py_frame;

/* After a hit, both objects are set. After a miss, neither. If the segment failed, which changes
 * nothing, `value` alone is set, to the exception. The caller owns what is set. */
typedef struct {
    PyObject *translation;
    PyObject *value;
    tsm_py_ending ending;
} tsm_py_outcome;

/* Runs the first translation in the list whose guards hold. */
bool tsm_py_run_first(PyObject *translations, const tsm_py_frame *frame, tsm_py_outcome *outcome);

/* The pair (translation, value), with None for what is not set. Releases `outcome`. */
PyObject *tsm_py_take_outcome(tsm_py_outcome *outcome);

#endif
