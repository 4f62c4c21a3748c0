/* RegexFullMatch. A pattern, in RE2's syntax, is compiled to a program while lowering. A host
 * function follows all of the program's paths at once, so its time is linear in the text. Flags and
 * Unicode's named classes are refused. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "graph/host.h"
#include "lower/arguments.h"
#include "lower/families.h"

enum { MOST_INSTRUCTIONS = 1 << 15, MOST_REPEATS = 1000, DEEPEST_GROUP = 100 };
enum { LAST_CHARACTER = 0x10FFFF, UNBOUNDED = -1 };

/* Distances are relative, so a piece of a program can be moved and copied. */
typedef struct {
    int32_t opcode, a, b;
} instruction;

enum {
    CLASS,  /* Takes a character that is in the `a` ranges after it or, if `b`, in none. */
    RANGE,  /* From `a` to `b`. */
    FORK,   /* Goes on both at distance `a` and at distance `b`. */
    ASSERT, /* Goes on if the place is what `a`, the letter of an escape, says. */
    MATCH
};

/* ---- Compiling ---- */

typedef struct {
    tsm_graph *graph;
    const char *next;
    TSM_LIST(instruction) program;
    int depth;
} compiler;

static bool is_sound(const compiler *self) { return !tsm_failed(self->graph); }

static void refuse(compiler *self, tsm_status status, const char *fault) {
    tsm_fail(self->graph, status, "the pattern has %s, before \"%.20s\"", fault, self->next);
}

static bool take(compiler *self, const char *text) {
    if (strncmp(self->next, text, strlen(text)) != 0) return false;
    self->next += strlen(text);
    return true;
}

static void append(compiler *self, instruction next) {
    if (self->program.count == MOST_INSTRUCTIONS) {
        tsm_fail(self->graph, TSM_UNSUPPORTED,
                 "the pattern expands to more than %d instructions, which is the limit",
                 MOST_INSTRUCTIONS);
    }
    if (is_sound(self) && !TSM_PUSH(self->graph->arena, &self->program, next)) {
        tsm_fail_allocation(self->graph);
    }
}

/* Adds the ranges of \d, \s or \w or, for a capital, those between them. False for another escape.
 */
static bool take_named_class(compiler *self) {
    char letter = *self->next == '\\' ? self->next[1] : '\0';
    if (!letter || !strchr("dswDSW", letter)) return false;
    self->next += 2;
    const char *bounds = strchr("dD", letter)   ? "09"
                         : strchr("sS", letter) ? "\t\n\f\r  "
                                                : "09AZ__az";
    bool is_negated = letter < 'a';
    int32_t gap = 0;
    for (; *bounds; gap = bounds[1] + 1, bounds += 2) {
        append(self, is_negated ? (instruction){RANGE, gap, bounds[0] - 1}
                                : (instruction){RANGE, bounds[0], bounds[1]});
    }
    if (is_negated) append(self, (instruction){RANGE, gap, LAST_CHARACTER});
    return true;
}

static int32_t take_character(compiler *self) {
    static const char letters[] = "afnrtv", controls[] = "\a\f\n\r\t\v";
    bool is_escaped = take(self, "\\");
    if (!*self->next) return refuse(self, TSM_INVALID_MODEL, "an unfinished class or escape"), 0;
    int32_t character = tsm_utf8_next(&self->next);
    if (character < 0) refuse(self, TSM_INVALID_MODEL, "a byte that is not UTF-8");
    if (!is_escaped || (character > 0 && character < 0x80 && !isalnum(character))) return character;
    const char *letter = character > 0 && character < 0x80 ? strchr(letters, character) : NULL;
    if (letter) return controls[letter - letters];
    if (character == 'x' && strspn(self->next, "0123456789abcdefABCDEF") >= 2) {
        self->next += 2;
        return (int32_t)strtol((char[]){self->next[-2], self->next[-1], '\0'}, NULL, 16);
    }
    return refuse(self, TSM_UNSUPPORTED, "an unsupported escape"), 0;
}

