/* A tier compiles one batch of loops at a time, and is called busy meanwhile. Only the thread that
 * made it busy, or the background thread which that one started, touches the batch.
 *
 * The list of busy tiers is the library's only global state besides the thread pool. It lets a
 * process that exits stop its compilers, and a forked child forget its parent's. */
#include "codegen/tier.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/table.h"
#include "codegen/emit.h"
#include "codegen/library.h"
#include "codegen/sources.h"

#define TABLE_SYMBOL "tsm_loops"

/* A loop is hot after about 30 ms in the interpreter, but never in fewer than FEWEST_RUNS. A run
 * that is cheaper than LEAST_COST is mostly overhead, which compiling would not remove. */
enum { HOT = 1 << 28, FEWEST_RUNS = 32, LEAST_COST = 1 << 11 };
enum { LONGEST_EXIT_MILLISECONDS = 2000 };

typedef struct loaded_library {
    tsm_library library;
    struct loaded_library *older;
} loaded_library;

struct tsm_tier {
    tsm_compile mode;
    tsm_isa isa;
    tsm_arena arena; /* It and `by_form` belong to tsm_tier_enlist(). */
    tsm_table by_form;
    _Atomic(tsm_tier_loop *) newest;
    _Atomic uint64_t loops_compiled, cache_hits;
    atomic_bool is_busy, has_failed;

    /* The batch's. */
    tsm_arena batch_arena;
    TSM_LIST(tsm_tier_loop *) batch;
    tsm_environment environment;
    tsm_compiler_control control;
    loaded_library *libraries;

    /* Under the lock. */
    tsm_tier *next_busy;
    tsm_error failure;
};

/* ---- Busy tiers ---- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(tsm_tier *) busy_tiers;
static bool is_exiting;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

/* The child has neither the threads nor the compilers. A batch may have been half way through
 * anything, so its memory is abandoned. */
static void forget_batches(void) {
    for (tsm_tier *tier = busy_tiers; tier; tier = tier->next_busy) {
        tier->batch_arena = tsm_arena_make(&tier->arena.allocator);
        tier->is_busy = false;
    }
    busy_tiers = NULL;
    release_lock();
}

/* The wait is bounded, since exit() may have been called on the very thread that is compiling. */
static void cancel_batches(void) {
    take_lock();
    is_exiting = true;
    for (tsm_tier *tier = busy_tiers; tier; tier = tier->next_busy) {
        tier->control.is_cancelled = true;
    }
    release_lock();
    for (int i = 0; i < LONGEST_EXIT_MILLISECONDS && busy_tiers; i++) tsm_nap(1);
}

static void install_handlers(void) {
    pthread_atfork(take_lock, release_lock, forget_batches);
    atexit(cancel_batches);
}

static bool try_to_become_busy(tsm_tier *tier, bool is_in_background) {
    if (tier->is_busy || pthread_mutex_trylock(&lock) != 0) return false;
    bool was_idle = !tier->is_busy;
    if (was_idle) {
        tier->is_busy = true;
        tier->next_busy = busy_tiers;
        busy_tiers = tier;
        tier->control.is_in_background = is_in_background;
        tier->control.is_cancelled = is_exiting;
    }
    release_lock();
    return was_idle;
}

/* The tier may be destroyed as soon as it is idle. A lack of memory may pass, so it is no reason to
 * give up: the loops only have to become hot again. */
static void become_idle(tsm_tier *tier, tsm_status status, const tsm_error *error) {
    tsm_arena_release(&tier->batch_arena);
    if (status == TSM_OUT_OF_MEMORY) {
        for (tsm_tier_loop *loop = tier->newest; loop; loop = loop->older) loop->heat = 0;
    }
    take_lock();
    tier->has_failed = status != TSM_OK && status != TSM_OUT_OF_MEMORY;
    if (status != TSM_OK) tier->failure = *error;
    tsm_tier *before = busy_tiers;
    if (before == tier) {
        busy_tiers = tier->next_busy;
    } else {
        while (before->next_busy != tier) before = before->next_busy;
        before->next_busy = tier->next_busy;
    }
    tier->is_busy = false;
    release_lock();
}

/* ---- Batches ---- */

