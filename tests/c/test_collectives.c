/* Trains on ranks that are threads, with collectives of the test's own. */
#include <math.h>
#include <pthread.h>

#include "sample_model.h"

enum { RANKS = 3, WIDTH = 4, MOST_SUMS = 16 };

/* ---- Collectives that put all of their sums off until they must finish ---- */

typedef struct {
    void *data, *copy;
    size_t count, bytes;
    tsm_dtype dtype;
} sum;

typedef struct {
    int number;
    sum sums[MOST_SUMS];
    int sum_count;
    int advances_with_gradients; /* While a whole bucket is waiting. */
    bool is_cut_off;
    bool clears_gradients; /* At once, so that it shows if they are written again. */
} rank;

static rank ranks[RANKS];
static pthread_barrier_t barrier;
static const void *source; /* Of the present broadcast. */

static int broadcast(void *context, void *data, size_t bytes, int root) {
    const rank *self = context;
    if (self->number == root) source = data;
    pthread_barrier_wait(&barrier);
    if (self->number != root) memcpy(data, source, bytes);
    pthread_barrier_wait(&barrier);
    return 0;
}

static int start_sum(void *context, void *data, size_t count, tsm_dtype dtype) {
    rank *self = context;
    if (self->is_cut_off) return 1;
    size_t bytes = count * tsm_dtype_size(dtype);
    if (self->clears_gradients && dtype == TSM_FLOAT32) memset(data, 0, bytes);
    void *copy = malloc(bytes);
    REQUIRE(copy && self->sum_count < MOST_SUMS);
    self->sums[self->sum_count++] = (sum){data, memcpy(copy, data, bytes), count, bytes, dtype};
    return 0;
}

static int advance(void *context) {
    rank *self = context;
    self->advances_with_gradients += self->sum_count == 1 && self->sums[0].bytes >= 1 << 20;
    return 0;
}

static void add_up(const sum *own, int index) {
    REQUIRE(memcmp(own->data, own->copy, own->bytes) == 0); /* It was complete when it began. */
    memset(own->data, 0, own->bytes);
    for (int other = 0; other < RANKS; other++) {
        const sum *theirs = &ranks[other].sums[index];
        REQUIRE(theirs->count == own->count && theirs->dtype == own->dtype);
        for (size_t i = 0; i < own->count && own->dtype == TSM_FLOAT32; i++)
            ((float *)own->data)[i] += ((const float *)theirs->copy)[i];
        for (size_t i = 0; i < own->count && own->dtype == TSM_FLOAT64; i++)
            ((double *)own->data)[i] += ((const double *)theirs->copy)[i];
    }
}

static int finish_sums(void *context) {
    rank *self = context;
    pthread_barrier_wait(&barrier);
    REQUIRE(self->sum_count == ranks[0].sum_count);
    for (int i = 0; i < self->sum_count; i++) add_up(&self->sums[i], i);
    pthread_barrier_wait(&barrier);
    while (self->sum_count) free(self->sums[--self->sum_count].copy);
    return 0;
}

static void on_each_rank(void *(*work)(void *self)) {
    pthread_t threads[RANKS];
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (rank){i};
        REQUIRE(pthread_create(&threads[i], NULL, work, &ranks[i]) == 0);
    }
    for (int i = 0; i < RANKS; i++) pthread_join(threads[i], NULL);
}

/* ---- The model: the mean of x times one weight after another, elementwise ---- */

static tsm_model *chain(int layers, int64_t width, float first_value) {
    tsm_error error;
    counter *refill = NULL;
    tsm_builder *builder;
    const char *x, *weight;
    float *values = malloc((size_t)width * sizeof *values);
    REQUIRE(values);
    for (int64_t i = 0; i < width; i++) values[i] = first_value;
    STEP(tsm_builder_create(0, NULL, &builder, &error));
    tsm_tensor_info input = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, width}};
    STEP(tsm_builder_add_input(builder, &input, &x, &error));
    for (int i = 0; i < layers; i++) {
        tsm_tensor stored = {NULL, TSM_FLOAT32, 1, {width}, values};
        STEP(tsm_builder_add_initializer(builder, &stored, &weight, &error));
        STEP(tsm_builder_add_node(builder, &(tsm_node_info){"Mul", NAMES(x, weight)}, &x, &error));
    }
    NODE(builder, "ReduceMean", NAMES(x), .outputs = NAMES("loss"));
    STEP(tsm_builder_add_output(builder, "loss", NULL, &error));
    tsm_model *model;
    STEP(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    free(values);
    return model;
}

