#include "base/inflate.h"

#include <string.h>

#include "base/common.h"

enum { STORED, FIXED_CODES, OWN_CODES };
enum { LONGEST_CODE = 15, END_OF_BLOCK = 256, SYMBOLS = 288, DISTANCES = 32 };

typedef struct {
    const unsigned char *stream;
    size_t position; /* In bits. */
    char *next;
} inflater;

static int take_bit(inflater *self) {
    size_t position = self->position++;
    return self->stream[position / 8] >> position % 8 & 1;
}

static int take_number(inflater *self, int bits) {
    int number = 0;
    for (int i = 0; i < bits; i++) number |= take_bit(self) << i;
    return number;
}

/* A canonical Huffman code: its words are counted out by length, and then by symbol. */
typedef struct {
    uint16_t counts[LONGEST_CODE + 1];
    uint16_t symbols[SYMBOLS];
} code;

static code make_code(const uint8_t *lengths, int count) {
    code made = {0};
    for (int length = 1, used = 0; length <= LONGEST_CODE; length++) {
        for (int symbol = 0; symbol < count; symbol++) {
            if (lengths[symbol] != length) continue;
            made.symbols[used++] = (uint16_t)symbol;
            made.counts[length]++;
        }
    }
    return made;
}

static int take_symbol(inflater *self, const code *words) {
    const uint16_t *symbols = words->symbols;
    int rank = take_bit(self); /* Among the words, and the beginnings of words, of this length. */
    for (const uint16_t *count = words->counts + 1; rank >= *count; count++) {
        symbols += *count;
        rank = 2 * (rank - *count) + take_bit(self);
    }
    return symbols[rank];
}

/* The lengths of both codes are one sequence, in a third code whose last symbols repeat. */
static void take_lengths(inflater *self, uint8_t *lengths, int count) {
    static const uint8_t order[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                    11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t third_lengths[sizeof order] = {0};
    for (int i = 0, given = take_number(self, 4) + 4; i < given; i++) {
        third_lengths[order[i]] = (uint8_t)take_number(self, 3);
    }
    code third = make_code(third_lengths, sizeof order);
    for (int i = 0, repeats; i < count; i += repeats) {
        int symbol = take_symbol(self, &third), length = 0;
        switch (symbol) {
        case 16: length = lengths[i - 1], repeats = 3 + take_number(self, 2); break;
        case 17: repeats = 3 + take_number(self, 3); break;
        case 18: repeats = 11 + take_number(self, 7); break;
        default: length = symbol, repeats = 1;
        }
        memset(lengths + i, length, (size_t)repeats);
    }
}

/* Lengths and distances are like floats: a symbol has an exponent and `precision` leading bits. */
static int take_magnitude(inflater *self, int symbol, int precision) {
    int one = 1 << precision, extra_bits = symbol / one - 1;
    if (extra_bits < 0) return symbol;
    return ((one + symbol % one) << extra_bits) + take_number(self, extra_bits);
}

static void inflate_block(inflater *self, bool has_own_codes) {
    uint8_t lengths[SYMBOLS + DISTANCES] = {0};
    int symbol_count = SYMBOLS, distance_count = DISTANCES;
    if (has_own_codes) {
        symbol_count = take_number(self, 5) + END_OF_BLOCK + 1;
        distance_count = take_number(self, 5) + 1;
        take_lengths(self, lengths, symbol_count + distance_count);
    } else {
        for (int i = 0; i < SYMBOLS; i++) lengths[i] = i < 144 || i >= 280 ? 8 : i < 256 ? 9 : 7;
        memset(lengths + SYMBOLS, 5, DISTANCES);
    }
    code symbols = make_code(lengths, symbol_count);
    code distances = make_code(lengths + symbol_count, distance_count);
    for (int symbol; (symbol = take_symbol(self, &symbols)) != END_OF_BLOCK;) {
        if (symbol < END_OF_BLOCK) {
            *self->next++ = (char)symbol;
            continue;
        }
        int length = symbol == 285 ? 258 : 3 + take_magnitude(self, symbol - END_OF_BLOCK - 1, 2);
        int distance = 1 + take_magnitude(self, take_symbol(self, &distances), 1);
        for (; length > 0; length--, self->next++) *self->next = self->next[-distance];
    }
}

static void copy_block(inflater *self) {
    self->position += -self->position % 8;
    int length = take_number(self, 16);
    take_number(self, 16); /* Its complement. */
    while (length--) *self->next++ = (char)take_number(self, 8);
}

void tsm_inflate(char *result, const unsigned char *stream) {
    inflater self = {stream, 0, result};
    for (bool is_last = false; !is_last;) {
        is_last = take_bit(&self);
        int kind = take_number(&self, 2);
        if (kind == STORED) {
            copy_block(&self);
        } else {
            inflate_block(&self, kind == OWN_CODES);
        }
    }
}
