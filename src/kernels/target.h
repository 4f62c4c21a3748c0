/* Every source file in this folder is compiled once for each instruction set, with TSM_TARGET
 * defined as baseline, avx2 or avx512. TSM_KERNEL() gives each build's symbols their own names. */
#ifndef TSM_KERNELS_TARGET_H
#define TSM_KERNELS_TARGET_H

#ifndef TSM_TARGET
#define TSM_TARGET baseline
#endif

#define TSM_JOIN_TARGET(name, target) tsm_##name##_##target
#define TSM_EXPAND_TARGET(name, target) TSM_JOIN_TARGET(name, target)
#define TSM_KERNEL(name) TSM_EXPAND_TARGET(name, TSM_TARGET)

#endif
