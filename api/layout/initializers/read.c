/* Reading initializers: a row of the table for each name, and a reader for its parameters. */
#include "api/layout/initializers/initializer.h"

#include "support/threads.h"

#include <math.h>
#include <string.h>

/* Every parameter that some initializer takes. */
// clang-format off
enum {
    TYPE, VALUE, VALUES, MEAN, STD, SIGMAS, LOW, HIGH, BOUND,
    INVERSE_SOFTPLUS, GAIN, NONLINEARITY, SLOPE, MODE, SCALE, DISTRIBUTION,
    VIEW, SPARSITY, EXACT, INIT, PARAMETER_COUNT
};
// clang-format on

static const char *const PARAMETERS[PARAMETER_COUNT] = {
    [TYPE] = "type",     [VALUE] = "value",
    [VALUES] = "values", [MEAN] = "mean",
    [STD] = "std",       [SIGMAS] = "sigmas",
    [LOW] = "low",       [HIGH] = "high",
    [BOUND] = "bound",   [INVERSE_SOFTPLUS] = "inverse_softplus",
    [GAIN] = "gain",     [NONLINEARITY] = "nonlinearity",
    [SLOPE] = "slope",   [MODE] = "mode",
    [SCALE] = "scale",   [DISTRIBUTION] = "distribution",
    [VIEW] = "view",     [SPARSITY] = "sparsity",
    [EXACT] = "exact",   [INIT] = "init",
};

/* `out` starts as the table's row has it, and `given` has a value for each parameter. */
typedef sb_status reader(sb_initializer *out, sb_builder *builder, const sb_json *given,
                         sb_error *error);

static sb_status read_spread(double *out, const sb_json *value, sb_error *error) {
    const char *text;
    if (sb_json_string(&text, value, NULL) == SB_OK && strpbrk(text, "*/^("))
        return SB_FAIL(error, SB_INVALID_LAYOUT, &value->path,
                       "expected a number, got the formula \"%s\"; give a number here, and the "
                       "formula as the \"scale\" of a rule, which multiplies it",
                       SB_SHOW(text));
    SB_TRY(sb_json_real(out, value, error));
    return *out >= 0 ? SB_OK : SB_JSON_EXPECTED(value, "a number of 0 or more", error);
}

static sb_status refuse_both(const sb_json *first, const sb_json *second, sb_error *error) {
    if (!first->item || !second->item)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_LAYOUT, &second->path, "give \"%s\" or \"%s\", but not both",
                   second->path.key, first->path.key);
}

static sb_status read_constant(sb_initializer *out, sb_builder *builder, const sb_json *given,
                               sb_error *error) {
    (void)builder;
    return sb_json_number(&out->init.constant, &given[VALUE], error);
}

enum { VALUES_PER_POLL = 4096 };

/* Stores the numbers of nested lists from `*next` on. Each list must be as long as its first
   sibling, which set the shape. */
// NOLINTNEXTLINE(misc-no-recursion): the depth is the rank
static sb_status flatten(sb_number **next, const sb_json *value, const uint64_t *shape, size_t rank,
                         sb_error *error) {
    if (rank == 0)
        return sb_json_number((*next)++, value, error);
    size_t length;
    SB_TRY(sb_json_array(&length, value, SIZE_MAX, error));
    if (length != *shape)
        return SB_FAIL(error, SB_INVALID_LAYOUT, &value->path,
                       "has %zu values, and the first such list %zu; make them equal", length,
                       (size_t)*shape);
    SB_JSON_EACH (element, value) {
        if (element.path.index % VALUES_PER_POLL == 0)
            SB_TRY(sb_poll(error));
        SB_TRY(flatten(next, &element, shape + 1, rank - 1, error));
    }
    return SB_OK;
}