static const tsm_options defaults = {0};

static tsm_status try_opening(tsm_model *model, const tsm_collectives *collectives,
                              tsm_options session, tsm_trainer **trainer) {
    tsm_optimizer sgd = TSM_OPTIMIZER_INIT;
    tsm_optimizer_defaults(&sgd, TSM_SGD);
    sgd.learning_rate = 1;
    session.size = sizeof session;
    session.compile = TSM_COMPILE_NEVER;
    tsm_trainer_options options = {sizeof options, .optimizers = &sgd, .optimizer_count = 1,
                                   .session = &session, .collectives = collectives};
    tsm_status status = tsm_trainer_create(model, &options, trainer, NULL);
    tsm_model_close(model);
    return status;
}

static tsm_trainer *open_trainer(rank *self, tsm_model *model, tsm_options session) {
    tsm_collectives collectives = {sizeof collectives, self->number, RANKS,   RANKS,      self,
                                   broadcast,          start_sum,    advance, finish_sums};
    tsm_trainer *trainer;
    REQUIRE(try_opening(model, &collectives, session, &trainer) == TSM_OK);
    return trainer;
}

static const float *first_weight(const tsm_trainer *trainer) {
    tsm_state_role role = TSM_STATE_PROGRESS;
    const tsm_tensor *tensor = NULL;
    for (size_t i = 0; role != TSM_STATE_WEIGHT; i++)
        REQUIRE((tensor = tsm_trainer_state_at(trainer, i, &role)));
    return tensor->data;
}

/* Rank r has r + 1 rows of these. The columns' means over all six are 7/3, -1, 0 and 1. */
static float rows[RANKS][RANKS][WIDTH] = {{{1, -1, 5, 6}},
                                          {{2, -1, -1, 0}, {2, -1, -1, 0}},
                                          {{3, -1, -1, 0}, {3, -1, -1, 0}, {3, -1, -1, 0}}};
static const double means[WIDTH] = {7.0 / 3, -1, 0, 1};

static tsm_tensor batch_of(const rank *self) {
    return (tsm_tensor){"x", TSM_FLOAT32, 2, {self->number + 1, WIDTH}, rows[self->number]};
}

/* The weights start at 2 on rank 0, and the gradient of each is its column's mean over WIDTH. */
static void check_steps(const tsm_trainer *trainer, int steps) {
    for (int i = 0; i < WIDTH; i++)
        CHECK(fabs(first_weight(trainer)[i] - (2 - steps * means[i] / WIDTH)) < 1e-6);
}

/* ---- What each rank does ---- */

static void *train_as_on_the_joined_batch(void *context) {
    rank *self = context;
    tsm_trainer *trainer =
        open_trainer(self, chain(1, WIDTH, 2.0F + (float)self->number), defaults);
    tsm_tensor batch = batch_of(self), own_loss = {0};
    double loss = 0;
    CHECK(tsm_trainer_step(trainer, &batch, 1, &own_loss, 1, &loss, NULL) == TSM_OK);
    CHECK(fabs(loss - 2 * (7.0 / 3) / WIDTH) < 1e-6);
    const float own_losses[RANKS] = {5.5F, 0, 0.5F};
    CHECK(!own_loss.name && *(float *)own_loss.data == own_losses[self->number]);
    tsm_free(own_loss.data);
    check_steps(trainer, 1);

    tsm_error error;
    float spoilt[2 * WIDTH] = {NAN};
    if (self->number == 1) batch.data = spoilt;
    own_loss.data = NULL;
    CHECK(tsm_trainer_step(trainer, &batch, 1, &own_loss, 1, NULL, &error) == TSM_NOT_FINITE);
    CHECK_CONTAINS(error.message, "rank 1: the loss is not finite");
    CHECK(!own_loss.data);
    CHECK(tsm_trainer_step(trainer, &batch, self->number != 2, NULL, 0, NULL, NULL) ==
          TSM_INVALID_INPUT);
    CHECK((self->number ? tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL)
                        : tsm_trainer_synchronize(trainer, NULL)) == TSM_RANK_FAILED);
    self->is_cut_off = true;
    CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_RANK_FAILED);
    check_steps(trainer, 1);
    tsm_trainer_close(trainer);
    return NULL;
}

