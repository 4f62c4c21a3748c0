#include "codegen/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/machine.h"
#include "codegen/emit.h"

#define LOG_NAME "log"
#define LIBRARY_FLAGS "-std=c11 -fPIC -shared -pipe -Wno-unused-function -fno-fast-math"

/* A higher niceness would starve the compiler beside a pool that is busy on every core. */
enum { NICENESS = 5, LONGEST_SECONDS = 600, POLL_MILLISECONDS = 4, QUOTED_BYTES = 400 };

/* ---- Finding ---- */

static bool is_program(const char *path, struct stat *status) {
    return stat(path, status) == 0 && S_ISREG(status->st_mode) && access(path, X_OK) == 0;
}

static bool find_program(tsm_environment environment, const char *name, tsm_path *path,
                         struct stat *status) {
    if (strchr(name, '/')) {
        snprintf(path->text, sizeof path->text, "%s", name);
        return is_program(name, status);
    }
    const char *folders = tsm_find_variable(environment, "PATH");
    if (!folders) folders = "/usr/bin:/bin";
    while (*folders) {
        int length = (int)strcspn(folders, ":");
        snprintf(path->text, sizeof path->text, "%.*s/%s", length, folders, name);
        /* A relative entry would run whatever lies beside the user's model. */
        if (folders[0] == '/' && is_program(path->text, status)) return true;
        folders += length + (folders[length] == ':');
    }
    return false;
}

static bool add_words(tsm_compiler *compiler, tsm_arena *arena, const char *line) {
    for (line += strspn(line, " \t"); *line; line += strspn(line, " \t")) {
        size_t length = strcspn(line, " \t");
        char *word = tsm_arena_string(arena, line, length);
        if (!word || !TSM_PUSH(arena, &compiler->words, word)) return false;
        line += length;
    }
    return true;
}

/* CMakeLists.txt builds the interpreter's routines for the same instructions. They are also turned
 * off, in case CC turns them on: a fused multiply-add would change the bits. */
static const char *flags_of(tsm_isa isa) {
#ifdef __x86_64__
    if (isa == TSM_ISA_BASELINE) return "-mno-avx";
    return isa == TSM_ISA_AVX2 ? TSM_AVX2_FLAGS : TSM_AVX512_FLAGS;
#else
    (void)isa;
    return "";
#endif
}

static const char *default_command(tsm_environment environment) {
    static const char *const names[] = {"cc", "gcc", "clang"};
    tsm_path path;
    struct stat status;
    for (int i = 0; i < TSM_COUNT_OF(names); i++) {
        if (find_program(environment, names[i], &path, &status)) return names[i];
    }
    return "";
}

tsm_status tsm_compiler_find(tsm_compiler *compiler, tsm_arena *arena, tsm_environment environment,
                             tsm_isa isa, tsm_error *error) {
    *compiler = (tsm_compiler){environment};
    const char *command = tsm_find_variable(environment, "CC");
    if (!command) command = default_command(environment);
    struct stat status;
    bool is_one_word = find_program(environment, command, &compiler->program, &status);
    if (is_one_word ? !TSM_PUSH(arena, &compiler->words, (char *)command)
                    : !add_words(compiler, arena, command)) {
        return tsm_out_of_memory(error);
    }
    compiler->command_words = compiler->words.count;
    if (!compiler->command_words) {
        return tsm_report(error, TSM_UNSUPPORTED,
                          "no C compiler: none of cc, gcc and clang is on the PATH; install one, "
                          "or name one in CC");
    }
    if (!find_program(environment, compiler->words.items[0], &compiler->program, &status)) {
        return tsm_report(error, TSM_UNSUPPORTED,
                          "no C compiler: CC is \"%s\", but there is no program \"%s\"", command,
                          compiler->words.items[0]);
    }
    bool has_flags = add_words(compiler, arena, LIBRARY_FLAGS " " TSM_LOOPS_FLAGS) &&
                     add_words(compiler, arena, flags_of(isa));
    return has_flags ? TSM_OK : tsm_out_of_memory(error);
}

/* Asking for its version would start the compiler even when the cache has its work. Every word that
 * names a program counts, since the first may be a launcher such as ccache. */
void tsm_compiler_identify(const tsm_compiler *compiler, tsm_text *identity) {
    for (int i = 0; i < compiler->words.count; i++) {
        const char *word = compiler->words.items[i];
        tsm_path path;
        struct stat status;
        tsm_text_print(identity, "%s\n", word);
        if (i < compiler->command_words &&
            find_program(compiler->environment, word, &path, &status)) {
            tsm_text_print(identity, "%s %lld %lld\n", path.text, (long long)status.st_size,
                           (long long)status.st_mtime);
        }
    }
}

/* ---- Running ---- */

