/* What this machine offers: its caches, its share of cores and of memory, and a clock.
 * tsm_isa_available() in the public header is defined beside these. */
#ifndef TSM_BASE_MACHINE_H
#define TSM_BASE_MACHINE_H

#include "base/common.h"
#include "tensmith.h"

tsm_isa tsm_best_isa(void);

/* Whether the CPU has VNNI's integer dot products on the vectors of `isa`, which it can run. */
bool tsm_has_vnni(tsm_isa isa);

/* Whether widening float16 takes turns with multiplying. AMD's cores have other units for it. */
bool tsm_widens_slowly(void);

/* Bytes of data cache that one core has at level 1 or 2, or a usual figure if it cannot be found.
 */
int64_t tsm_cache_bytes(int level);

/* The cores that the affinity mask and the cgroup's quota leave to this process: at least 1. */
int tsm_available_cores(void);

/* The cgroup's quota in cores, rounded up, or INT_MAX if there is none. `membership` is a file like
 * /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup, of either version. */
int tsm_quota_cores(const char *membership, const char *mount);

/* The bytes of physical memory, or the cgroup's limit if that is lower, when first asked for. */
int64_t tsm_available_memory(void);

/* As tsm_quota_cores(), for the cgroup's limit on memory. INT64_MAX if there is none. */
int64_t tsm_quota_bytes(const char *membership, const char *mount);

/* Monotonic. */
double tsm_seconds(void);

#endif
