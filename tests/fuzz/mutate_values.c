/* Mutations of numbers, strings, types and shapes. */
#include <float.h>
#include <math.h>

#include "mutate.h"

enum { MOST_ELEMENTS = 1024, LONGEST_LIST = 40, LONGEST_STRING = 64 };

int64_t other_integer(mutator *self, int64_t old) {
    static const int powers[] = {4, 5, 6, 7, 8, 12, 13, 16, 20, 24, 30, 31, 32, 40, 45, 46, 62, 63};
    uint64_t power = (uint64_t)1 << ANY_OF(self, powers), nudge = (uint64_t)pick(self, 3) - 1;
    switch (pick(self, 8)) {
    case 0: return (int64_t)(power + nudge);
    case 1: return (int64_t)(one_in(self, 2) ? -(power + nudge) : power + nudge);
    case 2: return (int64_t)((uint64_t)old + nudge);
    case 3: return pick(self, 40);
    case 4: return -pick(self, 5);
    default: return pick(self, 5);
    }
}

static double other_real(mutator *self) {
    static const double edges[] = {NAN,   INFINITY, -INFINITY, FLT_MAX, -FLT_MAX,
                                   1e-40, 1e-9,     -0.0,      0.5,     1e19};
    if (one_in(self, 2)) return ANY_OF(self, edges);
    return (double)other_integer(self, 1) / (one_in(self, 2) ? 1 : 3);
}

/* libFuzzer learns the choices that a rule compares a string with, and tries them here. */
static tsm_span other_string(mutator *self, const char *old) {
    char *text = TSM_NEW(self->arena, char, LONGEST_STRING + 1);
    size_t size = one_in(self, 3) ? 1 : strnlen(old, LONGEST_STRING);
    memcpy(text, old, size);
    size = LLVMFuzzerMutate((uint8_t *)text, size, LONGEST_STRING);
    text[size] = '\0';
    return (tsm_span){text, size};
}

static tsm_dtype any_dtype(mutator *self) {
    static const tsm_dtype usual[] = {TSM_FLOAT32, TSM_INT64, TSM_FLOAT16, TSM_INT32, TSM_BOOL};
    tsm_dtype dtype = (tsm_dtype)pick(self, TSM_FLOAT6_E3M2FN + 1);
    return tsm_dtype_size(dtype) && one_in(self, 2) ? dtype : ANY_OF(self, usual);
}

static tsm_shape other_shape(mutator *self, int rank, const int64_t *extents) {
    tsm_shape shape = tsm_shape_of((int)tsm_clamp(rank, 0, TSM_MAX_RANK), extents);
    int axis = pick(self, shape.rank + 1), choice = pick(self, 8);
    int64_t *place = shape.extents + axis;
    size_t after = (size_t)(shape.rank - axis);
    if (choice == 0) {
        for (int most = TSM_MAX_RANK - pick(self, 3); shape.rank < most;) {
            shape.extents[shape.rank++] = 1 + one_in(self, 4);
        }
    } else if (choice <= 2 && shape.rank < TSM_MAX_RANK) {
        memmove(place + 1, place, after * sizeof *place);
        *place = pick(self, 3);
        shape.rank++;
    } else if (!after) {
        shape.rank /= 2;
    } else if (choice == 3) {
        memmove(place, place + 1, (after - 1) * sizeof *place);
        shape.rank--;
    } else {
        *place = other_integer(self, *place);
    }
    return shape;
}

/* ---- Tensors ---- */

/* A copy of its elements as they are in memory, or NULL if there are none or many. */
static void *elements_of(mutator *self, const tsm_model_tensor *tensor, int64_t *count) {
    *count = tsm_checked_count(tensor->rank, tensor->extents);
    size_t size = tsm_dtype_size(tensor->dtype);
    if (!size || !tensor->data || !*count || *count > 4 * MOST_ELEMENTS) return NULL;
    void *elements = tsm_arena_array(self->arena, (size_t)*count, size);
    tsm_read_stored(tensor, elements, NULL);
    return elements;
}

/* Gives it another type and shape, and repeats its elements to fill that. */
static void remake(mutator *self, tsm_model_tensor *tensor, tsm_dtype dtype, tsm_shape shape) {
    int64_t count = tsm_checked_count(shape.rank, shape.extents), old_count;
    size_t size = tsm_dtype_size(dtype);
    if (count < 0 || count > MOST_ELEMENTS || !size) return;
    const char *old = elements_of(self, tensor, &old_count);
    char *elements = tsm_arena_array(self->arena, (size_t)count, size);
    for (int64_t i = 0; i < count; i++) {
        if (old && dtype == tensor->dtype) {
            memcpy(elements + (size_t)i * size, old + (size_t)(i % old_count) * size, size);
        } else if (tsm_dtype_is(dtype, TSM_ORDERED)) {
            bool converts = old && tsm_dtype_is(tensor->dtype, TSM_ORDERED);
            tsm_store_float(dtype, elements, i,
                            converts ? tsm_load_float(tensor->dtype, old, i % old_count) : 1);
        }
    }
    *tensor = tsm_make_tensor(self->arena, tensor->name, dtype, &shape, elements);
}

