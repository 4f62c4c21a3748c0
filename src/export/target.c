/* The instruction sets that a model can be exported for. The build compiles the heavy kernels once
 * more for each, in portable code, so this CPU can plan and pack for one that it cannot run. */
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "codegen/emit.h"
#include "export/export.h"

extern const tsm_heavy_kernels tsm_heavy_kernels_like_baseline, tsm_heavy_kernels_like_avx2,
    tsm_heavy_kernels_like_avx512, tsm_heavy_kernels_like_aarch64;

/* The widths and registers are those that CMakeLists.txt gives each build. */
static const tsm_export_target targets[] = {
    {"baseline", "", "1", 16, 16, TSM_ISA_BASELINE, &tsm_heavy_kernels_like_baseline},
    {"avx2", TSM_AVX2_FLAGS, "__AVX2__ && __FMA__ && __F16C__", 32, 16, TSM_ISA_AVX2,
     &tsm_heavy_kernels_like_avx2},
    {"avx512", TSM_AVX512_FLAGS, "__AVX512F__ && __AVX512BW__", 64, 32, TSM_ISA_AVX512,
     &tsm_heavy_kernels_like_avx512},
    {"aarch64", "", "__aarch64__", 16, 32, TSM_ISA_BEST, &tsm_heavy_kernels_like_aarch64},
};

static const char *native_name(void) {
#ifdef __aarch64__
    return "aarch64";
#else
    return tsm_isa_name(TSM_ISA_BEST);
#endif
}

tsm_status tsm_choose_target(tsm_exporter *exporter, const char *name) {
    /* A named target may be any machine's, so it gets modest caches. They change no result. */
    tsm_machine machine = {1, 32 << 10, 512 << 10};
    if (!name) {
        name = native_name();
        machine = (tsm_machine){1, tsm_cache_bytes(1), tsm_cache_bytes(2)};
    }
    for (const tsm_export_target *target = targets; target < targets + TSM_COUNT_OF(targets);
         target++) {
        if (strcmp(name, target->name) != 0) continue;
        exporter->target = target;
        exporter->cpu = (tsm_cpu){.heavy = target->heavy, .machine = machine};
        return TSM_OK;
    }
    tsm_report(exporter->error, TSM_INVALID_ARGUMENT, "the target is \"%.100s\"; it must be one of",
               name);
    for (int i = 0; i < TSM_COUNT_OF(targets); i++) {
        tsm_report_more(exporter->error, "%s %s", i ? "," : "", targets[i].name);
    }
    return TSM_INVALID_ARGUMENT;
}
