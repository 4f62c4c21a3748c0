/* Opens and closes sessions. */
#include "session/session.h"

#include "base/budget.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/growable.h"
#include "base/machine.h"
#include "base/pool.h"
#include "session/backend.h"

enum { DEFAULT_CAPACITY = 64 };

tsm_status tsm_read_options(const tsm_options *given, tsm_options *options, tsm_error *error) {
    *options = (tsm_options)TSM_OPTIONS_INIT;
    if (!given) return TSM_OK;
    tsm_status status = tsm_read_growable(options, given, "TSM_OPTIONS_INIT", error);
    if (status != TSM_OK) return status;
    if (options->threads < 0 || options->threads > TSM_MAX_THREADS) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "threads is %d; it must be between 1 and %d, or 0 for all cores",
                          options->threads, TSM_MAX_THREADS);
    }
    if (options->plan_cache_capacity < 0 || (unsigned)options->engine > TSM_ENGINE_REFERENCE ||
        (unsigned)options->compile > TSM_COMPILE_NEVER || (unsigned)options->isa > TSM_ISA_AVX512) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "plan_cache_capacity, compile, isa or engine is out of range");
    }
    if (!tsm_isa_available(options->isa)) {
        return tsm_report(error, TSM_UNSUPPORTED, "this CPU cannot run the %s kernels",
                          tsm_isa_name(options->isa));
    }
    return TSM_OK;
}

static tsm_status open_device(tsm_session *session, const tsm_options *options, tsm_error *error) {
    session->device = (tsm_gpu_workspace){NULL, &session->allocator, options->kept_workspace_bytes,
                                          PTHREAD_MUTEX_INITIALIZER};
    tsm_status status = tsm_gpu_open(options->device, &session->device.gpu, error);
    session->backend = session->device.gpu ? &tsm_device_backend : &tsm_cpu_backend;
    if (!session->device.gpu || options->engine != TSM_ENGINE_REFERENCE) return status;
    return tsm_report(error, TSM_INVALID_ARGUMENT, "the reference engine runs only on \"cpu\"");
}

static tsm_status open_program(tsm_session *session, const tsm_options *options, tsm_error *error) {
    tsm_status status =
        tsm_program_create(session->model, &session->allocator, &session->program, error);
    if (status != TSM_OK) return status;
    session->inputs = tsm_program_inputs(session->program);
    session->optional_inputs = tsm_program_optional_inputs(session->program);
    session->outputs = tsm_program_outputs(session->program);
    return tsm_add_variables(session, options->variables, options->variable_count, error);
}

static tsm_status create(tsm_model *model, const tsm_options *options, tsm_session **session,
                         tsm_error *error) {
    tsm_session *fresh = tsm_allocate(options->allocator, sizeof *fresh);
    if (!fresh) return tsm_out_of_memory(error);
    int threads = options->threads ? options->threads : tsm_available_cores();
    *fresh = (tsm_session){
        .allocator = tsm_allocator_or_default(options->allocator),
        .model = tsm_model_share(model),
        .cpu = tsm_cpu_describe(options->isa, (int)tsm_min(threads, TSM_MAX_THREADS)),
        .compile = options->compile,
        .engine = options->engine,
        .capacity =
            options->plan_cache_capacity ? (size_t)options->plan_cache_capacity : DEFAULT_CAPACITY,
        .watcher = options->watcher,
        .forks = tsm_count_forks(),
        .variables_lock = PTHREAD_MUTEX_INITIALIZER,
        .planning_lock = PTHREAD_MUTEX_INITIALIZER,
        .cache_lock = PTHREAD_MUTEX_INITIALIZER,
        .seed = options->seed,
        .kept_workspace_bytes = options->kept_workspace_bytes,
    };
    tsm_status status = open_device(fresh, options, error);
    if (status == TSM_OK) status = open_program(fresh, options, error);
    if (status == TSM_OK) {
        status = tsm_tier_create(&fresh->allocator, options->compile, fresh->cpu.isa, &fresh->tier,
                                 error);
    }
    if (status == TSM_OK) {
        *session = fresh;
    } else {
        tsm_session_close(fresh);
    }
    return status;
}

