/* A tsm_collectives that calls the methods of a tensmith.trainer.ranks.Ranks. The library calls it
 * without the GIL. An exception that a method raises stays set, for the trainer's call to pass on.
 */
#include "extension.h"

#include <time.h>

/* Calls a method with the GIL held. An exception that is set already, by a signal's handler that
 * cancelled the run, waits meanwhile: the other ranks must still be told. */
static int call(const tsm_py_collectives *self, const char *method, const tsm_tensor *tensor,
                int root) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    /* The array keeps the trainer's memory alive for as long as MPI may write to it. */
    PyObject *result = !tensor ? PyObject_CallMethod(self->ranks, method, NULL)
                       : root < 0
                           ? PyObject_CallMethod(self->ranks, method, "N",
                                                 tsm_py_view_tensor(tensor, self->trainer))
                           : PyObject_CallMethod(self->ranks, method, "Ni",
                                                 tsm_py_view_tensor(tensor, self->trainer), root);
    if (type) PyErr_Restore(type, value, traceback);
    Py_XDECREF(result);
    return !result;
}

static int call_with_lock(void *self, const char *method, const tsm_tensor *tensor, int root) {
    PyGILState_STATE state = PyGILState_Ensure();
    int has_failed = call(self, method, tensor, root);
    PyGILState_Release(state);
    return has_failed;
}

static int broadcast(void *self, void *data, size_t bytes, int root) {
    tsm_tensor tensor = {NULL, TSM_UINT8, 1, {(int64_t)bytes}, data};
    return call_with_lock(self, "broadcast", &tensor, root);
}

static int start_sum(void *self, void *data, size_t count, tsm_dtype dtype) {
    tsm_tensor tensor = {NULL, dtype, 1, {(int64_t)count}, data};
    return call_with_lock(self, "start_sum", &tensor, -1);
}

static int finish(void *self) { return call_with_lock(self, "finish", NULL, -1); }

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A busy thread, such as one that loads batches, holds the GIL for milliseconds at a time. So the
 * longer it takes to get, the more rarely it is asked for. */
static int advance(void *context) {
    const double shortest_pause = 2e-4, pause_per_wait = 40;
    tsm_py_collectives *self = context;
    double start = seconds();
    if (start < self->next_advance) return 0;
    PyGILState_STATE state = PyGILState_Ensure();
    double wait = seconds() - start;
    int has_failed = call(self, "advance", NULL, -1);
    PyGILState_Release(state);
    self->next_advance = seconds() + shortest_pause + pause_per_wait * wait;
    return has_failed;
}

bool tsm_py_to_collectives(PyObject *description, tsm_py_collectives *self,
                           tsm_collectives *table) {
    *table = (tsm_collectives){sizeof *table,          .context = self,    .broadcast = broadcast,
                               .start_sum = start_sum, .advance = advance, .finish = finish};
    PyObject *ranks = NULL;
    if (!PyArg_Parse(description, "(Oiii)", &ranks, &table->rank, &table->rank_count,
                     &table->ranks_on_cores)) {
        return false;
    }
    self->ranks = Py_NewRef(ranks);
    return true;
}
