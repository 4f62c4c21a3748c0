/* Runs a test once for each build of the routines that this CPU can run. */
#ifndef TSM_TESTS_INSTRUCTION_SETS_H
#define TSM_TESTS_INSTRUCTION_SETS_H

#include "check.h"
#include "kernels/routines.h"

static const tsm_routines *routines;

static inline bool use_routines(tsm_isa isa) {
    routines = &tsm_routines_baseline;
#ifdef __x86_64__
    if (isa == TSM_ISA_AVX2) routines = &tsm_routines_avx2;
    if (isa == TSM_ISA_AVX512) routines = &tsm_routines_avx512;
#endif
    return tsm_isa_available(isa);
}

static inline void run_on_each_isa(const char *name, void (*test)(void)) {
    for (tsm_isa isa = TSM_ISA_BASELINE; isa <= TSM_ISA_AVX512; isa++) {
        if (!use_routines(isa)) continue;
        fprintf(stderr, "%s (%s)\n", name, tsm_isa_name(isa));
        test();
    }
}

#define RUN_ON_EACH_ISA(test) run_on_each_isa(#test, test)

#endif
