/* A trainer that is one of several ranks. Between calls, all ranks have the same state, but for
 * their accumulators and what has been set since they last met.
 *
 * A step's first run changes nothing, and its gradients are summed while it goes on. The ranks then
 * tell each other how it went, and only if it went well on all does the second run update them. */
#include <math.h>
#include <string.h>

#include "session/runner.h"
#include "session/trainer.h"

/* ---- Agreeing ---- */

typedef enum { STEPS = 1, SYNCHRONIZES } call;

/* A gradient that is not finite comes last, since that step may be tried again. -1 if none failed.
 */
static int find_culprit(const tsm_exchange *self) {
    int culprit = -1;
    for (int rank = 0; rank < self->ranks.rank_count; rank++) {
        double status = self->messages[rank].status;
        if (status != TSM_OK && status != TSM_NOT_FINITE) return rank;
        if (status != TSM_OK && culprit < 0) culprit = rank;
    }
    return culprit;
}

/* Swaps messages, and makes one rank's failure everyone's. */
static tsm_status agree(tsm_exchange *self, tsm_message own, tsm_error *error) {
    tsm_status status = tsm_swap_messages(self, own, error);
    int culprit = status == TSM_OK ? find_culprit(self) : -1;
    if (culprit < 0) return status;
    tsm_error cause = {0};
    if (culprit == self->ranks.rank)
        tsm_report(&cause, error->status, "rank %d: %s", culprit, error->message);
    tsm_send_from(self, culprit, &cause, sizeof cause);
    status = tsm_finish_sums(self, error);
    return status == TSM_OK ? tsm_pass_on(error, &cause) : status;
}

static tsm_status compare_messages(const tsm_exchange *self, tsm_error *error) {
    const tsm_message *first = self->messages;
    for (int rank = 1; rank < self->ranks.rank_count; rank++) {
        const tsm_message *other = &self->messages[rank];
        if (other->call != first->call) {
            return tsm_report(error, TSM_RANK_FAILED,
                              "of ranks 0 and %d, one takes a step and the other synchronizes; all "
                              "must make the same calls",
                              rank);
        }
        const char *difference =
            other->identity != first->identity
                ? "train different models: their nodes, losses, shapes, frozen weights or options"
            : other->settings != first->settings
                ? "would drift apart: their learning rates, or other numbers of their optimizers,"
                : NULL;
        if (difference)
            return tsm_report(error, TSM_INVALID_ARGUMENT, "ranks 0 and %d %s differ", rank,
                              difference);
    }
    return TSM_OK;
}

/* For a variable that is about to be exchanged where it is. A rank whose device has failed must
 * still take part, so that sticks in `status` until the end. */
static void bring_to_host(const tsm_trainer *trainer, const tsm_training_variable *variable,
                          tsm_status *status, tsm_error *error) {
    if (*status == TSM_OK) *status = tsm_fetch_variable(tsm_lent(trainer, variable), error);
    if (*status == TSM_OK) tsm_note_written(tsm_lent(trainer, variable));
}

/* Gives every rank the root's value of each variable that may differ on any. */
static tsm_status spread_state(tsm_trainer *trainer, int root, tsm_error *error) {
    tsm_exchange *self = trainer->exchange;
    for (int i = 0; i < trainer->variable_count; i++)
        self->flags[i] = trainer->variables[i].may_differ;
    tsm_start_sum(self, self->flags, (size_t)trainer->variable_count, TSM_FLOAT32);
    tsm_status status = tsm_finish_sums(self, error), fetched = TSM_OK;
    for (int i = 0; i < trainer->variable_count && status == TSM_OK; i++) {
        tsm_training_variable *variable = &trainer->variables[i];
        variable->may_differ = false;
        if (self->flags[i] == 0 || variable->is_accumulator || variable->is_private) continue;
        bring_to_host(trainer, variable, &fetched, error);
        tsm_send_from(self, root, variable->value.data, tsm_tensor_bytes(&variable->value));
        status = tsm_finish_sums(self, error);
    }
    return status == TSM_OK ? fetched : status;
}

