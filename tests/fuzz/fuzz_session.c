/* Reads a model, lowers it and runs it twice. Fresh memory holds other bytes each time, so results
 * that differ have read something that was never written, which ASan cannot see in an arena.
 *
 * The model is the whole of a case: it holds its inputs, and its version chooses the options. */
#include "fuzz.h"
#include "inputs.h"

static void expect_same(const tsm_tensor *a, const tsm_tensor *b) {
    EXPECT(a->kind == b->kind && a->part_count == b->part_count);
    for (size_t i = 0; i < a->part_count; i++) {
        expect_same((const tsm_tensor *)a->data + i, (const tsm_tensor *)b->data + i);
    }
    if (a->kind != TSM_TENSOR) return;
    int64_t count = tsm_checked_count(a->rank, a->shape);
    EXPECT(a->dtype == b->dtype && count == tsm_checked_count(b->rank, b->shape));
    if (a->dtype != TSM_STRING) {
        EXPECT(memcmp(a->data, b->data, (size_t)count * tsm_dtype_size(a->dtype)) == 0);
    }
    for (int64_t i = 0; a->dtype == TSM_STRING && i < count; i++) {
        EXPECT(strcmp(tsm_load_string(a->data, i), tsm_load_string(b->data, i)) == 0);
    }
}

static void run_twice(tsm_session *session, uint8_t *filling) {
    static tsm_tensor inputs[MOST_PORTS], outputs[2][MOST_PORTS];
    tsm_arena arena = tsm_arena_make(NULL);
    size_t input_count = list_inputs(&arena, session, inputs), count;
    tsm_session_outputs(session, &count);
    if (count > MOST_PORTS) count = MOST_PORTS;
    memset(outputs, 0, sizeof outputs);
    bool has_run = true;
    for (int run = 0; run < 2 && has_run; run++) {
        tsm_error error = {0};
        *filling = (uint8_t) ~*filling;
        rest();
        tsm_session_set_seed(session, 0);
        tsm_status status =
            tsm_session_run(session, inputs, input_count, outputs[run], count, &error);
        has_run = succeeded(status, &error);
        EXPECT(has_run || run == 0 || status == TSM_OUT_OF_MEMORY);
    }
    for (size_t i = 0; i < count; i++) {
        if (has_run) expect_same(&outputs[0][i], &outputs[1][i]);
        tsm_free(outputs[0][i].data);
        tsm_free(outputs[1][i].data);
    }
    tsm_arena_release(&arena);
}

/* Version 0, which the seeds have, is what users get. */
static tsm_options choose_options(uint64_t version) {
    static const tsm_engine engines[] = {TSM_ENGINE_OPTIMIZED, TSM_ENGINE_OPTIMIZED,
                                         TSM_ENGINE_UNOPTIMIZED, TSM_ENGINE_REFERENCE};
    return (tsm_options){.size = sizeof(tsm_options),
                         .threads = 1,
                         .compile = TSM_COMPILE_NEVER,
                         .isa = version & 1 ? TSM_ISA_BASELINE : TSM_ISA_BEST,
                         .engine = engines[version / 2 % TSM_COUNT_OF(engines)],
                         .kept_workspace_bytes = 1, /* So that each run has a fresh one. */
                         .memory_limit = 8 * LARGEST_BLOCK};
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tsm_model *model = parse(bytes, size);
    if (!model) return 0;
    uint8_t filling = 0x3C;
    tsm_options options = choose_options((uint64_t)model->version);
    options.allocator = &(tsm_allocator){allocate_small, release_small, &filling};
    tsm_session *session;
    tsm_error error = {0};
    if (succeeded(tsm_session_create(model, &options, &session, &error), &error)) {
        run_twice(session, &filling);
        tsm_session_close(session);
    }
    tsm_model_close(model);
    return 0;
}
