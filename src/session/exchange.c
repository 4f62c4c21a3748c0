#include "session/exchange.h"

#include <string.h>

#include "base/growable.h"
#include "session/session.h"

/* A bucket is long enough to hide a network's latency, and stays in the last cache. */
enum { BUCKET_BYTES = 4 << 20, LARGEST_CALL_BYTES = 1 << 30 };

tsm_status tsm_read_collectives(const tsm_collectives *given, tsm_collectives *ranks,
                                tsm_error *error) {
    *ranks = (tsm_collectives){sizeof *ranks, .rank_count = 1};
    if (!given) return TSM_OK;
    tsm_status status = tsm_read_growable(ranks, given, "TSM_COLLECTIVES_INIT", error);
    if (status != TSM_OK) return status;
    if (!ranks->broadcast || !ranks->start_sum) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "the collectives lack broadcast or start_sum");
    }
    if (ranks->rank >= 0 && ranks->rank < ranks->rank_count && ranks->ranks_on_cores >= 0)
        return TSM_OK;
    return tsm_report(error, TSM_INVALID_ARGUMENT,
                      "rank is %d, rank_count is %d and ranks_on_cores is %d; none may be "
                      "negative, and the first must be below the second",
                      ranks->rank, ranks->rank_count, ranks->ranks_on_cores);
}

/* ---- Memory ---- */

/* Places everything after `start`, or only measures it if that is NULL. */
typedef struct {
    char *start;
    size_t bytes;
} layout;

static void *place(layout *block, size_t bytes) {
    void *data = block->start ? block->start + block->bytes : NULL;
    block->bytes += (size_t)tsm_round_up((int64_t)bytes, TSM_ALIGNMENT);
    return data;
}

/* A table has room for all of its rows, but only those that are used are ever touched. */
static size_t lay_out(tsm_exchange *self, const tsm_training *training, char *start) {
    layout block = {start};
    for (int i = 0; i < self->dense.count; i++) {
        tsm_tensor *sum = &self->dense.items[i].sum;
        sum->data = place(&block, tsm_tensor_bytes(sum));
    }
    self->messages = place(&block, (size_t)self->ranks.rank_count * sizeof(tsm_message));
    self->flags = place(&block, (size_t)training->variables.count * sizeof(float));
    for (int i = 0; i < self->table_count; i++) {
        tsm_sparse_table *table = &self->tables[i];
        tsm_summand summand = training->tables.items[i];
        *table = (tsm_sparse_table){summand, {summand.slots, TSM_INT64, 1, {summand.sum.shape[0]}}};
        table->slots.data = place(&block, tsm_tensor_bytes(&table->slots));
        table->uses = place(&block, (size_t)summand.sum.shape[0] * sizeof(float));
        table->summand.sum.shape[0]++;
        table->summand.sum.data = place(&block, tsm_tensor_bytes(&table->summand.sum));
    }
    return block.bytes;
}

/* Summands lie one after another, so a bucket may start and end anywhere in them. */
static bool fill_buckets(tsm_exchange *self, tsm_arena *arena, int first, int end) {
    tsm_bucket *open = NULL;
    for (int i = first; i < end; i++) {
        const tsm_tensor *sum = &self->dense.items[i].sum;
        size_t size = tsm_dtype_size(sum->dtype), room = BUCKET_BYTES / size;
        size_t count = (size_t)tsm_round_up((int64_t)tsm_tensor_bytes(sum), TSM_ALIGNMENT) / size;
        for (size_t done = 0, taken; done < count; done += taken) {
            if (!open || open->dtype != sum->dtype || open->count == room) {
                tsm_bucket fresh = {(char *)sum->data + done * size, 0, sum->dtype};
                if (!TSM_PUSH(arena, &self->buckets, fresh)) return false;
                open = &self->buckets.items[self->buckets.count - 1];
            }
            taken = (size_t)tsm_min((int64_t)(count - done), (int64_t)(room - open->count));
            open->count += taken;
            open->needs = i + 1;
        }
    }
    return true;
}

tsm_exchange *tsm_exchange_create(tsm_arena *arena, const tsm_collectives *ranks,
                                  const tsm_training *training) {
    tsm_exchange *self = TSM_NEW(arena, tsm_exchange, 1);
    tsm_sparse_table *tables = TSM_NEW(arena, tsm_sparse_table, training->tables.count + 1);
    if (!self || !tables) return NULL;
    *self = (tsm_exchange){*ranks, .dense = training->dense, .tables = tables,
                           .table_count = training->tables.count};
    self->memory = tsm_allocate(&arena->allocator, lay_out(self, training, NULL));
    if (!self->memory) return NULL;
    lay_out(self, training, self->memory);
    memset(self->memory, 0, (size_t)((char *)self->flags - (char *)self->memory));
    bool has_room = fill_buckets(self, arena, 0, training->gradient_count);
    self->statistics_bucket = self->buckets.count;
    if (has_room && fill_buckets(self, arena, training->gradient_count, self->dense.count))
        return self;
    tsm_free(self->memory);
    return NULL;
}