static tsm_status meet(tsm_trainer *trainer, tsm_message own, tsm_error *error) {
    enum { INEXACT_BITS = 11 };
    tsm_exchange *self = trainer->exchange;
    self->has_failed = false;
    own.identity = (double)(trainer->identity >> INEXACT_BITS);
    own.settings = (double)(tsm_hash_settings(trainer) >> INEXACT_BITS);
    for (int i = 0; i < trainer->variable_count; i++)
        own.has_news += trainer->variables[i].may_differ;
    tsm_status status = agree(self, own, error);
    if (status == TSM_OK) status = compare_messages(self, error);
    for (int rank = 0; rank < self->ranks.rank_count && status == TSM_OK; rank++) {
        if (self->messages[rank].has_news != 0) return spread_state(trainer, 0, error);
    }
    return status;
}

static tsm_status average_accumulator(tsm_exchange *self, const tsm_tensor *total,
                                      tsm_error *error) {
    int64_t count = tsm_checked_count(total->rank, total->shape);
    tsm_start_sum(self, total->data, (size_t)count, total->dtype);
    tsm_status status = tsm_finish_sums(self, error);
    for (int64_t i = 0; i < count && status == TSM_OK; i++) {
        double sum = tsm_load_float(total->dtype, total->data, i);
        tsm_store_float(total->dtype, total->data, i, sum / self->ranks.rank_count);
    }
    return status;
}

tsm_status tsm_trainer_synchronize(tsm_trainer *trainer, tsm_error *error) {
    if (!trainer) return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer is NULL");
    if (!trainer->exchange) return TSM_OK;
    tsm_error unread;
    if (!error) error = &unread;
    tsm_status status = tsm_lock_trainer(trainer, error);
    if (status != TSM_OK) return status;
    status = meet(trainer, (tsm_message){SYNCHRONIZES}, error);
    tsm_status fetched = TSM_OK;
    bool has_accumulated = *(uint64_t *)tsm_progress(trainer, TSM_ACCUMULATED) != 0;
    for (int i = 0; i < trainer->variable_count && has_accumulated && status == TSM_OK; i++) {
        if (!trainer->variables[i].is_accumulator) continue;
        bring_to_host(trainer, &trainer->variables[i], &fetched, error);
        status = average_accumulator(trainer->exchange, &trainer->variables[i].value, error);
    }
    pthread_mutex_unlock(&trainer->lock);
    return status == TSM_OK ? fetched : status;
}

/* ---- How much a batch counts ---- */

static double first_extent(const tsm_trainer *trainer) {
    const tsm_ports *ports = &trainer->session->inputs;
    for (int port = 0; port < ports->count; port++) {
        for (int i = 0; i < trainer->batch_input_count; i++) {
            const tsm_tensor *given = &trainer->inputs.items[i];
            if (given->name ? strcmp(given->name, ports->infos[port].name) != 0 : i != port)
                continue;
            if (given->kind == TSM_TENSOR && given->rank > 0) return (double)given->shape[0];
        }
    }
    return 1;
}

static tsm_status read_samples(const tsm_tensor *samples, double *count, tsm_error *error) {
    tsm_tensor_info scalar = {samples->name};
    tsm_status status = tsm_check_input(samples, &scalar, error);
    if (status != TSM_OK) return status;
    bool is_number = tsm_dtype_is(samples->dtype, TSM_NUMBER);
    double given = is_number ? tsm_load_float(samples->dtype, samples->data, 0) : NAN;
    if (given >= 0 && given <= 0x1p53) {
        *count = given;
        return TSM_OK;
    }
    return tsm_report(error, TSM_INVALID_INPUT,
                      "input \"%s\" is %g; it must be a number from 0 to 2^53", samples->name,
                      given);
}

