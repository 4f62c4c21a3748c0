/* What the fuzz targets share. docs/limits.md says how to run them. */
#ifndef TSM_TESTS_FUZZ_H
#define TSM_TESTS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/model.h"

/* libFuzzer's interface, which it declares only for C++. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t room, unsigned seed);

/* A promise that no sanitizer knows of. Breaking one is a finding. */
#define EXPECT(condition)                                                              \
    do {                                                                               \
        if (condition) break;                                                          \
        fprintf(stderr, "%s:%d: does not hold: %s\n", __FILE__, __LINE__, #condition); \
        abort();                                                                       \
    } while (0)

/* True for TSM_OK. Any other status has to come with its explanation. */
static inline bool succeeded(tsm_status status, const tsm_error *error) {
    EXPECT(status == TSM_OK || (error->status == status && *error->message));
    return status == TSM_OK;
}

enum { LARGEST_BLOCK = 4 << 20 };

/* Fills each block with the byte that `context` points to, if it is not NULL. */
static inline void *allocate_small(void *context, size_t bytes, size_t alignment) {
    (void)alignment;
    void *memory = bytes <= LARGEST_BLOCK ? malloc(bytes) : NULL;
    return memory && context ? memset(memory, *(const uint8_t *)context, bytes) : memory;
}

static inline void release_small(void *context, void *memory) {
    (void)context;
    free(memory);
}

/* NULL if it is refused. Sparse tensors could otherwise take gigabytes. */
static inline tsm_model *parse(const void *bytes, size_t size) {
    static const tsm_allocator allocator = {allocate_small, release_small};
    tsm_model *model;
    tsm_error error = {0};
    EXPECT(succeeded(tsm_model_parse(bytes, size, &allocator, &model, &error), &error) == !!model);
    return model;
}

/* Starts the count of a run's effort again: see effort.c. */
void rest(void);

#endif