/* ---- Collectives ---- */

void tsm_send_from(tsm_exchange *self, int root, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes && !self->has_failed; done += LARGEST_CALL_BYTES) {
        size_t part = (size_t)tsm_min((int64_t)(bytes - done), LARGEST_CALL_BYTES);
        self->has_failed =
            self->ranks.broadcast(self->ranks.context, (char *)data + done, part, root);
    }
}

void tsm_start_sum(tsm_exchange *self, void *data, size_t count, tsm_dtype dtype) {
    size_t size = tsm_dtype_size(dtype), most = BUCKET_BYTES / size;
    for (size_t done = 0; done < count && !self->has_failed; done += most) {
        size_t part = (size_t)tsm_min((int64_t)(count - done), (int64_t)most);
        self->has_failed =
            self->ranks.start_sum(self->ranks.context, (char *)data + done * size, part, dtype);
        self->is_summing = true;
    }
}

static void call_while_summing(tsm_exchange *self, int (*function)(void *context)) {
    if (function && self->is_summing && !self->has_failed)
        self->has_failed = function(self->ranks.context);
}

tsm_status tsm_finish_sums(tsm_exchange *self, tsm_error *error) {
    call_while_summing(self, self->ranks.finish);
    self->is_summing = false;
    if (!self->has_failed) return TSM_OK;
    return tsm_report(error, TSM_RANK_FAILED, "one of the collectives has failed");
}

/* A sum in which the others' places hold zeros gathers. */
tsm_status tsm_swap_messages(tsm_exchange *self, tsm_message own, tsm_error *error) {
    size_t bytes = (size_t)self->ranks.rank_count * sizeof own;
    memset(self->messages, 0, bytes);
    self->messages[self->ranks.rank] = own;
    tsm_start_sum(self, self->messages, bytes / sizeof(double), TSM_FLOAT64);
    return tsm_finish_sums(self, error);
}

/* ---- A step's sums ---- */

void tsm_send_buckets(void *exchange, int finished_outputs) {
    tsm_exchange *self = exchange;
    for (; self->next_bucket < self->buckets.count; self->next_bucket++) {
        const tsm_bucket *bucket = &self->buckets.items[self->next_bucket];
        if (bucket->needs > finished_outputs) break;
        tsm_start_sum(self, bucket->data, bucket->count, bucket->dtype);
    }
    call_while_summing(self, self->ranks.advance);
}

/* Clamped, as a scatter's are. */
static int64_t row_at(const tsm_sparse_table *table, const tsm_tensor *indices, int64_t i) {
    return tsm_clamp(((const int64_t *)indices->data)[i], 0, table->slots.shape[0] - 1);
}

void tsm_send_uses(tsm_exchange *self, const tsm_tensor *packed) {
    for (int t = 0; t < self->table_count; t++) {
        const tsm_sparse_table *table = &self->tables[t];
        size_t row_count = (size_t)table->slots.shape[0];
        memset(table->uses, 0, row_count * sizeof(float));
        for (int64_t i = 0; packed && i < packed[2 * t + 1].shape[0]; i++)
            table->uses[row_at(table, &packed[2 * t + 1], i)] = 1;
        tsm_start_sum(self, table->uses, row_count, TSM_FLOAT32);
    }
}

static void send_table(tsm_exchange *self, tsm_sparse_table *table, const tsm_tensor *rows,
                       const tsm_tensor *indices) {
    tsm_tensor *sum = &table->summand.sum;
    int64_t *slots = table->slots.data, row_count = table->slots.shape[0];
    int64_t used = 0, width = sum->shape[1];
    for (int64_t row = 0; row < row_count; row++) slots[row] = table->uses[row] != 0 ? ++used : 0;
    float *totals = sum->data;
    memset(totals, 0, (size_t)((1 + used) * width) * sizeof(float));
    for (int64_t i = 0; i < indices->shape[0]; i++) {
        float *total = totals + slots[row_at(table, indices, i)] * width;
        const float *row = (const float *)rows->data + i * width;
        for (int64_t j = 0; j < width; j++) total[j] += row[j];
    }
    tsm_start_sum(self, totals + width, (size_t)(used * width), TSM_FLOAT32);
    /* Each new shape costs a plan, so few are used. */
    for (sum->shape[0] = 1024; sum->shape[0] <= used;) sum->shape[0] *= 4;
    sum->shape[0] = tsm_min(sum->shape[0], row_count + 1);
}

void tsm_send_rows(tsm_exchange *self, const tsm_tensor *packed) {
    for (int t = 0; t < self->table_count; t++, packed += 2)
        send_table(self, &self->tables[t], &packed[0], &packed[1]);
}