static sb_status read_data(sb_initializer *out, sb_builder *builder, const sb_json *given,
                           sb_error *error) {
    const sb_json *values = &given[VALUES];
    if (!values->item)
        return SB_JSON_EXPECTED(values, "a list of numbers, flat or nested", error);
    uint64_t shape[SB_MOST_AXES] = {0};
    for (sb_json list = *values;
         out->data_rank < SB_MOST_AXES && sb_json_type_of(&list) == SB_JSON_ARRAY;
         list.item = sb_json_first(&list).item) {
        size_t length;
        SB_TRY(sb_json_array(&length, &list, SIZE_MAX, error));
        shape[out->data_rank++] = length;
    }
    /* The shape is not yet checked, so the text decides how much room is needed. */
    sb_number *first = sb_arena_array(&builder->plan->arena, sb_json_size(values), sizeof *first);
    out->data_shape = sb_arena_copy(&builder->scratch, shape, out->data_rank * sizeof *shape);
    if (!first || !out->data_shape)
        return SB_FAIL_MEMORY(error);
    sb_number *end = first;
    SB_TRY(flatten(&end, values, shape, out->data_rank, error));
    out->init =
        (sb_init){.primitive = SB_DATA, .values = first, .value_count = (size_t)(end - first)};
    return SB_OK;
}

static sb_status read_interval(sb_init *out, const sb_json *given, sb_error *error) {
    if (!given[LOW].item || !given[HIGH].item)
        return SB_JSON_EXPECTED(&given[given[LOW].item ? HIGH : LOW],
                                "both \"low\" and \"high\", even if one is far away", error);
    SB_TRY(sb_json_real(&out->low, &given[LOW], error));
    SB_TRY(sb_json_real(&out->high, &given[HIGH], error));
    if (out->high < out->low)
        return SB_FAIL(error, SB_INVALID_LAYOUT, &given[HIGH].path,
                       "%.15g is below \"low\", which is %.15g; swap them", out->high, out->low);
    return SB_OK;
}

/* Either end of an interval, or NULL if it is not given. */
static const sb_json *given_end(const sb_json *given) {
    if (given[LOW].item)
        return &given[LOW];
    return given[HIGH].item ? &given[HIGH] : NULL;
}

static sb_status read_uniform(sb_initializer *out, sb_builder *builder, const sb_json *given,
                              sb_error *error) {
    (void)builder;
    out->init.primitive = SB_UNIFORM;
    if (given_end(given)) {
        SB_TRY(refuse_both(given_end(given), &given[BOUND], error));
        return read_interval(&out->init, given, error);
    }
    if (!given[BOUND].item)
        return SB_JSON_EXPECTED(&given[BOUND], "\"bound\", or \"low\" and \"high\"", error);
    SB_TRY(read_spread(&out->init.high, &given[BOUND], error));
    out->init.low = -out->init.high;
    return SB_OK;
}

static sb_status read_normal(sb_initializer *out, sb_builder *builder, const sb_json *given,
                             sb_error *error) {
    (void)builder;
    out->init.primitive = SB_NORMAL;
    if (given[MEAN].item)
        SB_TRY(sb_json_real(&out->init.mean, &given[MEAN], error));
    return read_spread(&out->init.std, &given[STD], error);
}

static sb_status read_truncated_normal(sb_initializer *out, sb_builder *builder,
                                       const sb_json *given, sb_error *error) {
    sb_init *init = &out->init;
    SB_TRY(read_normal(out, builder, given, error));
    init->primitive = SB_TRUNCATED_NORMAL;
    if (given_end(given)) {
        SB_TRY(refuse_both(given_end(given), &given[SIGMAS], error));
        return read_interval(init, given, error);
    }
    double sigmas = 2;
    if (given[SIGMAS].item)
        SB_TRY(sb_json_real(&sigmas, &given[SIGMAS], error));
    if (sigmas <= 0)
        return SB_JSON_EXPECTED(&given[SIGMAS], "a number above 0", error);
    init->low = init->mean - sigmas * init->std;
    init->high = init->mean + sigmas * init->std;
    if (init->low == init->high)
        init->std = 0; /* lost beside the mean */
    return SB_OK;
}