static void *train_another_model_on_the_last(void *context) {
    rank *self = context;
    tsm_trainer *trainer = open_trainer(self, chain(1 + self->number / 2, WIDTH, 2), defaults);
    tsm_tensor batch = batch_of(self);
    tsm_error error;
    CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, &error) == TSM_INVALID_ARGUMENT);
    CHECK_CONTAINS(error.message, "ranks 0 and 2 train different models");
    tsm_trainer_close(trainer);
    return NULL;
}

static void *run_out_of_memory_on_one(void *context) {
    rank *self = context;
    counter count = {INT32_MAX};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_tensor batch = batch_of(self);
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        tsm_trainer *trainer =
            open_trainer(self, chain(1, WIDTH, 2), (tsm_options){.allocator = &allocator});
        if (self->number == 1) count.allowed = allowed;
        status = tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL);
        count.allowed = INT32_MAX;
        check_steps(trainer, status == TSM_OK);
        CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_OK);
        check_steps(trainer, 1 + (status == TSM_OK));
        tsm_trainer_close(trainer);
        CHECK(count.live == 0 && (allowed || status != TSM_OK));
    }
    CHECK(status == TSM_OK);
    return NULL;
}

/* Two of the gradients fill a bucket, and the other two are yet to be computed then. */
static void *send_a_bucket_early(void *context) {
    enum { LONG = 1 << 19 };
    rank *self = context;
    tsm_trainer *trainer = open_trainer(self, chain(4, LONG, 1), defaults);
    float *x = calloc(2 * LONG, sizeof *x);
    REQUIRE(x);
    x[self->number] = 6 * LONG;
    tsm_tensor batch = {"x", TSM_FLOAT32, 2, {2, LONG}, x};
    CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_OK);
    CHECK(self->advances_with_gradients >= 2);
    for (int i = 0; i <= RANKS; i++)
        CHECK(fabsf(first_weight(trainer)[i] - (float)(i == RANKS)) < 1e-6F);
    free(x);
    tsm_trainer_close(trainer);
    return NULL;
}

/* The text of a string output is copied last, when the gradients are being summed already. */
static void *pass_the_limit_after_sending(void *context) {
    enum { LIMIT = 4 << 20, LENGTH = LIMIT - 4096 };
    rank *self = context;
    char *text = calloc(LENGTH + 1, 1);
    REQUIRE(text);
    memset(text, 'a', LENGTH);
    tsm_model *plain = chain(1, WIDTH, 2), *model;
    tsm_tensor stored = {"note", TSM_STRING, .data = (void *)&text};
    REQUIRE(tsm_model_with_initializers(plain, &stored, 1, &model, NULL) == TSM_OK);
    tsm_model_close(plain);
    free(text);
    tsm_trainer *trainer = open_trainer(self, model, (tsm_options){.memory_limit = LIMIT});
    tsm_tensor batch = batch_of(self), note = {"note"};
    CHECK(tsm_trainer_synchronize(trainer, NULL) == TSM_OK);
    self->clears_gradients = true;
    CHECK(tsm_trainer_step(trainer, &batch, 1, &note, 1, NULL, NULL) == TSM_OUT_OF_MEMORY);
    self->clears_gradients = false;
    CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_OK);
    check_steps(trainer, 1);
    tsm_trainer_close(trainer);
    return NULL;
}

static void a_table_that_is_malformed_is_refused(void) {
    const tsm_collectives tables[] = {
        {0},
        {sizeof *tables, 0, 2, .broadcast = broadcast},
        {sizeof *tables, 2, 2, .broadcast = broadcast, .start_sum = start_sum},
        {sizeof *tables, 0, 0, .broadcast = broadcast, .start_sum = start_sum}};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        tsm_trainer *trainer;
        CHECK(try_opening(chain(1, WIDTH, 1), &tables[i], defaults, &trainer) ==
              TSM_INVALID_ARGUMENT);
    }
}

#define RUN_ON_RANKS(work) (fprintf(stderr, "%s\n", #work), on_each_rank(work))

int main(void) {
    pthread_barrier_init(&barrier, NULL, RANKS);
    RUN_ON_RANKS(train_as_on_the_joined_batch);
    RUN_ON_RANKS(train_another_model_on_the_last);
    RUN_ON_RANKS(run_out_of_memory_on_one);
    RUN_ON_RANKS(send_a_bucket_early);
    RUN_ON_RANKS(pass_the_limit_after_sending);
    RUN(a_table_that_is_malformed_is_refused);
    return finish();
}