/* One loop's being hot is a sign that the session is in for long work, so every loop that has any
 * heat goes with it. That keeps batches few, and the same from one process to the next. */
static tsm_status gather_batch(tsm_tier *tier, int64_t least_heat, tsm_error *error) {
    tier->batch.items = NULL;
    tier->batch.count = tier->batch.capacity = 0;
    for (tsm_tier_loop *loop = tier->newest; loop; loop = loop->older) {
        if (loop->function || loop->heat < least_heat) continue;
        if (!TSM_PUSH(&tier->batch_arena, &tier->batch, loop)) return tsm_out_of_memory(error);
    }
    if (!tier->batch.count) return TSM_OK;
    tier->environment = tsm_copy_environment(&tier->batch_arena);
    return tier->environment ? TSM_OK : tsm_out_of_memory(error);
}

static void write_batch(const tsm_tier *tier, tsm_text *source) {
    tsm_append_source(source, TSM_LOOPS_HEADER);
    for (int i = 0; i < tier->batch.count; i++) {
        char name[32];
        snprintf(name, sizeof name, "loop%d", i);
        tsm_text_print(source, "\n");
        tsm_emit_loop(source, name, tier->batch.items[i]->form);
    }
    tsm_text_print(source, "\n__attribute__((visibility(\"default\")))\n"
                           "tsm_loop_function *const " TABLE_SYMBOL "[] = {\n");
    for (int i = 0; i < tier->batch.count; i++) tsm_text_print(source, "    loop%d,\n", i);
    tsm_text_print(source, "};\n");
}

static void install_batch(tsm_tier *tier, loaded_library *loaded) {
    tsm_loop_function *const *functions = loaded->library.symbol;
    take_lock();
    loaded->older = tier->libraries;
    tier->libraries = loaded;
    for (int i = 0; i < tier->batch.count; i++) tier->batch.items[i]->function = functions[i];
    tier->cache_hits += loaded->library.is_from_cache;
    tier->loops_compiled += (uint64_t)tier->batch.count;
    release_lock();
}

static tsm_status compile_batch(tsm_tier *tier, tsm_error *error) {
    if (!tier->batch.count) return TSM_OK;
    const tsm_allocator *allocator = &tier->batch_arena.allocator;
    tsm_text source = tsm_text_make(allocator);
    write_batch(tier, &source);
    loaded_library *loaded = source.failed ? NULL : tsm_allocate(allocator, sizeof *loaded);
    tsm_library_request request = {&source,           TABLE_SYMBOL,   tier->isa,
                                   tier->environment, &tier->control, &lock};
    tsm_status status =
        loaded ? tsm_library_obtain(&request, &tier->batch_arena, &loaded->library, error)
               : tsm_out_of_memory(error);
    if (status == TSM_OK) {
        install_batch(tier, loaded);
    } else {
        tsm_free(loaded);
    }
    tsm_free(source.data);
    return status;
}

static void *compile_in_background(void *tier) {
    tsm_error error;
    become_idle(tier, compile_batch(tier, &error), &error);
    return NULL;
}

/* The thread blocks every signal, so that the program's handlers never run on it. */
static tsm_status start_thread(tsm_tier *tier, tsm_error *error) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&thread, NULL, compile_in_background, tier);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) return tsm_report(error, TSM_UNSUPPORTED, "cannot start a thread to compile on");
    pthread_detach(thread);
    return TSM_OK;
}

__attribute__((noinline)) static void start_batch(tsm_tier *tier) {
    tsm_error error;
    tsm_status status = gather_batch(tier, 1, &error);
    if (status == TSM_OK) status = start_thread(tier, &error);
    if (status != TSM_OK) become_idle(tier, status, &error);
}

/* Each batch makes the next one wait longer, so loops that trickle in are compiled together. */
void tsm_loop_warm(tsm_tier_loop *loop, int64_t cost) {
    tsm_tier *tier = loop->tier;
    if (cost < LEAST_COST || tier->mode != TSM_COMPILE_AUTO || tier->has_failed) return;
    int64_t hot = (int64_t)HOT << tsm_min((int64_t)(tier->control.starts + tier->cache_hits), 6);
    loop->heat += tsm_min(cost, HOT / FEWEST_RUNS);
    if (loop->heat >= hot && try_to_become_busy(tier, true)) start_batch(tier);
}