static sb_status read_log_uniform(sb_initializer *out, sb_builder *builder, const sb_json *given,
                                  sb_error *error) {
    (void)builder;
    out->init.primitive = SB_LOG_UNIFORM;
    SB_TRY(read_interval(&out->init, given, error));
    SB_TRY(sb_json_optional_bool(&out->init.inverse_softplus, &given[INVERSE_SOFTPLUS], error));
    if (out->init.low < SB_LEAST_LOG_BOUND)
        return SB_JSON_EXPECTED(&given[LOW], "a number above 0, and at least 1e-30", error);
    if (out->init.high > (out->init.inverse_softplus ? 1 : SB_MOST_LOG_BOUND))
        return SB_JSON_EXPECTED(&given[HIGH], "at most 1e30, or 1 with \"inverse_softplus\"",
                                error);
    return SB_OK;
}

static sb_status read_sparse(sb_initializer *out, sb_builder *builder, const sb_json *given,
                             sb_error *error) {
    SB_TRY(refuse_both(&given[INIT], &given[STD], error));
    if (given[STD].item)
        SB_TRY(read_spread(&out->init.std, &given[STD], error));
    if (given[INIT].item) {
        const sb_initializer *rest;
        SB_TRY(sb_initializer_read(&rest, builder, &given[INIT], error));
        if (rest->kind == SB_INITIALIZER_FORGET_GATE || sb_init_is_positional(&rest->init) ||
            rest->init.mask != SB_MASK_NONE)
            return SB_FAIL(error, SB_INVALID_LAYOUT, rest->path,
                           "%s cannot be made sparse; use a constant or a plain distribution",
                           rest->name);
        *out = *rest;
    }
    bool exact = true;
    SB_TRY(sb_json_optional_bool(&exact, &given[EXACT], error));
    out->init.mask = exact ? SB_MASK_EXACT : SB_MASK_INDEPENDENT;
    double *share = &out->init.sparsity;
    if (sb_json_real(share, &given[SPARSITY], NULL) != SB_OK || *share < 0 || *share > 1)
        return SB_JSON_EXPECTED(&given[SPARSITY], "the share of zeros, from 0 to 1", error);
    return SB_OK;
}

/* PyTorch's. It has none for GELU or SiLU: theirs are 1 / sqrt(E[f(z)^2]) for a standard normal z,
   by quadrature, which is also what gives ReLU's. */
static const struct {
    const char *name;
    double gain; /* 0 where it depends on the slope */
} NONLINEARITIES[] = {
    {"leaky_relu", 0},
    {"linear", 1},
    {"sigmoid", 1},
    {"tanh", 5.0 / 3},
    {"relu", M_SQRT2},
    {"selu", 0.75},
    {"gelu", 1.5335304411955352},
    {"silu", 1.6765324703310912},
};

static sb_status read_gain(double *out, const sb_json *given, sb_error *error) {
    SB_TRY(refuse_both(&given[GAIN], &given[NONLINEARITY], error));
    SB_TRY(refuse_both(&given[GAIN], &given[SLOPE], error));
    if (given[GAIN].item)
        return read_spread(out, &given[GAIN], error);
    if (!given[NONLINEARITY].item && !given[SLOPE].item)
        return SB_OK;

    size_t row = 0;
    double slope = 0.01;
    if (given[NONLINEARITY].item)
        SB_TRY(sb_json_choice(&row, &given[NONLINEARITY], SB_NAMES(NONLINEARITIES), "nonlinearity",
                              error));
    if (given[SLOPE].item && row != 0)
        return SB_FAIL(error, SB_INVALID_LAYOUT, &given[SLOPE].path,
                       "%s has no slope; remove it, or use leaky_relu", NONLINEARITIES[row].name);
    if (given[SLOPE].item)
        SB_TRY(sb_json_real(&slope, &given[SLOPE], error));
    *out = row ? NONLINEARITIES[row].gain : sqrt(2 / (1 + slope * slope));
    return SB_OK;
}