static char **list_arguments(const tsm_compiler *compiler, tsm_arena *arena, char *source,
                             char *library) {
    int count = compiler->words.count;
    char **arguments = TSM_NEW(arena, char *, count + 4);
    if (!arguments) return NULL;
    memcpy(arguments, compiler->words.items, (size_t)count * sizeof *arguments);
    memcpy(arguments + count, (char *[]){source, "-o", library}, 3 * sizeof *arguments);
    return arguments;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Its temporary files go to `folder`, and its messages are in plain English. */
static char **list_variables(const tsm_compiler *compiler, tsm_arena *arena, const char *folder) {
    size_t count = 0, bytes = sizeof "TMPDIR=" + strlen(folder);
    while (compiler->environment[count]) count++;
    char **variables = TSM_NEW(arena, char *, count + 3), **next = variables;
    if (!variables || !(*next = tsm_arena_allocate(arena, bytes))) return NULL;
    snprintf(*next++, bytes, "TMPDIR=%s", folder);
    *next++ = "LC_ALL=C";
    for (tsm_environment entry = compiler->environment; *entry; entry++) {
        if (!starts_with(*entry, "TMPDIR=") && !starts_with(*entry, "LC_ALL=")) *next++ = *entry;
    }
    return variables;
}

/* Its output goes to a file: a pipe would stay open in any child that is forked meanwhile. */
static int redirect(posix_spawn_file_actions_t *actions, const char *log) {
    int failure = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (failure) return failure;
    failure =
        posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (failure) return failure;
    failure = posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
    if (!failure) failure = posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
#endif
    return failure;
}

/* In a group of its own, so that its children can be killed with it, and with no signal blocked or
 * ignored, since it has children to wait for. Returns an error number. */
static int spawn(pid_t *process, const char *program, char **arguments, char **variables,
                 const char *log) {
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    int failure = posix_spawnattr_init(&attributes);
    if (failure) return failure;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    failure = posix_spawn_file_actions_init(&actions);
    if (!failure) {
        failure = redirect(&actions, log);
        if (!failure) {
            failure = posix_spawn(process, program, &actions, &attributes, arguments, variables);
        }
        posix_spawn_file_actions_destroy(&actions);
    }
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* Orphans stay in the group until something reaps them, so the wait for them is bounded. */
static void kill_group(pid_t leader) {
    kill(-leader, SIGKILL);
    while (waitpid(leader, NULL, 0) < 0 && errno == EINTR) continue;
    for (int i = 0; i < 10 && kill(-leader, 0) == 0; i++) tsm_nap(POLL_MILLISECONDS);
}

/* False if it had to be killed. If the process ignores SIGCHLD, or reaps all of its children, the
 * status is lost and left as it was. */
static bool await(pid_t process, const tsm_compiler_control *control, int *status) {
    double deadline = tsm_seconds() + LONGEST_SECONDS;
    while (waitpid(process, status, WNOHANG) == 0) {
        if (control->is_cancelled || tsm_seconds() > deadline) {
            kill_group(process);
            return false;
        }
        tsm_nap(POLL_MILLISECONDS);
    }
    return true;
}

/* Adds the first line that reports an error, or else the first line, in printable ASCII. */
static void quote_log(const char *path, tsm_error *error) {
    char log[4096];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    ssize_t length = read(descriptor, log, sizeof log - 1);
    close(descriptor);
    if (length <= 0) return;
    log[length] = '\0';
    char *line = strstr(log, "error");
    if (!line) line = log;
    while (line > log && line[-1] != '\n') line--;
    line[strcspn(line, "\n")] = '\0';
    for (char *c = line; *c; c++) {
        if ((unsigned char)*c < ' ' || (unsigned char)*c > '~') *c = '?';
    }
    tsm_report_more(error, ": %.*s", QUOTED_BYTES, line);
}

static tsm_status report_failure(const char *name, int status, const char *log, tsm_error *error) {
    tsm_report(error, TSM_UNSUPPORTED, "the C compiler \"%s\" ", name);
    if (WIFSIGNALED(status)) {
        tsm_report_more(error, "was ended by signal %d", WTERMSIG(status));
    } else if (status) {
        tsm_report_more(error, "failed with status %d", WEXITSTATUS(status));
    } else {
        tsm_report_more(error, "wrote no library");
    }
    quote_log(log, error);
    return TSM_UNSUPPORTED;
}

tsm_status tsm_compiler_run(const tsm_compiler *compiler, tsm_arena *arena, const char *folder,
                            tsm_compiler_control *control, tsm_error *error) {
    const char *name = compiler->words.items[0];
    tsm_path source = tsm_join_path(folder, TSM_SOURCE_NAME), log = tsm_join_path(folder, LOG_NAME);
    tsm_path library = tsm_join_path(folder, TSM_LIBRARY_NAME);
    char **arguments = list_arguments(compiler, arena, source.text, library.text);
    char **variables = list_variables(compiler, arena, folder);
    if (!arguments || !variables) return tsm_out_of_memory(error);

    pid_t process;
    int failure = spawn(&process, compiler->program.text, arguments, variables, log.text);
    if (failure) return tsm_report_errno(error, "start the C compiler", name, failure);
    control->starts++;
    if (control->is_in_background) {
        setpriority(PRIO_PGRP, (id_t)process, getpriority(PRIO_PROCESS, 0) + NICENESS);
    }
    int status = 0;
    if (!await(process, control, &status)) {
        return tsm_report(error, TSM_UNSUPPORTED, "the C compiler \"%s\" did not finish", name);
    }
    if (status == 0 && access(library.text, R_OK) == 0) return TSM_OK;
    return report_failure(name, status, log.text, error);
}