/* What is between brackets. A bracket that comes first stands for itself. */
static void take_ranges(compiler *self) {
    do {
        if (take(self, "[:")) refuse(self, TSM_UNSUPPORTED, "a POSIX class, which is unsupported");
        if (take_named_class(self)) continue;
        int32_t low = take_character(self), high = low;
        if (strncmp(self->next, "-]", 2) != 0 && take(self, "-")) high = take_character(self);
        if (high < low) refuse(self, TSM_INVALID_MODEL, "a range that runs backwards");
        append(self, (instruction){RANGE, low, high});
    } while (is_sound(self) && !take(self, "]"));
}

static void take_class(compiler *self) {
    int start = self->program.count;
    bool is_negated = false;
    append(self, (instruction){CLASS});
    if (take(self, "[")) {
        is_negated = take(self, "^");
        take_ranges(self);
    } else if (!take_named_class(self)) {
        is_negated = take(self, ".");
        int32_t character = is_negated ? '\n' : take_character(self);
        append(self, (instruction){RANGE, character, character});
    }
    if (!is_sound(self)) return;
    self->program.items[start] = (instruction){CLASS, self->program.count - start - 1, is_negated};
}

static void take_alternatives(compiler *self);

static void take_group(compiler *self) {
    if (take(self, "?P<")) {
        self->next += strcspn(self->next, ">");
        take(self, ">");
    } else if (!take(self, "?:") && take(self, "?")) {
        refuse(self, TSM_UNSUPPORTED, "flags or a look-around, which are unsupported");
    }
    if (++self->depth > DEEPEST_GROUP) refuse(self, TSM_UNSUPPORTED, "groups that nest too deep");
    if (is_sound(self)) take_alternatives(self);
    self->depth--;
    if (!take(self, ")")) refuse(self, TSM_INVALID_MODEL, "a group that is not closed");
}

static void take_atom(compiler *self) {
    static const char *const places[] = {"\\b", "\\B", "\\A", "\\z", "^", "$"};
    for (int i = 0; i < TSM_COUNT_OF(places); i++) {
        if (!take(self, places[i])) continue;
        append(self, (instruction){ASSERT, "bBAzAz"[i]});
        return;
    }
    if (strchr("*+?", *self->next)) refuse(self, TSM_INVALID_MODEL, "nothing to repeat");
    (take(self, "(") ? take_group : take_class)(self);
}

/* A brace that begins no count is an ordinary character. */
static bool take_count(compiler *self, long *least, long *most) {
    if (take(self, "*") || take(self, "+") || take(self, "?")) {
        *least = self->next[-1] == '+';
        *most = self->next[-1] == '?' ? 1 : UNBOUNDED;
        return true;
    }
    if (*self->next != '{' || !isdigit((unsigned char)self->next[1])) return false;
    char *end;
    *least = *most = strtol(self->next + 1, &end, 10);
    if (*end == ',') *most = isdigit((unsigned char)*++end) ? strtol(end, &end, 10) : UNBOUNDED;
    if (*end != '}') return false;
    self->next = end + 1;
    if (tsm_max(*least, *most) > MOST_REPEATS || (*most != UNBOUNDED && *most < *least)) {
        refuse(self, TSM_INVALID_MODEL, "a count that is out of range");
    }
    return true;
}

/* Replaces the program from `start` on with copies of it, of which those past `least` may be
 * skipped. */
static void repeat(compiler *self, int start, long least, long most) {
    int length = self->program.count - start;
    instruction *piece = TSM_GRAPH_NEW(self->graph, instruction, length);
    if (!length || !is_sound(self)) return;
    memcpy(piece, self->program.items + start, (size_t)length * sizeof *piece);
    self->program.count = start;
    bool loops = most == UNBOUNDED;
    for (long copy = 0; copy < (loops ? tsm_max(least, 1) : most) && is_sound(self); copy++) {
        if (copy >= least) append(self, (instruction){FORK, 1, 1 + length + loops});
        for (int i = 0; i < length; i++) append(self, piece[i]);
    }
    if (loops) append(self, (instruction){FORK, -length, 1});
}