static sb_status read_mode(sb_initializer *out, const sb_json *value, sb_error *error) {
    static const char *const MODES[] = {[SB_FAN_IN] = "fan_in",
                                        [SB_FAN_OUT] = "fan_out",
                                        [SB_FAN_AVERAGE] = "fan_avg",
                                        [SB_FAN_GEOMETRIC] = "fan_geo_avg"};
    size_t mode = out->mode;
    if (value->item)
        SB_TRY(sb_json_choice(&mode, value, SB_NAMES(MODES), "mode", error));
    out->mode = (sb_fan_mode)mode;
    return SB_OK;
}

static void truncate_as_framework_does(sb_initializer *initializer, sb_framework framework) {
    if (initializer->init.primitive == SB_NORMAL && (framework == SB_KERAS || framework == SB_FLAX))
        initializer->init.primitive = SB_TRUNCATED_NORMAL;
}

static sb_status read_named_variance(sb_initializer *out, sb_builder *builder, const sb_json *given,
                                     sb_error *error) {
    truncate_as_framework_does(out, builder->framework);
    SB_TRY(read_gain(&out->gain, given, error));
    return read_mode(out, &given[MODE], error);
}

static sb_status read_variance_scaling(sb_initializer *out, sb_builder *builder,
                                       const sb_json *given, sb_error *error) {
    /* To Keras, and only to it, "normal" is the truncated one. */
    const struct {
        const char *name;
        sb_primitive primitive;
    } distributions[] = {
        {"normal", builder->framework == SB_KERAS ? SB_TRUNCATED_NORMAL : SB_NORMAL},
        {"truncated_normal", SB_TRUNCATED_NORMAL},
        {"untruncated_normal", SB_NORMAL},
        {"uniform", SB_UNIFORM},
    };
    truncate_as_framework_does(out, builder->framework);
    if (given[DISTRIBUTION].item) {
        size_t row;
        SB_TRY(sb_json_choice(&row, &given[DISTRIBUTION], SB_NAMES(distributions), "distribution",
                              error));
        out->init.primitive = distributions[row].primitive;
    }
    double scale = 1;
    if (given[SCALE].item)
        SB_TRY(read_spread(&scale, &given[SCALE], error));
    out->gain = sqrt(scale);
    return read_mode(out, &given[MODE], error);
}

static sb_status read_matrix(sb_initializer *out, sb_builder *builder, const sb_json *given,
                             sb_error *error) {
    (void)builder;
    SB_TRY(read_gain(&out->gain, given, error));
    out->init.constant = sb_number_of(out->gain);
    if (!given[VIEW].item)
        return SB_OK;
    uint64_t sizes[4];
    size_t count;
    if (sb_json_wholes(sizes, &count, &given[VIEW], SB_COUNT(sizes), NULL) != SB_OK ||
        count != SB_COUNT(sizes) || !sizes[0] || !sizes[1] || !sizes[2] || !sizes[3])
        return SB_JSON_EXPECTED(&given[VIEW],
                                "four sizes above 0: [stacked, rows, blocks, columns]", error);
    out->init.matrices = (sb_matrix_shape){sizes[0], sizes[1], sizes[2], sizes[3]};
    return SB_OK;
}

enum {
    INTERVAL = 1 << LOW | 1 << HIGH,
    MOMENTS = 1 << MEAN | 1 << STD,
    ANY_GAIN = 1 << GAIN | 1 << NONLINEARITY | 1 << SLOPE,
};

#define VARIANCE(shape, default_gain, default_mode)                                                \
    read_named_variance, ANY_GAIN | 1 << MODE, {                                                   \
        .kind = SB_INITIALIZER_VARIANCE, .init.primitive = (shape), .gain = (default_gain),        \
        .mode = (default_mode)                                                                     \
    }

#define MATRIX(initializer_kind, matrix, more)                                                     \
    read_matrix, ANY_GAIN | (more), {                                                              \
        .kind = (initializer_kind), .init.primitive = (matrix), .gain = 1                          \
    }

