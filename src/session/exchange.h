/* What one rank of a job sends and receives: the caller's collectives, and the memory that a step's
 * summands are added up in.
 *
 * Which collectives a step calls, and in which order, depends on the model alone. It never depends
 * on a rank's shapes, on its plan, or on whether its run fails, so no rank is left waiting.
 *
 * A collective's failure sticks until the trainer clears it: the later ones do nothing, and
 * tsm_finish_sums() reports it. */
#ifndef TSM_SESSION_EXCHANGE_H
#define TSM_SESSION_EXCHANGE_H

#include "builder/training.h"

/* Elements that are summed in one call, once the first `needs` of the dense summands are there. */
typedef struct {
    void *data;
    size_t count;
    tsm_dtype dtype;
    int needs;
} tsm_bucket;

/* A table's sum holds a row of zeros, and then the rows that any rank has used, in order. */
typedef struct {
    tsm_summand summand;
    tsm_tensor slots;
    float *uses; /* Of each row. */
} tsm_sparse_table;

/* What each rank tells the others. All are exact in a float64. */
typedef struct {
    double call, status, identity, settings, samples, has_news;
} tsm_message;

typedef struct {
    tsm_collectives ranks;
    bool has_failed, is_summing;
    void *memory;

    tsm_summands dense;
    TSM_LIST(tsm_bucket) buckets;
    int statistics_bucket; /* The first that holds no gradient. */
    int next_bucket;
    tsm_sparse_table *tables;
    int table_count;

    tsm_message *messages; /* By rank. */
    float *flags;          /* One for each variable. */
} tsm_exchange;

/* Reads as much of the struct as the caller's version has, and checks it. `given` may be NULL. */
tsm_status tsm_read_collectives(const tsm_collectives *given, tsm_collectives *ranks,
                                tsm_error *error);

/* It lives in `arena`, but for its `memory`, which the caller frees. NULL if memory ran out. */
tsm_exchange *tsm_exchange_create(tsm_arena *arena, const tsm_collectives *ranks,
                                  const tsm_training *training);

/* ---- Collectives, of any size ---- */

void tsm_send_from(tsm_exchange *self, int root, void *data, size_t bytes);
void tsm_start_sum(tsm_exchange *self, void *data, size_t count, tsm_dtype dtype);
tsm_status tsm_finish_sums(tsm_exchange *self, tsm_error *error);

/* Finishes the sums too. Afterwards `messages` has every rank's. */
tsm_status tsm_swap_messages(tsm_exchange *self, tsm_message own, tsm_error *error);

/* ---- A step's sums ---- */

/* A tsm_listener, for a run whose first outputs are the dense summands. It sends the buckets from
 * `next_bucket` on that these fill. */
void tsm_send_buckets(void *exchange, int finished_outputs);

/* `packed` has each table's rows and then its indices, or is NULL for none. The first of these two
 * starts to sum the uses. The second needs that sum, starts to sum the rows, and sets the slots. */
void tsm_send_uses(tsm_exchange *self, const tsm_tensor *packed);
void tsm_send_rows(tsm_exchange *self, const tsm_tensor *packed);

#endif