static void take_alternatives(compiler *self) {
    int last_exit = -1;
    for (bool has_more = true; has_more && is_sound(self);) {
        int entry = self->program.count;
        append(self, (instruction){FORK, 1, 1});
        while (is_sound(self) && *self->next && !strchr("|)", *self->next)) {
            int start = self->program.count;
            long least, most;
            take_atom(self);
            if (!take_count(self, &least, &most)) continue;
            take(self, "?"); /* Being lazy changes where a match ends, not whether there is one. */
            repeat(self, start, least, most);
        }
        /* Each alternative leaves by way of the next one's exit. */
        int exit = self->program.count;
        append(self, (instruction){FORK, 1, 1});
        has_more = take(self, "|");
        if (!is_sound(self)) return;
        if (has_more) self->program.items[entry].b = exit + 1 - entry;
        if (last_exit >= 0)
            self->program.items[last_exit] =
                (instruction){FORK, exit - last_exit, exit - last_exit};
        last_exit = exit;
    }
}

/* ---- Matching ---- */

typedef struct {
    const instruction *program;
    int64_t *seen_at, now; /* When each instruction was last reached. */
    int32_t *pending, *waiting;
    int pending_count, waiting_count;
} matcher;

static bool is_word(char byte) {
    return byte == '_' || ((unsigned char)byte < 0x80 && isalnum(byte));
}

static bool holds_at(int32_t place, const char *text, const char *at) {
    if (place == 'A') return at == text;
    if (place == 'z') return !*at;
    return ((at > text && is_word(at[-1])) != is_word(*at)) == (place == 'b');
}

static void reach(matcher *self, int32_t index) {
    if (self->seen_at[index] == self->now) return;
    self->seen_at[index] = self->now;
    self->pending[self->pending_count++] = index;
}

/* Follows the pending paths until each waits for a character. True if one is a match. */
static bool settle(matcher *self, const char *text, const char *at) {
    bool is_match = false;
    self->waiting_count = 0;
    while (self->pending_count) {
        int32_t index = self->pending[--self->pending_count];
        instruction next = self->program[index];
        is_match |= next.opcode == MATCH;
        if (next.opcode == CLASS) self->waiting[self->waiting_count++] = index;
        if (next.opcode == ASSERT && holds_at(next.a, text, at)) reach(self, index + 1);
        if (next.opcode != FORK) continue;
        reach(self, index + next.a);
        reach(self, index + next.b);
    }
    self->now++;
    return is_match;
}

static bool accepts(const instruction *class, int32_t character) {
    for (int i = 1; i <= class->a; i++) {
        if (character >= class[i].a && character <= class[i].b) return !class->b;
    }
    return class->b;
}

static bool matches(matcher *self, const char *text) {
    reach(self, 0);
    for (const char *at = text; self->pending_count;) {
        bool is_match = settle(self, text, at);
        int32_t character = tsm_utf8_next(&at);
        if (!character) return is_match;
        for (int i = 0; i < self->waiting_count; i++) {
            const instruction *class = &self->program[self->waiting[i]];
            if (accepts(class, character)) reach(self, self->waiting[i] + 1 + class->a);
        }
    }
    return false;
}

static void match_each(tsm_host_call *call) {
    int64_t length = call->operands[1].shape.extents[0];
    matcher self = {call->operands[1].data, TSM_NEW(call->scratch, int64_t, length), .now = 1};
    self.pending = TSM_NEW(call->scratch, int32_t, 2 * length);
    self.waiting = self.pending + length;
    for (int64_t i = 0; i < call->operands->count; i++) {
        ((uint8_t *)call->results->data)[i] = matches(&self, tsm_host_string(call->operands, i));
    }
}

static void lower_regex_full_match(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_TEXT);
    const tsm_model_tensor *pattern = tsm_onnx_tensor(node, "pattern");
    compiler self = {graph, tsm_onnx_string(node, "pattern", "")};
    if (pattern && !pattern->data) refuse(&self, TSM_UNSUPPORTED, "a NUL");
    take_alternatives(&self);
    if (*self.next) refuse(&self, TSM_INVALID_MODEL, "a group that was not opened");
    append(&self, (instruction){MATCH});
    tsm_value program =
        tsm_literal(graph, TSM_INT32, TSM_SHAPE(self.program.count, 3), self.program.items);
    tsm_value matched =
        tsm_host_single(graph, match_each, (tsm_value[]){x, program}, 2, TSM_BOOL, x->shape);
    tsm_onnx_set_output(graph, node, 0, matched);
}

const tsm_operator tsm_regex_operators[] = {
    {"RegexFullMatch", 20, lower_regex_full_match, 1, 1, 1, "pattern:s"},
    {0},
};