static tsm_shape shape_of(const tsm_model_tensor *tensor) {
    return tsm_shape_of(tensor->rank, tensor->extents);
}

static void scramble(mutator *self, tsm_model_tensor *tensor) {
    int64_t count;
    uint8_t *elements = elements_of(self, tensor, &count);
    if (!elements) return;
    tsm_dtype dtype = tensor->dtype;
    int64_t first = one_in(self, 4) ? 0 : pick(self, (int)count), end = first ? first + 1 : count;
    if (one_in(self, 2)) end = first + 1;
    for (int64_t i = first; i < end; i++) {
        if (dtype == TSM_STRING) {
            ((const char **)elements)[i] = other_string(self, tsm_load_string(elements, i)).data;
        } else if (tsm_dtype_is(dtype, TSM_SMALL)) {
            elements[i] = (uint8_t)pick(self, 256);
        } else if (tsm_dtype_is(dtype, TSM_FLOAT)) {
            tsm_store_float(dtype, elements, i, other_real(self));
        } else {
            tsm_store_integer(dtype, elements, i,
                              other_integer(self, tsm_load_integer(dtype, elements, i)));
        }
    }
    tsm_shape shape = shape_of(tensor);
    *tensor = tsm_make_tensor(self->arena, tensor->name, dtype, &shape, elements);
}

tsm_model_tensor new_tensor(mutator *self, const char *name) {
    tsm_model_tensor tensor = {name};
    tsm_shape shape = {pick(self, 2), {1 + pick(self, 4)}};
    remake(self, &tensor, any_dtype(self), shape);
    if (self->tensors.count && one_in(self, 3)) tensor = *ANY(self, self->tensors);
    tensor.name = name;
    scramble(self, &tensor);
    return tensor;
}

void change_elements(mutator *self) {
    if (self->tensors.count) scramble(self, ANY(self, self->tensors));
}

void change_shape(mutator *self) {
    if (!self->tensors.count) return;
    tsm_model_tensor *tensor = ANY(self, self->tensors);
    if (one_in(self, 4)) {
        remake(self, tensor, any_dtype(self), shape_of(tensor));
    } else {
        remake(self, tensor, tensor->dtype, other_shape(self, tensor->rank, tensor->extents));
    }
}

/* The writer then makes the type from `info`. */
static void declare(mutator *self, tsm_model_value *input, tsm_dtype dtype, tsm_shape shape) {
    const int64_t *extents = tsm_arena_copy(self->arena, shape.extents, sizeof shape.extents);
    *input = (tsm_model_value){{input->info.name, dtype, shape.rank, extents}};
}

void change_input(mutator *self) {
    if (!self->inputs.count) return;
    tsm_model_value *input = ANY(self, self->inputs);
    tsm_dtype dtype = one_in(self, 4) ? any_dtype(self) : input->info.dtype;
    declare(self, input, dtype, other_shape(self, input->info.rank, input->info.shape));
}

void change_each_dtype(mutator *self) {
    if (!self->tensors.count) return;
    tsm_dtype old = ANY(self, self->tensors)->dtype, fresh = any_dtype(self);
    for (int i = 0; i < self->tensors.count; i++) {
        tsm_model_tensor *tensor = self->tensors.items[i];
        if (tensor->dtype == old) remake(self, tensor, fresh, shape_of(tensor));
    }
}

/* A tensor that would then be large is a view of one element, which costs nothing to store. */
static void make_large(mutator *self, tsm_model_tensor *tensor, tsm_shape shape) {
    tsm_model_graph *graph = &self->model->graph;
    tsm_editor editor = {self->model, self->arena};
    const char *name = tensor->name, *list = tsm_join_names(self->arena, name, "#");
    tensor->name = tsm_join_names(self->arena, name, "1");
    remake(self, tensor, tensor->dtype, *TSM_SCALAR_SHAPE);
    for (int i = 0; i < graph->inputs.count; i++) {
        tsm_model_value *input = &graph->inputs.items[i];
        if (strcmp(input->info.name, name) == 0) *input = (tsm_model_value){{tensor->name}};
    }
    tsm_model_node nodes[] = {
        tsm_make_constant(&editor, list, TSM_INT64, TSM_SHAPE(shape.rank), shape.extents),
        tsm_make_node(&editor, "", "Expand", TSM_NAMES(tensor->name, list), TSM_NAMES(name))};
    for (int i = 0; i < TSM_COUNT_OF(nodes); i++) TSM_APPEND(self->arena, &graph->nodes, nodes[i]);
}

static void replace_extent(mutator *self, int64_t old, int64_t fresh) {
    bool changes_all = !one_in(self, 4);
    for (int i = 0; i < self->tensors.count && fresh >= 0; i++) {
        tsm_model_tensor *tensor = self->tensors.items[i];
        tsm_shape shape = shape_of(tensor);
        for (int axis = 0; axis < shape.rank; axis++) {
            if (shape.extents[axis] == old && (changes_all || one_in(self, 2))) {
                shape.extents[axis] = fresh;
            }
        }
        if (tsm_checked_count(shape.rank, shape.extents) > MOST_ELEMENTS && *tensor->name) {
            make_large(self, tensor, shape);
        } else {
            remake(self, tensor, tensor->dtype, shape);
        }
    }
}

