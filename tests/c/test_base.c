/* Memory, tables, text, errors, element types and shapes. */
#include <math.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/table.h"
#include "base/text.h"
#include "counting_allocator.h"

static void blocks_are_aligned_and_return_to_their_allocator(void) {
    counter count = {.allowed = 100};
    for (size_t bytes = 0; bytes < 100; bytes++) {
        tsm_allocator allocator = counting_allocator(&count);
        char *block = tsm_allocate_zeroed(&allocator, bytes);
        allocator = (tsm_allocator){0};
        REQUIRE(block && (uintptr_t)block % TSM_ALIGNMENT == 0 && count.live == 1);
        for (size_t i = 0; i < bytes; i++) CHECK(block[i] == 0);
        tsm_free(block);
    }
    tsm_allocator spent = counting_allocator(&count);
    CHECK(!tsm_allocate(&spent, 1) && !tsm_allocate(NULL, SIZE_MAX) && count.live == 0);
}

static void arena_blocks_do_not_overlap(void) {
    enum { BLOCKS = 250 };
    counter count = {.allowed = INT32_MAX};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_arena arena = tsm_arena_make(&allocator);
    unsigned char *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    uint64_t seed = 1;
    for (int i = 0; i < BLOCKS; i++) {
        sizes[i] = (size_t)random_between(&seed, 0, i % 20 ? 900 : 90000);
        blocks[i] = tsm_arena_allocate(&arena, sizes[i]);
        REQUIRE(blocks[i] && (uintptr_t)blocks[i] % 16 == 0);
        memset(blocks[i], i, sizes[i]);
    }
    for (int i = 0; i < BLOCKS; i++) {
        for (size_t k = 0; k < sizes[i]; k++) REQUIRE(blocks[i][k] == i);
    }
    CHECK(!tsm_arena_array(&arena, SIZE_MAX / 2 + 2, 2));
    tsm_arena_release(&arena);
    CHECK(strcmp(tsm_arena_string(&arena, "used again", 4), "used") == 0 && count.live == 1);
    tsm_arena_release(&arena);
    CHECK(count.live == 0);
}

static void an_exhausted_arena_escapes(void) {
    static counter none;
    tsm_allocator allocator = counting_allocator(&none);
    jmp_buf escape;
    volatile bool returned = false;
    if (setjmp(escape) == 0) {
        tsm_arena arena = tsm_arena_make(&allocator);
        arena.escape = &escape;
        tsm_arena_allocate(&arena, 1);
        returned = true;
    }
    CHECK(!returned);
}

/* Whatever was added before memory ran out must still be there. */
static void lists_and_tables_keep_their_contents(void) {
    enum { KEYS = 3000 };
    static int keys[KEYS];
    for (int i = 0; i < KEYS; i++) keys[i] = i << 12;
    for (int allowed = 0, added = 0; added < KEYS; allowed++) {
        counter count = {.allowed = allowed};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_arena arena = tsm_arena_make(&allocator);
        tsm_table table = {0};
        TSM_LIST(int) list = {0};
        for (added = 0; added < KEYS && TSM_PUSH(&arena, &list, added); added++) {
            tsm_table_entry *entry = tsm_table_insert(&table, &arena, keys + added, sizeof(int));
            if (!entry) break;
            REQUIRE(!entry->value);
            entry->value = keys + added;
        }
        for (int i = 0; i < KEYS; i++) {
            REQUIRE(tsm_table_find(&table, &(int){i << 12}, sizeof(int)) ==
                    (i < added ? keys + i : NULL));
            REQUIRE(i >= added || list.items[i] == i);
        }
        tsm_arena_release(&arena);
        CHECK(count.live == 0);
    }
}

static void keys_differ_by_length(void) {
    tsm_arena arena = tsm_arena_make(NULL);
    tsm_table table = {0};
    char zeros[20] = {0};
    for (size_t i = 0; i < sizeof zeros; i++)
        tsm_table_insert(&table, &arena, zeros, i)->value = zeros + i;
    for (size_t i = 0; i < sizeof zeros; i++)
        CHECK(tsm_table_insert(&table, &arena, zeros, i)->value == zeros + i);
    CHECK(table.count == sizeof zeros);
    tsm_arena_release(&arena);
}

static void text_is_whole_or_an_error(void) {
    char *result = NULL;
    for (int allowed = 0; !result; allowed++) {
        counter count = {.allowed = allowed};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_text text = tsm_text_make(&allocator);
        for (int i = 0; i < 1000; i++) tsm_text_print(&text, "%03d,", i);
        tsm_status status = tsm_text_finish(&text, &result, NULL);
        CHECK(status == (result ? TSM_OK : TSM_OUT_OF_MEMORY));
        CHECK(!result || (strlen(result) == 4000 && strstr(result, "998,999,") == result + 3992));
        tsm_free(result);
        CHECK(count.live == 0);
    }
}