tsm_status tsm_meet_for_step(tsm_trainer *trainer, const tsm_tensor *samples, tsm_status status,
                             tsm_error *error) {
    double own = first_extent(trainer), total = 0;
    if (status == TSM_OK && samples) status = read_samples(samples, &own, error);
    status = meet(trainer, (tsm_message){STEPS, status, .samples = own}, error);
    const tsm_exchange *self = trainer->exchange;
    for (int rank = 0; rank < self->ranks.rank_count; rank++) total += self->messages[rank].samples;
    trainer->share = total > 0 ? own * self->ranks.rank_count / total : 1;
    return status;
}

/* ---- Outputs: the dense summands, the tables' rows and indices, the check, and the caller's ----
 */

static bool is_from_second_run(const tsm_trainer *trainer, const char *name) {
    for (int i = 0; i < trainer->variable_count; i++) {
        const tsm_training_variable *variable = &trainer->variables[i];
        if (variable->on_update && strcmp(variable->on_update, name) == 0) return true;
    }
    return false;
}

static bool list_own_outputs(tsm_trainer *trainer) {
    const tsm_exchange *self = trainer->exchange;
    bool has_room = true;
    for (int i = 0; i < self->dense.count && has_room; i++) {
        tsm_tensor output = self->dense.items[i].sum;
        output.name = self->dense.items[i].name;
        has_room = TSM_PUSH(&trainer->arena, &trainer->outputs, output);
    }
    for (int i = 0; i < self->table_count && has_room; i++) {
        const tsm_summand *table = &self->tables[i].summand;
        has_room = TSM_PUSH(&trainer->arena, &trainer->outputs, (tsm_tensor){table->name}) &&
                   TSM_PUSH(&trainer->arena, &trainer->outputs, (tsm_tensor){table->indices});
    }
    return has_room && TSM_PUSH(&trainer->arena, &trainer->outputs, (tsm_tensor){"@checked"});
}

/* The caller's outputs, which stay as they are until the step has succeeded. */
typedef struct {
    tsm_tensor *outputs;
    size_t count;
    int starts[2]; /* Of the copies that each run is given, among the trainer's outputs. */
} request;

static tsm_status list_outputs(tsm_trainer *trainer, request *wanted, tsm_updates updates,
                               tsm_error *error) {
    if (wanted->count && !wanted->outputs)
        return tsm_report(error, TSM_INVALID_ARGUMENT, "outputs is NULL");
    if (!list_own_outputs(trainer)) return tsm_out_of_memory(error);
    for (int run = 0; run < 2; run++) {
        wanted->starts[run] = trainer->outputs.count;
        for (size_t i = 0; i < wanted->count; i++) {
            tsm_tensor output = wanted->outputs[i];
            output.name = tsm_output_name(trainer->session, wanted->outputs, i);
            if (is_from_second_run(trainer, output.name) != run) continue;
            if (run && updates != TSM_ON_UPDATE) {
                return tsm_report(error, TSM_INVALID_INPUT,
                                  "there is no \"%s\", since this batch only accumulates",
                                  output.name);
            }
            if (!TSM_PUSH(&trainer->arena, &trainer->outputs, output))
                return tsm_out_of_memory(error);
        }
    }
    return TSM_OK;
}

/* After a first run that succeeded. */
static void hand_over(const tsm_trainer *trainer, request wanted, bool has_succeeded) {
    tsm_tensor *results = trainer->outputs.items;
    for (int i = trainer->exchange->dense.count; i < wanted.starts[0]; i++)
        tsm_free(results[i].data);
    for (size_t i = 0; i < wanted.count; i++) {
        const char *name = tsm_output_name(trainer->session, wanted.outputs, i);
        tsm_tensor result = results[wanted.starts[is_from_second_run(trainer, name)]++];
        result.name = wanted.outputs[i].name;
        if (has_succeeded) {
            wanted.outputs[i] = result;
        } else if (!wanted.outputs[i].data) {
            tsm_free(result.data);
        }
    }
}