/* ---- Attributes ---- */

/* A copy of its values, with as many as before or, for a list, sometimes more or fewer. */
static char *copy_values(mutator *self, tsm_model_attribute *attribute, size_t size) {
    int old_count = attribute->count, count = old_count;
    if (attribute->kind >= TSM_KIND_FLOATS && one_in(self, 3)) {
        count =
            one_in(self, 4) ? pick(self, LONGEST_LIST) : (int)tsm_max(count + pick(self, 5) - 2, 0);
    }
    char *values = tsm_arena_array(self->arena, (size_t)count + 1, size);
    for (int i = 0; old_count && i < count; i++) {
        memcpy(values + i * size, (const char *)attribute->floats + i % old_count * size, size);
    }
    attribute->floats = (const void *)values; /* Any member of the union. */
    attribute->count = count;
    return values;
}

static void change_value(mutator *self, tsm_model_attribute *attribute) {
    tsm_model_kind kind = attribute->kind;
    if (kind == TSM_KIND_FLOAT || kind == TSM_KIND_FLOATS) {
        float *values = (void *)copy_values(self, attribute, sizeof *values);
        values[pick(self, (int)tsm_max(attribute->count, 1))] = (float)other_real(self);
    } else if (kind == TSM_KIND_INTEGER || kind == TSM_KIND_INTEGERS) {
        int64_t *values = (void *)copy_values(self, attribute, sizeof *values);
        int index = pick(self, (int)tsm_max(attribute->count, 1));
        values[index] = other_integer(self, values[index]);
        bool is_uniform = one_in(self, 4);
        for (int i = 0; is_uniform && i < attribute->count; i++) values[i] = values[index];
    } else if (kind == TSM_KIND_STRING || kind == TSM_KIND_STRINGS) {
        tsm_span *values = (void *)copy_values(self, attribute, sizeof *values);
        tsm_span *value = &values[pick(self, (int)tsm_max(attribute->count, 1))];
        *value = other_string(self, value->data ? value->data : "");
    }
}

static void replace_in_attribute(mutator *self, tsm_model_attribute *attribute, int64_t old,
                                 int64_t fresh) {
    if (attribute->kind != TSM_KIND_INTEGER && attribute->kind != TSM_KIND_INTEGERS) return;
    size_t bytes = (size_t)attribute->count * sizeof fresh;
    int64_t *values = tsm_arena_copy(self->arena, attribute->integers, bytes);
    bool replaces_all = attribute->kind == TSM_KIND_INTEGERS && one_in(self, 2);
    for (int i = 0; i < attribute->count; i++) {
        if (replaces_all || values[i] == old) values[i] = fresh;
    }
    attribute->integers = values;
}

static void replace_in_tensor(mutator *self, tsm_model_tensor *tensor, int64_t old, int64_t fresh) {
    int64_t count, *values = tensor->dtype == TSM_INT64 ? elements_of(self, tensor, &count) : NULL;
    if (!values) return;
    for (int64_t i = 0; i < count; i++) {
        if (values[i] == old) values[i] = fresh;
    }
    tensor->data = values;
}

void change_each_number(mutator *self) {
    int64_t old = 1 + pick(self, 4);
    const tsm_model_tensor *example = self->tensors.count ? ANY(self, self->tensors) : NULL;
    if (example && example->rank) old = example->extents[pick(self, example->rank)];
    int64_t fresh = other_integer(self, old);
    if (one_in(self, 4)) fresh = ((int64_t)1 << (10 + pick(self, 37))) - pick(self, 2);
    int places = 1 + pick(self, 7);
    for (int i = 0; places & 1 && i < self->attributes.count; i++) {
        replace_in_attribute(self, self->attributes.items[i], old, fresh);
    }
    for (int i = 0; places & 2 && i < self->tensors.count; i++) {
        replace_in_tensor(self, self->tensors.items[i], old, fresh);
    }
    if (places & 4) replace_extent(self, old, fresh);
}

void change_attribute(mutator *self) {
    if (self->attributes.count) change_value(self, ANY(self, self->attributes));
}

tsm_model_attribute new_attribute(mutator *self, const char *name, char letter) {
    static const char letters[] = " fistgFIS"; /* By kind. */
    static const int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1};
    tsm_model_attribute attribute = {name, ""};
    if (letter == 'g' || !strchr(letters, letter)) return attribute;
    attribute.kind = (tsm_model_kind)(strchr(letters, letter) - letters);
    attribute.count = letter >= 'a' ? 1 : 1 + pick(self, TSM_COUNT_OF(ones));
    attribute.tensors = TSM_NEW(self->arena, tsm_model_tensor, attribute.count); /* Zeros. */
    if (letter == 'I') attribute.integers = ones;
    if (letter == 't') *(tsm_model_tensor *)attribute.tensors = new_tensor(self, "");
    change_value(self, &attribute);
    return attribute;
}
