/* Runs a Loop whose shapes change, one iteration at a time. Each is a request of its own, for the
 * loop's body, so it has cached plans and stages like any other, and nothing of it is kept but the
 * states and the scan outputs' rows. */
#include <string.h>

#include "base/error.h"
#include "session/runner.h"

typedef struct {
    tsm_runner *outer, *inner;
    const tsm_open_loop *loop;
    tsm_arena arena;
    tsm_tensor *operands; /* For each of the loop's bindings. */
    /* What the body gave last time, and this time: the condition, the states and the rows. */
    tsm_tensor *last, *next;
    int result_count;
    tsm_tensor *scans; /* Their first extent counts the rows so far. */
    tsm_text *rows;
} iteration;

/* The stage's first outputs are the operands' parts. */
static bool gather_operands(iteration *self, const tsm_stage *stage, void *const *data) {
    tsm_tensor *parts = TSM_NEW(&self->arena, tsm_tensor, stage->output_count);
    if (!parts) return false;
    for (int i = 0; i < stage->output_count; i++)
        parts[i] = tsm_tensor_of(&stage->outputs[i], data[i]);
    for (int i = 0; i < self->loop->operand_count; i++) {
        const tsm_layout *layout = &stage->operands[i].layout;
        self->operands[i] =
            layout->kind == TSM_TENSOR
                ? *parts
                : (tsm_tensor){NULL, layout->dtype, .data = parts, .kind = layout->kind,
                               .part_count = (size_t)layout->part_count};
        parts += layout->part_count;
    }
    return true;
}

static bool describe_request(iteration *self, const tsm_stage *stage) {
    tsm_runner *inner = self->inner;
    bool has_room = true;
    inner->body = self->loop->body;
    inner->slots.count = inner->wanted.count = inner->overwrites.count = 0;
    for (int i = 0; i < self->loop->operand_count && has_room; i++) {
        tsm_slot slot = {stage->operands[i].tensor, &self->operands[i]};
        has_room = TSM_PUSH(&inner->arena, &inner->slots, slot);
    }
    if (has_room && tsm_program_is_random(inner->session->program)) {
        inner->random_state = self->outer->random_state;
        tsm_slot slot = {TSM_RANDOM_STATE, &inner->random_state};
        has_room = TSM_PUSH(&inner->arena, &inner->slots, slot);
    }
    for (int i = 0; i < self->result_count && has_room; i++) {
        has_room = tsm_want(inner, self->loop->results[i], -1);
    }
    return has_room;
}

static tsm_status reject(const iteration *self, const char *role, const tsm_tensor *found,
                         const char *expected, tsm_error *error) {
    tsm_report_origin(error, TSM_INVALID_INPUT, self->loop->origin);
    tsm_report_more(error, "%s is %s, but must be %s", role,
                    found->kind == TSM_TENSOR
                        ? tsm_format_type(found->dtype, found->rank, found->shape).text
                        : tsm_describe_kind(found->kind),
                    expected);
    return TSM_INVALID_INPUT;
}

static tsm_status append_row(iteration *self, int index, const tsm_tensor *row, tsm_error *error) {
    tsm_tensor *scan = &self->scans[index];
    size_t shape_bytes = (size_t)row->rank * sizeof *row->shape;
    if (scan->shape[0] == 0 && row->rank < TSM_MAX_RANK) {
        *scan = (tsm_tensor){NULL, row->dtype, row->rank + 1};
        memcpy(scan->shape + 1, row->shape, shape_bytes);
    }
    if (row->kind != TSM_TENSOR || row->dtype != scan->dtype || row->rank + 1 != scan->rank ||
        memcmp(row->shape, scan->shape + 1, shape_bytes) != 0) {
        return reject(self, "a scan output", row, "the same in every iteration", error);
    }
    scan->shape[0]++;
    tsm_text_append(&self->rows[index], row->data, tsm_tensor_bytes(row));
    scan->data = self->rows[index].data;
    return self->rows[index].failed ? tsm_out_of_memory(error) : TSM_OK;
}

static void release_results(tsm_tensor *results, int count) {
    for (int i = 0; i < count; i++) {
        tsm_free(results[i].data);
        results[i] = (tsm_tensor){0};
    }
}