// clang-format off
static const struct row {
    const char *name;
    reader *read; /* NULL if it takes no parameters */
    unsigned parameters;
    sb_initializer start;
} INITIALIZERS[] = {
    {"zeros", NULL, 0, {.init.constant = {0, 0, true, false}}},
    {"ones", NULL, 0, {.init.constant = {1, 1, true, false}}},
    {"constant", read_constant, 1 << VALUE, {0}},
    {"uniform", read_uniform, INTERVAL | 1 << BOUND, {0}},
    {"normal", read_normal, MOMENTS, {0}},
    {"truncated_normal", read_truncated_normal, MOMENTS | INTERVAL | 1 << SIGMAS, {0}},
    {"narrow_normal", NULL, 0, {.init = {.primitive = SB_NORMAL, .std = 0.01}}},
    {"log_uniform", read_log_uniform, INTERVAL | 1 << INVERSE_SOFTPLUS, {0}},
    {"xavier_uniform", VARIANCE(SB_UNIFORM, 1, SB_FAN_AVERAGE)},
    {"xavier_normal", VARIANCE(SB_NORMAL, 1, SB_FAN_AVERAGE)},
    {"glorot_uniform", VARIANCE(SB_UNIFORM, 1, SB_FAN_AVERAGE)},
    {"glorot_normal", VARIANCE(SB_NORMAL, 1, SB_FAN_AVERAGE)},
    {"kaiming_uniform", VARIANCE(SB_UNIFORM, M_SQRT2, SB_FAN_IN)},
    {"kaiming_normal", VARIANCE(SB_NORMAL, M_SQRT2, SB_FAN_IN)},
    {"he_uniform", VARIANCE(SB_UNIFORM, M_SQRT2, SB_FAN_IN)},
    {"he_normal", VARIANCE(SB_NORMAL, M_SQRT2, SB_FAN_IN)},
    {"glorot", VARIANCE(SB_UNIFORM, 1, SB_FAN_AVERAGE)}, /* MATLAB's two names */
    {"he", VARIANCE(SB_NORMAL, M_SQRT2, SB_FAN_IN)},
    {"lecun_uniform", VARIANCE(SB_UNIFORM, 1, SB_FAN_IN)},
    {"lecun_normal", VARIANCE(SB_NORMAL, 1, SB_FAN_IN)},
    {"variance_scaling", read_variance_scaling, 1 << SCALE | 1 << MODE | 1 << DISTRIBUTION,
     {.kind = SB_INITIALIZER_VARIANCE, .init.primitive = SB_NORMAL, .gain = 1}},
    {"orthogonal", MATRIX(SB_INITIALIZER_PRIMITIVE, SB_ORTHOGONAL, 1 << VIEW)},
    {"delta_orthogonal", MATRIX(SB_INITIALIZER_CENTRE_TAP, SB_ORTHOGONAL, 0)},
    {"identity", MATRIX(SB_INITIALIZER_PRIMITIVE, SB_DIAGONAL, 0)},
    {"dirac", MATRIX(SB_INITIALIZER_CENTRE_TAP, SB_DIAGONAL, 0)},
    {"diagonal", MATRIX(SB_INITIALIZER_PRIMITIVE, SB_DIAGONAL, 1 << VIEW)},
    {"sparse", read_sparse, 1 << SPARSITY | 1 << EXACT | 1 << STD | 1 << INIT,
     {.init = {.primitive = SB_NORMAL, .std = 0.01}}},
    {"unit_forget_gate", NULL, 0, {.kind = SB_INITIALIZER_FORGET_GATE}},
    {"data", read_data, 1 << VALUES, {0}},
    {"view", NULL, 0, {.kind = SB_INITIALIZER_VIEW, .init.primitive = SB_VIEW}},
};
// clang-format on

