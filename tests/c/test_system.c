/* Files and the machine's description. The tests work in a temporary folder. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/machine.h"
#include "counting_allocator.h"

enum { LARGE = (8 << 20) + 1 };
static unsigned char contents[LARGE];

static void write_bytes(const char *path, const void *bytes, size_t count) {
    FILE *stream = fopen(path, "wb");
    REQUIRE(stream && fwrite(bytes, 1, count, stream) == count && fclose(stream) == 0);
}

static bool holds_contents(const tsm_file *file, size_t size) {
    return file->size == size && memcmp(file->data, contents, size) == 0;
}

static tsm_file *open_new_file(size_t size) {
    tsm_file *file;
    write_bytes("data", contents, size);
    REQUIRE(tsm_file_open("data", NULL, &file, NULL) == TSM_OK);
    CHECK(holds_contents(file, size) && strcmp(file->path, "data") == 0);
    return file;
}

static void a_small_file_is_a_copy(void) {
    static const size_t sizes[] = {0, 1, LARGE - 1};
    for (int i = 0; i < TSM_COUNT_OF(sizes); i++) {
        tsm_file *file = open_new_file(sizes[i]);
        write_bytes("data", "other", 5);
        tsm_file_drop_pages(file, file->data, file->size);
        CHECK(tsm_file_check(file, NULL) == TSM_OK && holds_contents(file, sizes[i]));
        tsm_file_close(file);
    }
}

static void a_mapped_file_outlives_its_name(void) {
    tsm_file *file = open_new_file(LARGE);
    write_bytes("other", "other", 5);
    REQUIRE(rename("other", "data") == 0);
    tsm_file_drop_pages(file, file->data + 5, LARGE - 5);
    tsm_file_drop_pages(file, contents, LARGE);
    CHECK(tsm_file_check(file, NULL) == TSM_OK && holds_contents(file, LARGE));
    int descriptor = file->descriptor;
    tsm_file_close(file);
    CHECK(descriptor >= 0 && fcntl(descriptor, F_GETFD) == -1);
}

static void changes_to_a_mapped_file_are_noticed(void) {
    tsm_error error;
    tsm_file *file = open_new_file(LARGE);
    REQUIRE(utimensat(AT_FDCWD, "data", (struct timespec[]){{1000}, {1000}}, 0) == 0);
    CHECK(tsm_file_check(file, &error) == TSM_IO);
    CHECK_CONTAINS(error.message, "\"data\" has changed");
    tsm_file_close(file);
    file = open_new_file(LARGE);
    REQUIRE(truncate("data", 10) == 0);
    CHECK(tsm_file_check(file, NULL) == TSM_IO);
    tsm_file_close(file);
}

static void a_pipe_is_read_to_its_end_or_fails_cleanly(void) {
    enum { SIZE = 300000 };
    REQUIRE(mkfifo("pipe", 0600) == 0);
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int allowed = 1; status == TSM_OUT_OF_MEMORY; allowed++) {
        pid_t writer = fork();
        REQUIRE(writer >= 0);
        if (writer == 0) _exit(write(open("pipe", O_WRONLY), contents, SIZE) != SIZE);
        counter count = {.allowed = allowed};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_file *file;
        status = tsm_file_open("pipe", &allocator, &file, NULL);
        CHECK(status == TSM_OK ? holds_contents(file, SIZE) : !file);
        tsm_file_close(file);
        CHECK(count.live == 0 && waitpid(writer, NULL, 0) == writer);
    }
    CHECK(status == TSM_OK);
}

static void errors_name_the_path_and_the_cause(void) {
    tsm_file *file;
    tsm_error error;
    CHECK(tsm_file_open("absent", NULL, &file, &error) == TSM_IO && !file);
    CHECK_CONTAINS(error.message, "\"absent\": No such file");
    CHECK(tsm_file_open(".", NULL, &file, &error) == TSM_IO && !file);
    CHECK_CONTAINS(error.message, "\".\": Is a directory");
}

static void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

static int quota_for(const char *membership) {
    write_text("membership", membership);
    return tsm_quota_cores("membership", ".");
}

static void the_tightest_quota_above_a_group_counts(void) {
    REQUIRE(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0);
    CHECK(tsm_quota_cores("absent", ".") == INT_MAX);
    write_text("a/b/cpu.max", "max 100000\n");
    CHECK(quota_for("0::/a/b\n") == INT_MAX);
    write_text("a/cpu.max", "250000 100000\n");
    CHECK(quota_for("0::/a/b\n") == 3);
    write_text("a/b/cpu.max", "1000 100000\n");
    CHECK(quota_for("0::/a/b\n") == 1);
    write_text("cpu.max", "400000 50000\n");
    CHECK(quota_for("0::/\n") == 8);
    CHECK(quota_for("nonsense\n:\n") == INT_MAX);
}

static int64_t memory_for(const char *membership) {
    write_text("membership", membership);
    return tsm_quota_bytes("membership", ".");
}

static void memory_limits_are_found_in_either_version(void) {
    REQUIRE(mkdir("pod", 0700) == 0 && mkdir("pod/app", 0700) == 0 && mkdir("memory", 0700) == 0);
    write_text("pod/app/memory.max", "max\n");
    CHECK(memory_for("0::/pod/app\n") == INT64_MAX);
    write_text("pod/memory.max", "8589934592\n");
    CHECK(memory_for("0::/pod/app\n") == 8589934592);
    write_text("memory/memory.limit_in_bytes", "1048576\n");
    CHECK(memory_for("4:memory:/docker/unseen\n0::/pod/app\n") == 1048576);
    CHECK(memory_for("3:cpu:/\n") == INT64_MAX);
}

static void version_1_quotas_are_found_in_a_container(void) {
    REQUIRE(mkdir("cpu", 0700) == 0);
    write_text("cpu/cpu.cfs_period_us", "100000\n");
    write_text("cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(quota_for("3:cpu,cpuacct:/\n") == INT_MAX);
    write_text("cpu/cpu.cfs_quota_us", "200000\n");
    CHECK(quota_for("4:memory:/x\n3:cpuacct,cpu:/docker/unseen\n") == 2);
    CHECK(quota_for("3:cpuset:/\n") == INT_MAX);
}

static void cores_follow_the_affinity_mask(void) {
    CHECK(tsm_available_cores() >= 1 && tsm_available_cores() <= sysconf(_SC_NPROCESSORS_CONF));
#ifdef __linux__
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(tsm_available_cores() == 1);
#endif
}

static void instruction_sets_match_the_compilers_detection(void) {
    bool avx2 = false, avx512 = false;
#ifdef __x86_64__
    avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
    CHECK(tsm_isa_available(TSM_ISA_BEST) && tsm_isa_available(TSM_ISA_BASELINE));
    CHECK(tsm_isa_available(TSM_ISA_AVX2) == avx2 && tsm_isa_available(TSM_ISA_AVX512) == avx512);
    CHECK(!tsm_isa_available(-1) && !tsm_isa_available(TSM_ISA_AVX512 + 1));
    CHECK(strcmp(tsm_isa_name(TSM_ISA_BEST), avx512 ? "avx512" : avx2 ? "avx2" : "baseline") == 0);
    CHECK(tsm_cache_bytes(1) > 0 && tsm_cache_bytes(1) < tsm_cache_bytes(2));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int main(void) {
    char folder[] = "/tmp/tensmith-test-XXXXXX";
    REQUIRE(mkdtemp(folder) && chdir(folder) == 0);
    for (size_t i = 0; i < LARGE; i++) contents[i] = (unsigned char)(i % 251);
    RUN(a_small_file_is_a_copy);
    RUN(a_mapped_file_outlives_its_name);
    RUN(changes_to_a_mapped_file_are_noticed);
    RUN(a_pipe_is_read_to_its_end_or_fails_cleanly);
    RUN(errors_name_the_path_and_the_cause);
    RUN(the_tightest_quota_above_a_group_counts);
    RUN(memory_limits_are_found_in_either_version);
    RUN(version_1_quotas_are_found_in_a_container);
    RUN(cores_follow_the_affinity_mask);
    RUN(instruction_sets_match_the_compilers_detection);
    CHECK(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    return finish();
}