/* ---- The two runs ---- */

static tsm_status run_first(tsm_trainer *trainer, int output_count, tsm_error *error) {
    tsm_session *session = trainer->session;
    tsm_choose_updates(trainer, TSM_NO_UPDATES);
    session->listener = (tsm_listener){tsm_send_buckets, trainer->exchange};
    tsm_status status =
        tsm_trainer_run(trainer, session, trainer->inputs.items, (size_t)trainer->inputs.count,
                        trainer->outputs.items, (size_t)output_count, error);
    session->listener = (tsm_listener){0};
    return status;
}

static bool list_sums(tsm_trainer *trainer) {
    const tsm_exchange *self = trainer->exchange;
    bool has_room = true;
    for (int i = 0; i < self->dense.count && has_room; i++)
        has_room = TSM_PUSH(&trainer->arena, &trainer->inputs, self->dense.items[i].sum);
    for (int i = 0; i < self->table_count && has_room; i++) {
        has_room = TSM_PUSH(&trainer->arena, &trainer->inputs, self->tables[i].summand.sum) &&
                   TSM_PUSH(&trainer->arena, &trainer->inputs, self->tables[i].slots);
    }
    return has_room;
}

/* It is not given the batch, so one plan serves all shapes. */
static tsm_status run_second(tsm_trainer *trainer, tsm_updates updates, int first_output,
                             tsm_error *error) {
    int count = trainer->inputs.count, skipped = trainer->batch_input_count;
    tsm_choose_updates(trainer, updates);
    trainer->session->takes_some_inputs = true;
    tsm_status status =
        list_sums(trainer)
            ? tsm_trainer_run(trainer, trainer->session, trainer->inputs.items + skipped,
                              (size_t)(trainer->inputs.count - skipped),
                              trainer->outputs.items + first_output,
                              (size_t)(trainer->outputs.count - first_output), error)
            : tsm_out_of_memory(error);
    trainer->session->takes_some_inputs = false;
    trainer->inputs.count = count;
    return status;
}

/* One rank may run out of memory where the others do not. It has the old state, for them to go
 * back to. */
static tsm_status agree_on_update(tsm_trainer *trainer, tsm_status status, tsm_error *error) {
    tsm_exchange *self = trainer->exchange;
    bool has_updated = status == TSM_OK;
    status = agree(self, (tsm_message){STEPS, status}, error);
    if (status == TSM_OK || self->has_failed) return status;
    for (int i = 0; i < trainer->variable_count; i++)
        trainer->variables[i].may_differ = has_updated;
    return spread_state(trainer, find_culprit(self), error) == TSM_OK ? status : TSM_RANK_FAILED;
}

tsm_status tsm_run_on_ranks(tsm_trainer *trainer, tsm_updates updates, tsm_tensor *outputs,
                            size_t output_count, tsm_error *error) {
    tsm_exchange *self = trainer->exchange;
    request wanted = {outputs, output_count};
    trainer->outputs.count = 0;
    self->next_bucket = updates == TSM_ON_UPDATE ? 0 : self->statistics_bucket;
    tsm_status status = list_outputs(trainer, &wanted, updates, error);
    if (status == TSM_OK) status = run_first(trainer, wanted.starts[1], error);
    const tsm_tensor *packed = status == TSM_OK ? trainer->outputs.items + self->dense.count : NULL;

    tsm_send_buckets(self, self->dense.count);
    tsm_send_uses(self, packed);
    status = agree(self, (tsm_message){STEPS, status}, error);
    if (!packed) return status;
    if (status == TSM_OK) {
        tsm_send_rows(self, packed);
        status = tsm_finish_sums(self, error);
    }
    if (status == TSM_OK) {
        status = run_second(trainer, updates, wanted.starts[1], error);
        status = agree_on_update(trainer, status, error);
    }
    hand_over(trainer, wanted, status == TSM_OK);
    return status;
}
