#include "base/machine.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* An instruction set is usable if the CPU has it and the system saves its registers. */
static tsm_isa detect_isa(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d)) return TSM_ISA_BASELINE;
    if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return TSM_ISA_BASELINE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return TSM_ISA_BASELINE;
    if (!has_all(b, bit_AVX2) || !has_all(saved, SAVES_YMM)) return TSM_ISA_BASELINE;
    bool wide = has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    return wide && has_all(saved, SAVES_ZMM) ? TSM_ISA_AVX512 : TSM_ISA_AVX2;
}

/* A bit for each instruction set. */
static unsigned detect_vnni(void) {
    unsigned a, b, c, d;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    unsigned wide = c >> 11 & 1;
    unsigned narrow = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
    return wide << TSM_ISA_AVX512 | narrow << TSM_ISA_AVX2;
}
#else
static tsm_isa detect_isa(void) { return TSM_ISA_BASELINE; }
static unsigned detect_vnni(void) { return 0; }
#endif

tsm_isa tsm_best_isa(void) {
    /* The answer never changes, and a virtual machine takes many microseconds over each CPUID. */
    static _Atomic tsm_isa best;
    if (best == TSM_ISA_BEST) best = detect_isa();
    return best;
}

bool tsm_has_vnni(tsm_isa isa) {
    static atomic_uint sets; /* Bit 0 says that they are known. */
    if (!sets) sets = detect_vnni() | 1;
    return sets >> isa & 1;
}

bool tsm_widens_slowly(void) {
#ifdef __x86_64__
    static atomic_uint vendor; /* Asking is slow in a virtual machine. */
    unsigned name = vendor;
    if (!name && __get_cpuid_max(0, &name)) vendor = name;
    return name != signature_AMD_ebx;
#else
    return true;
#endif
}

int tsm_isa_available(tsm_isa isa) { return (unsigned)isa <= (unsigned)tsm_best_isa(); }

const char *tsm_isa_name(tsm_isa isa) {
    switch (isa == TSM_ISA_BEST ? tsm_best_isa() : isa) {
    case TSM_ISA_BASELINE: return "baseline";
    case TSM_ISA_AVX2: return "avx2";
    case TSM_ISA_AVX512: return "avx512";
    default: return "unknown";
    }
}

int64_t tsm_cache_bytes(int level) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
    long bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
    if (bytes >= 8 << 10) return bytes;
#endif
    return level == 1 ? 32 << 10 : 512 << 10;
}

enum { TEXT_BYTES = 4096 };

/* The start of a small file, or an empty string. */
static char *read_text(const char *path, char text[TEXT_BYTES]) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = descriptor < 0 ? 0 : read(descriptor, text, TEXT_BYTES - 1);
    if (descriptor >= 0) close(descriptor);
    text[tsm_max(count, 0)] = '\0';
    return text;
}

/* A setting's first or second word as a number. Not positive if it is missing or unlimited. */
static int64_t read_setting(const char *folder, const char *name, bool second) {
    char path[TEXT_BYTES], text[TEXT_BYTES];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= TEXT_BYTES) return 0;
    const char *word = read_text(path, text);
    return strtoll(second ? word + strcspn(word, " ") : word, NULL, 10);
}

/* What one group allows of something, or INT64_MAX. */
typedef int64_t quota_reader(const char *folder, bool version_1);

static int64_t own_cores(const char *folder, bool version_1) {
    int64_t quota = read_setting(folder, version_1 ? "cpu.cfs_quota_us" : "cpu.max", false);
    if (quota <= 0) return INT64_MAX;
    int64_t period = read_setting(folder, version_1 ? "cpu.cfs_period_us" : "cpu.max", !version_1);
    return period <= 0 ? INT64_MAX : (quota - 1) / period + 1;
}

static int64_t own_bytes(const char *folder, bool version_1) {
    int64_t bytes = read_setting(folder, version_1 ? "memory.limit_in_bytes" : "memory.max", false);
    return bytes <= 0 ? INT64_MAX : bytes;
}

/* A group is bound by each of its ancestors. In a container the group's path may name nothing,
 * because the group itself is mounted as the root, where this walk ends. Version 1 has a folder for
 * each `controller`, and in version 2 that is "". */
static int64_t inherited_quota(const char *mount, const char *controller, const char *group,
                               quota_reader *own_quota) {
    char folder[TEXT_BYTES];
    int length = snprintf(folder, sizeof folder, "%s/%s%s", mount, controller, group);
    if (length >= TEXT_BYTES) return INT64_MAX;
    const char *below_root = folder + length - strlen(group);
    for (int64_t quota = INT64_MAX;;) {
        quota = tsm_min(quota, own_quota(folder, *controller != '\0'));
        char *slash = strrchr(below_root, '/');
        if (!slash) return quota;
        *slash = '\0';
    }
}

static bool is_listed(char *controllers, const char *controller) {
    char *rest;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (strcmp(name, controller) == 0) return true;
    }
    return false;
}

static int64_t tightest_quota(const char *membership, const char *mount, const char *controller,
                              quota_reader *own_quota) {
    char text[TEXT_BYTES], *rest;
    int64_t quota = INT64_MAX;
    read_text(membership, text);
    /* Each line is "number:controllers:path". Version 2 lists no controllers. */
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        bool version_1 = *controllers != '\0';
        if (version_1 && !is_listed(controllers, controller)) continue;
        const char *folder = version_1 ? controller : "";
        quota = tsm_min(quota, inherited_quota(mount, folder, group, own_quota));
    }
    return quota;
}

int tsm_quota_cores(const char *membership, const char *mount) {
    return (int)tsm_min(tightest_quota(membership, mount, "cpu", own_cores), INT_MAX);
}

int64_t tsm_quota_bytes(const char *membership, const char *mount) {
    return tightest_quota(membership, mount, "memory", own_bytes);
}

int64_t tsm_available_memory(void) {
    /* Operations on Tensors open thousands of sessions, and this reads several files. */
    static _Atomic int64_t known;
    if (known) return known;
    int64_t pages = sysconf(_SC_PHYS_PAGES);
    int64_t physical = pages > 0 ? pages * sysconf(_SC_PAGESIZE) : INT64_MAX;
    known = tsm_min(physical, tsm_quota_bytes("/proc/self/cgroup", "/sys/fs/cgroup"));
    return known;
}

static int64_t affinity_cores(void) {
#ifdef CPU_COUNT_S
    cpu_set_t mask[8]; /* The call fails if the system has more CPUs than the mask has bits. */
    if (sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

int tsm_available_cores(void) {
    int quota = tsm_quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    return (int)tsm_clamp(affinity_cores(), 1, quota);
}

double tsm_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