static tsm_status iterate_once(iteration *self, bool *goes_on, tsm_error *error) {
    int state_count = self->loop->state_count;
    tsm_status status = tsm_check_cancelled(self->outer->context, error);
    if (status == TSM_OK) status = tsm_rewind_request(self->inner, error);
    if (status == TSM_OK)
        status = tsm_run_stages(self->inner, self->next, (size_t)self->result_count, error);
    if (status != TSM_OK) return status;

    tsm_tensor *results = self->next;
    release_results(self->last, self->result_count);
    self->next = self->last;
    self->last = results;
    memcpy(self->operands + TSM_FIRST_STATE, results + 1, (size_t)state_count * sizeof *results);
    for (int i = 1 + state_count; i < self->result_count && status == TSM_OK; i++) {
        status = append_row(self, i - 1 - state_count, &results[i], error);
    }
    if (status != TSM_OK || !self->loop->heeds_condition) return status;
    if (results->kind != TSM_TENSOR || results->dtype != TSM_BOOL || tsm_tensor_bytes(results) != 1)
        return reject(self, "the body's condition", results, "a single bool", error);
    *goes_on = *(const uint8_t *)results->data;
    return TSM_OK;
}

/* Makes a copy of `value` the outer run's next inputs, and its shapes part of the key. */
static bool hand_over(tsm_runner *outer, const tsm_tensor *value) {
    tsm_tensor kept = *value;
    tsm_tensor *parts = &kept;
    if (value->kind != TSM_TENSOR)
        parts = kept.data = TSM_NEW(&outer->context->text, tsm_tensor, tsm_part_count(value) + 1);
    for (size_t i = 0; parts && i < tsm_part_count(value); i++) {
        const tsm_tensor *part = tsm_part_at(value, i);
        size_t bytes = tsm_tensor_bytes(part);
        parts[i] = *part;
        parts[i].data = tsm_add_stage_output(outer, bytes);
        if (!parts[i].data) return false;
        if (bytes) memcpy(parts[i].data, part->data, bytes);
    }
    tsm_write_input_key(&outer->key, value);
    return parts && TSM_PUSH(&outer->arena, &outer->loop_results, kept);
}

static tsm_status run_to_end(iteration *self, tsm_error *error) {
    tsm_status status = TSM_OK;
    int64_t *number = self->operands[0].data;
    for (bool goes_on = true; goes_on && *number < self->loop->limit; ++*number) {
        if ((status = iterate_once(self, &goes_on, error)) != TSM_OK) return status;
    }
    for (int i = 0; i < self->result_count - 1; i++) {
        int scan = i - self->loop->state_count;
        if (!hand_over(self->outer, scan < 0 ? &self->last[1 + i] : &self->scans[scan]))
            return tsm_out_of_memory(error);
    }
    return status;
}

tsm_status tsm_iterate(tsm_runner *runner, const tsm_stage *stage, int first, tsm_error *error) {
    const tsm_open_loop *loop = &stage->loop;
    const tsm_allocator *allocator = &runner->session->allocator;
    iteration self = {runner, tsm_take_runner(runner->session, runner->context, runner->profile),
                      loop, tsm_arena_make(allocator),
                      .result_count = 1 + loop->state_count + loop->scan_count};
    if (!self.inner) return tsm_out_of_memory(error);
    self.operands = TSM_NEW(&self.arena, tsm_tensor, loop->operand_count);
    self.last = TSM_NEW(&self.arena, tsm_tensor, self.result_count);
    self.next = TSM_NEW(&self.arena, tsm_tensor, self.result_count);
    self.scans = TSM_NEW(&self.arena, tsm_tensor, self.result_count);
    self.rows = TSM_NEW(&self.arena, tsm_text, self.result_count);
    tsm_status status;
    if (self.operands && self.last && self.next && self.scans && self.rows &&
        gather_operands(&self, stage, runner->inputs.items + first) &&
        describe_request(&self, stage)) {
        for (int i = 0; i < loop->scan_count; i++) self.rows[i] = tsm_text_make(allocator);
        status = run_to_end(&self, error);
        for (int i = 0; i < loop->scan_count; i++) tsm_free(self.rows[i].data);
        release_results(self.last, self.result_count);
    } else {
        status = tsm_out_of_memory(error);
    }
    tsm_return_runner(self.inner);
    tsm_arena_release(&self.arena);
    return status;
}
