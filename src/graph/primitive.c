#include "graph/primitive.h"

#define AS_INFO(id, name, arity, classes, flags) [TSM_OP_##id] = {#name, arity, classes, flags},
const tsm_primitive_info tsm_primitives[TSM_PRIMITIVE_COUNT] = {TSM_PRIMITIVES(AS_INFO)};
