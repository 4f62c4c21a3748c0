/* The generator against the known answers that Random123 publishes. test_routines.c holds the
 * routines and the evaluator to each other, and tests/python/test_random.py judges distributions.
 */
#include "check.h"
#include "graph/evaluate_element.h"
#include "kernels/element.h"

static tsm_philox_block block_of(const uint32_t *words) {
    return (tsm_philox_block){(uint64_t)words[1] << 32 | words[0],
                              (uint64_t)words[3] << 32 | words[2]};
}

static void blocks_match_the_known_answers(void) {
    static const struct {
        uint32_t counter[4], key[4], expected[4];
    } answers[] = {
        {{0, 0, 0, 0}, {0, 0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff},
         {0xffffffff, 0xffffffff},
         {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
         {0xa4093822, 0x299f31d0},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (int i = 0; i < TSM_COUNT_OF(answers); i++) {
        tsm_philox_block expected = block_of(answers[i].expected);
        tsm_philox_block found =
            tsm_philox_encrypt(block_of(answers[i].counter), block_of(answers[i].key).low);
        CHECK(found.low == expected.low && found.high == expected.high);
    }
}

static void the_primitive_is_the_start_of_a_block(void) {
    uint64_t state = 1;
    for (int i = 0; i < 100; i++) {
        uint64_t counter = random_bits(&state), key = random_bits(&state);
        uint64_t expected = tsm_philox_encrypt((tsm_philox_block){counter, 0}, key).low;
        tsm_element a = {.integer = (int64_t)counter}, b = {.integer = (int64_t)key};
        CHECK(tsm_philox_u64(counter, key) == expected);
        CHECK((uint64_t)tsm_combine_elements(TSM_OP_PHILOX, TSM_UINT64, a, b).integer == expected);
    }
}

int main(void) {
    RUN(blocks_match_the_known_answers);
    RUN(the_primitive_is_the_start_of_a_block);
    return finish();
}