static sb_status find_row(const struct row **out, const sb_json *value, sb_error *error) {
    bool is_object = sb_json_type_of(value) == SB_JSON_OBJECT;
    sb_json type = is_object ? sb_json_member(value, "type") : *value;
    if (sb_json_type_of(&type) != SB_JSON_STRING)
        return SB_JSON_EXPECTED(&type,
                                is_object ? "an initializer's name, such as \"normal\""
                                          : "an initializer, such as \"zeros\" or "
                                            "{\"type\": \"normal\", \"std\": 0.02}",
                                error);
    size_t row;
    SB_TRY(sb_json_choice(&row, &type, SB_NAMES(INITIALIZERS), "initializer", error));
    *out = &INITIALIZERS[row];
    return SB_OK;
}

/* JAX gives these to the initializer. */
static sb_status refuse_tensor_keys(const sb_json *value, sb_error *error) {
    static const char *const KEYS[] = {"fan_in",     "fan_out", "in_axis", "out_axis",
                                       "batch_axis", "groups",  "blocks",  "dtype"};
    SB_JSON_EACH (member, value)
        if (sb_names_find(SB_NAMES(KEYS), sb_json_key(&member)) < SB_COUNT(KEYS))
            return SB_FAIL(
                error, SB_INVALID_LAYOUT, SB_FIELD(&value->path, sb_json_key(&member)),
                "this is a key of the tensor, and not of its initializer; move it beside "
                "\"shape\"");
    return SB_INVALID_LAYOUT;
}

static sb_status read_initializer(sb_initializer *out, sb_builder *builder, const sb_json *value,
                                  sb_error *error) {
    const struct row *row;
    SB_TRY(find_row(&row, value, error));
    /* A bare name is an object with no parameters, and a view's are read later. */
    bool is_object = sb_json_type_of(value) == SB_JSON_OBJECT;
    bool is_view = row->start.kind == SB_INITIALIZER_VIEW;
    bool has_keys = is_object && !is_view;
    sb_json given[PARAMETER_COUNT];
    sb_status status = sb_json_some(given, value, SB_NAMES(PARAMETERS), row->parameters | 1 << TYPE,
                                    has_keys ? error : NULL);
    if (has_keys && status != SB_OK)
        return refuse_tensor_keys(value, error);

    memcpy(out, &row->start, sizeof *out);
    status = row->read ? row->read(out, builder, given, error) : SB_OK;
    if (status != SB_OK && !is_object)
        sb_error_add(error, ", in an object such as {\"type\": \"%s\", ...}", row->name);
    out->view = is_view ? value->item : NULL;
    out->name = row->name;
    out->path = NULL;
    return status;
}

sb_status sb_initializer_read(const sb_initializer **out, sb_builder *builder, const sb_json *value,
                              sb_error *error) {
    sb_initializer initializer;
    SB_TRY(read_initializer(&initializer, builder, value, error));
    initializer.path = sb_builder_keep_path(builder, &value->path);
    *out = sb_arena_copy(&builder->scratch, &initializer, sizeof initializer);
    return initializer.path && *out ? SB_OK : SB_FAIL_MEMORY(error);
}

sb_status sb_initializer_read_shared(const sb_initializer **out, sb_builder *builder,
                                     const sb_json *value, sb_error *error) {
    sb_initializer initializer;
    SB_TRY(read_initializer(&initializer, builder, value, error));
    const sb_initializer **recent = builder->recent_initializers;
    for (size_t i = 0; i < SB_RECENT_INITIALIZERS && recent[i]; i++) {
        *out = recent[i];
        if (memcmp(*out, &initializer, sizeof initializer) == 0) // NOLINT: a miss only costs a copy
            return SB_OK;
    }
    memmove(recent + 1, recent, (SB_RECENT_INITIALIZERS - 1) * sizeof(const sb_initializer *));
    *out = recent[0] = sb_arena_copy(&builder->scratch, &initializer, sizeof initializer);
    return *out ? SB_OK : SB_FAIL_MEMORY(error);
}