tsm_status tsm_session_create(tsm_model *model, const tsm_options *options, tsm_session **session,
                              tsm_error *error) {
    *session = NULL;
    tsm_options chosen;
    tsm_status status = tsm_read_options(options, &chosen, error);
    if (status != TSM_OK) return status;
    if (!model) return tsm_report(error, TSM_INVALID_ARGUMENT, "the model is NULL");
    tsm_allocator counted;
    if (!tsm_budget_open(chosen.allocator, chosen.memory_limit, &counted)) {
        return tsm_out_of_memory(error);
    }
    chosen.allocator = &counted;
    status = tsm_budget_explain(&counted, create(model, &chosen, session, error), error);
    tsm_budget_close(&counted); /* From here on, the session's own block keeps it. */
    return status;
}

tsm_status tsm_session_open(const char *path, const tsm_options *options, tsm_session **session,
                            tsm_error *error) {
    *session = NULL;
    tsm_options chosen;
    tsm_model *model = NULL;
    tsm_status status = tsm_read_options(options, &chosen, error);
    if (status == TSM_OK) status = tsm_model_load(path, chosen.allocator, &model, error);
    if (status == TSM_OK) status = tsm_session_create(model, options, session, error);
    tsm_model_close(model);
    return status;
}

void tsm_session_close(tsm_session *session) {
    if (!session) return;
    tsm_enter_session(session);
    tsm_free_runners(session);
    tsm_cache_trim(session, 0);
    tsm_tier_destroy(session->tier);
    tsm_free(session->stages.buckets);
    tsm_free(session->body_stages.buckets);
    tsm_free(session->constants.buckets);
    tsm_gpu_empty_workspace(&session->device);
    tsm_release_variables(session);
    if (session->program) tsm_program_destroy(session->program);
    tsm_model_close(session->model);
    pthread_mutex_destroy(&session->variables_lock);
    pthread_mutex_destroy(&session->planning_lock);
    pthread_mutex_destroy(&session->cache_lock);
    tsm_free(session);
}

void tsm_session_cancel(tsm_session *session) { atomic_fetch_add(&session->cancellations, 1); }

static const tsm_tensor_info *list_ports(const tsm_ports *ports, size_t *count) {
    *count = (size_t)ports->count;
    return ports->infos;
}

const tsm_tensor_info *tsm_session_inputs(const tsm_session *session, size_t *count) {
    return list_ports(&session->inputs, count);
}

const tsm_tensor_info *tsm_session_optional_inputs(const tsm_session *session, size_t *count) {
    return list_ports(&session->optional_inputs, count);
}

const tsm_tensor_info *tsm_session_outputs(const tsm_session *session, size_t *count) {
    return list_ports(&session->outputs, count);
}

const tsm_model *tsm_session_model(const tsm_session *session) { return session->model; }

tsm_status tsm_session_compile(tsm_session *session, tsm_error *error) {
    tsm_enter_session(session);
    return tsm_tier_compile(session->tier, error);
}

void tsm_set_random_state(tsm_session *session, uint64_t seed, uint64_t runs) {
    tsm_enter_session(session);
    pthread_mutex_lock(&session->cache_lock);
    session->seed = seed;
    session->runs_since_seed = runs;
    pthread_mutex_unlock(&session->cache_lock);
}

void tsm_session_set_seed(tsm_session *session, uint64_t seed) {
    tsm_set_random_state(session, seed, 0);
}

void tsm_session_statistics(tsm_session *session, tsm_statistics *statistics) {
    tsm_enter_session(session);
    pthread_mutex_lock(&session->planning_lock);
    tsm_statistics now = session->statistics;
    now.plans_cached = session->stages.count + session->body_stages.count;
    pthread_mutex_unlock(&session->planning_lock);
    tsm_tier_count(session->tier, &now);
    now.size = sizeof now;
    tsm_write_growable(statistics, &now);
}