tsm_status tsm_tier_compile(tsm_tier *tier, tsm_error *error) {
    if (tier->mode == TSM_COMPILE_NEVER) return TSM_OK;
    while (!try_to_become_busy(tier, false)) tsm_nap(1);
    tsm_error cause;
    tsm_status status = gather_batch(tier, 0, &cause);
    if (status == TSM_OK) status = compile_batch(tier, &cause);
    become_idle(tier, status, &cause);
    return status == TSM_OK ? TSM_OK : tsm_pass_on(error, &cause);
}

/* ---- Tiers ---- */

static tsm_status check_compiler(const tsm_allocator *allocator, tsm_isa isa, tsm_error *error) {
    tsm_arena arena = tsm_arena_make(allocator);
    tsm_compiler compiler;
    tsm_status status = tsm_compiler_find(&compiler, &arena, tsm_own_environment(), isa, error);
    tsm_arena_release(&arena);
    return status;
}

tsm_status tsm_tier_create(const tsm_allocator *allocator, tsm_compile mode, tsm_isa isa,
                           tsm_tier **tier, tsm_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (mode != TSM_COMPILE_NEVER) pthread_once(&once, install_handlers);
    tsm_status status = mode == TSM_COMPILE_ALWAYS ? check_compiler(allocator, isa, error) : TSM_OK;
    if (status != TSM_OK) return status;
    tsm_tier *fresh = *tier = tsm_allocate_zeroed(allocator, sizeof *fresh);
    if (!fresh) return tsm_out_of_memory(error);
    fresh->mode = mode;
    fresh->isa = isa;
    fresh->arena = fresh->batch_arena = tsm_arena_make(allocator);
    return TSM_OK;
}

void tsm_tier_destroy(tsm_tier *tier) {
    if (!tier) return;
    tier->control.is_cancelled = true;
    while (tier->is_busy) tsm_nap(1);
    for (loaded_library *loaded = tier->libraries, *older; loaded; loaded = older) {
        older = loaded->older;
        take_lock();
        tsm_library_close(&loaded->library);
        release_lock();
        tsm_free(loaded);
    }
    tsm_arena_release(&tier->arena);
    tsm_free(tier);
}

void tsm_tier_abandon_loops(tsm_tier *tier) {
    tier->arena = tsm_arena_make(&tier->arena.allocator);
    tier->by_form = (tsm_table){0};
    tier->newest = NULL;
}

tsm_tier_loop *tsm_tier_enlist(tsm_tier *tier, const tsm_loop_form *form) {
    size_t bytes = tsm_loop_form_bytes(form);
    tsm_tier_loop *loop = tsm_table_find(&tier->by_form, form, bytes);
    if (loop) return loop;
    loop = TSM_NEW(&tier->arena, tsm_tier_loop, 1);
    const tsm_loop_form *copy = loop ? tsm_arena_copy(&tier->arena, form, bytes) : NULL;
    tsm_table_entry *entry =
        copy ? tsm_table_insert(&tier->by_form, &tier->arena, copy, bytes) : NULL;
    if (!entry) return NULL;
    loop->tier = tier;
    loop->form = copy;
    loop->older = tier->newest;
    tier->newest = entry->value = loop;
    return loop;
}

void tsm_tier_explain(tsm_tier *tier, tsm_text *json) {
    tsm_error error;
    const char *reason = error.message;
    if (tier->mode == TSM_COMPILE_NEVER) {
        reason = "compile is \"never\"";
    } else if (tier->is_busy) {
        reason = "the C compiler is at work";
    } else if (tier->has_failed) {
        take_lock();
        error = tier->failure;
        release_lock();
    } else if (check_compiler(&json->allocator, tier->isa, &error) == TSM_OK) {
        reason = "loops are compiled once they have run for long enough";
    }
    tsm_text_json(json, reason);
}

void tsm_tier_count(const tsm_tier *tier, tsm_statistics *statistics) {
    statistics->loops_compiled = tier->loops_compiled;
    statistics->compiler_starts = tier->control.starts;
    statistics->disk_cache_hits = tier->cache_hits;
}
