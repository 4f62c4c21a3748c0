/* Writes a loop as C: plain loops over the element functions, for the compiler to vectorise. */
#ifndef TSM_CODEGEN_EMIT_H
#define TSM_CODEGEN_EMIT_H

#include "base/text.h"
#include "codegen/form.h"

/* What the code must include, and how it must be compiled to give the interpreter's bits. The flags
 * of the instruction set come on top. */
#define TSM_LOOPS_HEADER "kernels/loops.h"
#define TSM_LOOPS_FLAGS "-O3 -ffp-contract=off -fno-math-errno -fno-trapping-math"
#define TSM_AVX2_FLAGS "-mavx2 -mfma -mf16c"
#define TSM_AVX512_FLAGS \
    TSM_AVX2_FLAGS " -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512"

/* Appends `static void name(tsm_loop_block *block) {...}`. `name` is a C identifier. */
void tsm_emit_loop(tsm_text *text, const char *name, const tsm_loop_form *form);

/* How the element functions spell a type, such as "f32". */
const char *tsm_short_name(tsm_dtype dtype);

#endif
