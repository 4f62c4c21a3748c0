/* Runs what the JIT has recorded. tensmith.jit.trace makes these objects, and says what they mean.
 * The conventions are those of extension.h. */
#ifndef TSM_EXTENSION_SEGMENT_H
#define TSM_EXTENSION_SEGMENT_H

#include "extension.h"

/* ---- variant.c ------------------------------------------------------------------------------ */

extern PyTypeObject tsm_py_variant_type;

/* Gives False if the conditions of the variant `object` do not hold for `inputs`. Otherwise it
 * gives the outcome: None, NotImplemented, or else the results or, unless `runs`, True. */
PyObject *tsm_py_run_variant(PyObject *object, PyObject *const *inputs, Py_ssize_t count,
                             bool runs);

/* ---- segment.c ------------------------------------------------------------------------------ */

extern PyTypeObject tsm_py_segment_type;

#endif