static void json_escapes_controls_and_replaces_bad_utf8(void) {
    tsm_text text = tsm_text_make(NULL);
    tsm_text_json(&text, "\"\\\n\xC3\xA9 \xC0\xAF \xED\xA0\x80 \xF0\x9F\x98\x80 \xE2");
    CHECK(strcmp(text.data, "\"\\\"\\\\\\u000a\xC3\xA9 \\ufffd\\ufffd \\ufffd\\ufffd\\ufffd "
                            "\xF0\x9F\x98\x80 \\ufffd\"") == 0);
    tsm_free(text.data);
}

static void a_long_message_is_cut_between_characters(void) {
    for (int lead = 0; lead < 3; lead++) {
        tsm_error error;
        CHECK(tsm_report(&error, TSM_IO, "%*s", lead, "") == TSM_IO && error.status == TSM_IO);
        for (int i = 0; i < 1000; i++) tsm_report_more(&error, "\xE2\x82\xAC");
        const char *dots = strstr(error.message, "...");
        CHECK(dots && (dots - error.message - lead) % 3 == 0 && dots[strspn(dots, ".")] == '\0');
    }
}

static int64_t stored(tsm_dtype dtype, double x) {
    char unaligned[1 + 2 * 8];
    tsm_store_float(dtype, unaligned + 1, 1, x);
    return tsm_load_integer(tsm_dtype_is(dtype, TSM_HALF) ? TSM_UINT16 : dtype, unaligned + 1, 1);
}

static void stores_saturate_wrap_and_round(void) {
    CHECK(stored(TSM_INT8, -3.9) == -3 && stored(TSM_INT8, 128) == 127 &&
          stored(TSM_INT8, -1e9) == -128);
    CHECK(stored(TSM_UINT16, -1) == 0 && stored(TSM_INT32, NAN) == 0 && stored(TSM_BOOL, NAN) == 1);
    CHECK(stored(TSM_INT64, 0x1p63) == INT64_MAX && stored(TSM_UINT64, INFINITY) == -1);
    CHECK(stored(TSM_FLOAT16, 1) == 0x3C00 && stored(TSM_FLOAT16, 65519) == 0x7BFF &&
          stored(TSM_FLOAT16, 65520) == 0x7C00);
    CHECK(stored(TSM_FLOAT16, -0x1p-25) == 0x8000 && stored(TSM_FLOAT16, 0x3p-25) == 2);
    CHECK(stored(TSM_BFLOAT16, 1 + 0x1p-8) == 0x3F80 &&
          stored(TSM_BFLOAT16, 1 + 0x1p-8 + 0x1p-50) == 0x3F81);
    int8_t small[2] = {0};
    tsm_store_integer(TSM_INT8, small, 0, 200);
    CHECK(small[0] == -56 && small[1] == 0 && tsm_load_float(TSM_UINT8, small, 0) == 200);
    CHECK(tsm_load_float(TSM_UINT64, &(uint64_t){UINT64_MAX}, 0) == 0x1p64);
}

static void every_number_names_a_type(void) {
    for (int dtype = -1; dtype < 40; dtype++) {
        CHECK(tsm_dtype_name(dtype) && tsm_dtype_is(dtype, TSM_ANY) == (tsm_dtype_size(dtype) > 0));
    }
    CHECK(strcmp(tsm_dtype_name(TSM_BFLOAT16), "bfloat16") == 0 &&
          tsm_dtype_size(TSM_BFLOAT16) == 2);
}

static void counts_are_checked_even_when_empty(void) {
    CHECK(tsm_checked_count(0, NULL) == 1 && tsm_checked_count(TSM_MAX_RANK + 1, NULL) == -1);
    CHECK(tsm_checked_count(2, (int64_t[]){3, 0}) == 0 &&
          tsm_checked_count(2, (int64_t[]){-1, -1}) == -1);
    CHECK(tsm_checked_count(2, (int64_t[]){1 << 23, 1 << 23}) == TSM_MAX_COUNT);
    CHECK(tsm_checked_count(2, (int64_t[]){1LL << 32, 1LL << 32}) == -1);
    CHECK(tsm_checked_count(2, (int64_t[]){0, TSM_MAX_COUNT + 1}) == -1);
}

static void the_longest_label_fits(void) {
    CHECK(strcmp(tsm_format_type(TSM_INT64, 2, (int64_t[]){8, 128}).text, "int64[8, 128]") == 0);
    CHECK(strcmp(tsm_format_extents(0, NULL).text, "[]") == 0);
    int64_t extents[TSM_MAX_RANK];
    for (int axis = 0; axis < TSM_MAX_RANK; axis++) extents[axis] = INT64_MIN;
    CHECK_CONTAINS(tsm_format_type(20, TSM_MAX_RANK + 1, extents).text, "808, ...]");
}

int main(void) {
    RUN(blocks_are_aligned_and_return_to_their_allocator);
    RUN(arena_blocks_do_not_overlap);
    RUN(an_exhausted_arena_escapes);
    RUN(lists_and_tables_keep_their_contents);
    RUN(keys_differ_by_length);
    RUN(text_is_whole_or_an_error);
    RUN(json_escapes_controls_and_replaces_bad_utf8);
    RUN(a_long_message_is_cut_between_characters);
    RUN(stores_saturate_wrap_and_round);
    RUN(every_number_names_a_type);
    RUN(counts_are_checked_even_when_empty);
    RUN(the_longest_label_fits);
    return finish();
}
