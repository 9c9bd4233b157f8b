#include "api/hub/config.h"

#include "api/json/scan.h"
#include "api/plan/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define EACH_MEMBER(member, object)                                                                \
    for (sb_json_pair member = {.value.end = *(object) == '{' ? (object) + 1 : ""};                \
         sb_json_next_member(&(member), (member).value.end);)

static const char *top_of(const sb_text *config) { return strchrnul(config->data, '{'); }

typedef struct rewriting {
    sb_text *out;
    const char *copied; /* how far the config has been */
    const char *dtype;
    char other[64];
} rewriting;

static bool ends_with(sb_json_span string, const char *end) {
    size_t length = strlen(end);
    return (size_t)(string.end - string.start) >= length + 2 && string.end[-1] == '"' &&
           memcmp(string.end - 1 - length, end, length) == 0;
}

static bool equals(sb_json_span string, const char *other) {
    return (size_t)(string.end - string.start) == strlen(other) + 2 && ends_with(string, other);
}

static void set_dtype(rewriting *r, sb_json_pair member) {
    sb_json_span value = member.value;
    if (*value.start != '"' || !(equals(member.key, "dtype") || equals(member.key, "torch_dtype")))
        return;
    if (!*r->other && !equals(value, r->dtype))
        (void)snprintf(r->other, sizeof r->other, "%.*s", (int)(value.end - value.start),
                       value.start);
    sb_text_append(r->out, r->copied, (size_t)(value.start - r->copied));
    sb_text_json_string(r->out, r->dtype);
    r->copied = value.end;
}

/* A part of a model, such as text_config, can be loaded alone, and then its own dtype counts. */
static bool is_part(sb_json_pair member) {
    return *member.value.start == '{' && ends_with(member.key, "_config") &&
           !equals(member.key, "quantization_config");
}

sb_printable sb_config_set_dtype(sb_text *out, const sb_text *config, const char *dtype) {
    rewriting r = {out, config->data, dtype, ""};
    EACH_MEMBER (top, top_of(config)) {
        set_dtype(&r, top);
        EACH_MEMBER (inner, is_part(top) ? top.value.start : "")
            set_dtype(&r, inner);
    }
    sb_text_append(out, r.copied, (size_t)(config->data + config->length - r.copied));
    return sb_text_printable(r.other);
}

/* ---- Checks. Each speaks only of tensors that have transformers' usual names. ---- */

/* The start of a member's value, or "". Of repeated keys, Python keeps the last. */
static const char *member(const char *object, const char *key) {
    const char *value = "";
    EACH_MEMBER (each, object)
        value = equals(each.key, key) ? each.value.start : value;
    return value;
}

/* 0 if it is absent, or not a number. */
static uint64_t count_of(const char *object, const char *key) {
    uint64_t count;
    const char *value = member(object, key);
    return sb_text_read_integer(&count, &value) ? count : 0;
}

/* A model of several parts has its language model's sizes in one of them. */
static const char *text_part(const sb_text *config) {
    const char *part = member(top_of(config), "text_config");
    return *part == '{' ? part : top_of(config);
}

bool sb_config_has_vocabulary(const sb_text *config) {
    return count_of(text_part(config), "vocab_size") > 0;
}

enum { MOST_STACKS = 64, MOST_LAYERS = 1024 };

/* The layers whose names start with one prefix and a number, such as "model.layers." and 0. */
typedef struct stack {
    const char *prefix;
    int prefix_length;
    uint64_t depth;
    uint64_t present[MOST_LAYERS / 64]; /* a bit for each of its first layers */
} stack;

typedef struct outline {
    stack stacks[MOST_STACKS];
    size_t stack_count;     /* one too many if there were more */
    bool has_narrow_matrix; /* which may be quantised */
    uint64_t expert_count;  /* of those that have tensors of their own */
} outline;

static void note_layer(outline *out, const char *name) {
    static const char *const WORDS[] = {"layers.", "layer.", "blocks.", "block.", "h."};
    const char *word = "";
    const char *number = name;
    uint64_t index;
    for (const char *end = number; !sb_text_read_integer(&index, &end) || *end != '.';) {
        word = number;
        if (!(number = strchr(number, '.')))
            return;
        end = ++number;
    }
    size_t which = 0;
    while (which < SB_COUNT(WORDS) && strncmp(word, WORDS[which], strlen(WORDS[which])) != 0)
        which++;
    if (which == SB_COUNT(WORDS) || out->stack_count > MOST_STACKS)
        return;
    int length = (int)(number - name);
    stack *s = out->stacks;
    while (s < out->stacks + out->stack_count &&
           (s->prefix_length != length || memcmp(s->prefix, name, (size_t)length) != 0))
        s++;
    if (s == out->stacks + out->stack_count && out->stack_count++ < MOST_STACKS)
        *s = (stack){.prefix = name, .prefix_length = length};
    if (s == out->stacks + MOST_STACKS)
        return;
    s->depth = sb_most(s->depth, index + 1);
    if (index < MOST_LAYERS)
        s->present[index / 64] |= UINT64_C(1) << index % 64;
}

/* The first layer that has no tensor, or the depth. */
static uint64_t first_gap(const stack *s) {
    for (uint64_t index = 0; index < sb_least(s->depth, MOST_LAYERS); index++)
        if (!(s->present[index / 64] >> index % 64 & 1))
            return index;
    return s->depth;
}

static void note_expert(outline *out, const char *name) {
    uint64_t index;
    const char *at = strstr(name, ".experts.");
    if (at && sb_text_skip(&at, ".experts.") && sb_text_read_integer(&index, &at))
        out->expert_count = sb_most(out->expert_count, index + 1);
}

static outline outline_of(const sb_plan *plan) {
    outline all = {0};
    for (const sb_entry *entry = plan->entries; entry < plan->entries + plan->saved_count;
         entry++) {
        note_layer(&all, entry->name);
        note_expert(&all, entry->name);
        for (size_t i = 0; i < entry->alias_count; i++)
            note_layer(&all, entry->aliases[i]);
        sb_dtype dtype = sb_entry_dtype(entry, plan->dtype);
        all.has_narrow_matrix |= entry->tensor.rank >= 2 && dtype != SB_BOOL &&
                                 (sb_dtype_is_float(dtype) ? 8 : 32) >= sb_dtypes[dtype].bits;
    }
    all.stack_count = all.stack_count > MOST_STACKS ? 0 : all.stack_count;
    return all;
}

/* Of some 900 model classes in transformers 5.27, those whose depths count something else. */
static bool counts_otherwise(const char *config) {
    static const char *const TYPES[] = {"dory",     "efficientnet", "fastspeech2_conformer",
                                        "hrm_text", "mask2former",  "oneformer"};
    sb_json_span type = sb_json_next_token(member(config, "model_type"));
    for (size_t i = 0; i < SB_COUNT(TYPES); i++)
        if (equals(type, TYPES[i]))
            return true;
    return false;
}

static sb_status check_depth(const char *config, const outline *plan, const sb_path *path,
                             sb_error *error) {
    static const struct {
        const char *key, *within;
    } DEPTHS[] = {{"num_hidden_layers", ""},
                  {"n_layer", ""},
                  {"n_layers", ""},
                  {"num_layers", ""},
                  {"encoder_layers", "encoder"},
                  {"decoder_layers", "decoder"},
                  {"num_decoder_layers", "decoder"}};
    /* DeepSeek's checkpoints end in layers that transformers skips. */
    uint64_t spare = count_of(config, "num_nextn_predict_layers");
    for (size_t i = 0; i < SB_COUNT(DEPTHS); i++) {
        uint64_t depth = count_of(config, DEPTHS[i].key);
        const stack *other = NULL;
        bool is_met = depth == 0;
        for (const stack *s = plan->stacks; s < plan->stacks + plan->stack_count; s++) {
            if (!memmem(s->prefix, (size_t)s->prefix_length, DEPTHS[i].within,
                        strlen(DEPTHS[i].within)))
                continue;
            is_met |= (s->depth == depth || s->depth == depth + spare) && first_gap(s) >= depth;
            other = other && other->depth >= s->depth ? other : s;
        }
        if (is_met || !other)
            continue;
        char prefix[128];
        (void)snprintf(prefix, sizeof prefix, "%.*s", other->prefix_length - 1, other->prefix);
        sb_error_set(error, SB_INVALID_ARGUMENT, path,
                     "has \"%s\": %" PRIu64 ", but the layout has ", DEPTHS[i].key, depth);
        bool has_gap = first_gap(other) < sb_least(depth, other->depth);
        sb_error_add(error, "%s%" PRIu64 " under \"%s\", so transformers would %s; make them agree",
                     has_gap ? "no layer " : "", has_gap ? first_gap(other) : other->depth,
                     SB_SHOW(prefix),
                     has_gap || other->depth < depth ? "draw the rest at random on each load"
                                                     : "drop the rest");
        return SB_INVALID_ARGUMENT;
    }
    return SB_OK;
}

static sb_status check_quantization(const char *config, const outline *plan, const sb_path *path,
                                    sb_error *error) {
    EACH_MEMBER (each, member(config, "quantization_config"))
        if (!plan->has_narrow_matrix && !equals(each.key, "dtype"))
            return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                           "has a \"quantization_config\", but the layout's weights are not "
                           "quantised; remove it from the config");
    return SB_OK;
}

static sb_json_span class_of(const char *config) {
    const char *classes = member(config, "architectures");
    return sb_json_next_token(*classes == '[' ? classes + 1 : "");
}

static bool has_head(sb_json_span class) {
    return ends_with(class, "ForCausalLM") || ends_with(class, "LMHeadModel");
}

static sb_status check_sizes(const char *config, sb_json_span class, const sb_plan *plan,
                             const sb_entry *embedding, const sb_path *path, sb_error *error) {
    static const char *const SIZES[] = {"vocab_size", "hidden_size", "n_embd", "d_model"};
    const sb_entry *end = plan->entries + plan->saved_count;
    for (size_t i = 0; i < SB_COUNT(SIZES); i++) {
        uint64_t size = count_of(config, SIZES[i]);
        /* Some embeddings have rows beyond the vocabulary, which only a head's size shows. */
        bool is_met = size == 0 || (i == 0 && *class.start == '"' && !has_head(class) &&
                                    embedding->tensor.shape[0] > size);
        for (const sb_entry *entry = plan->entries; entry < end && !is_met; entry++)
            for (size_t axis = 0; axis < entry->tensor.rank; axis++)
                is_met |= entry->tensor.shape[axis] == size;
        if (!is_met)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                           "has \"%s\": %" PRIu64 ", but no tensor of the layout has that size: "
                           "\"%s\" is %s; make them agree",
                           SIZES[i], size, SB_SHOW(embedding->name),
                           SB_SHOW_SHAPE(embedding->tensor.shape, 2));
    }
    return SB_OK;
}

static sb_status check_head(const char *config, const sb_plan *plan, const sb_path *path,
                            sb_error *error) {
    uint64_t words = count_of(config, "vocab_size");
    if (*member(config, "tie_word_embeddings") != 'f' || !has_head(class_of(config)))
        return SB_OK;
    const sb_entry *only = NULL;
    for (const sb_entry *entry = plan->entries; entry < plan->entries + plan->saved_count;
         entry++) {
        if (entry->tensor.rank != 2 || entry->tensor.shape[0] != words)
            continue;
        if (only)
            return SB_OK;
        only = entry;
    }
    if (!only || !sb_entry_is_token_table(only))
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                   "has \"tie_word_embeddings\": false, but the layout has no head apart from "
                   "\"%s\", so transformers would draw one at random on each load; make them agree",
                   SB_SHOW(only->name));
}

/* The next saved tensor after `entry`, or from the start, whose name has `part` in it. */
static const sb_entry *next_with(const sb_plan *plan, const sb_entry *entry, const char *part) {
    for (entry = entry ? entry + 1 : plan->entries; entry < plan->entries + plan->saved_count;
         entry++)
        if (strstr(entry->name, part))
            return entry;
    return NULL;
}

static sb_status check_task_head(sb_json_span class, const sb_plan *plan, const sb_path *path,
                                 sb_error *error) {
    static const char *const HEADS[] = {"score",   "classif",     "qa_outputs",
                                        "summary", "answer_head", "logits_proj"};
    bool is_met = !ends_with(class, "ForSequenceClassification") &&
                  !ends_with(class, "ForTokenClassification") &&
                  !ends_with(class, "ForQuestionAnswering");
    for (size_t i = 0; i < SB_COUNT(HEADS) && !is_met; i++)
        is_met = next_with(plan, NULL, HEADS[i]) != NULL;
    if (is_met)
        return SB_OK;
    return SB_FAIL(
        error, SB_INVALID_ARGUMENT, path,
        "has a class with a task's head in \"architectures\", but the layout has no such "
        "head, so transformers would draw one at random on each load; make them agree");
}

static sb_status check_biases(const char *config, const sb_plan *plan, const sb_path *path,
                              sb_error *error) {
#define LAYER(name) name ".weight", name ".bias"
    static const struct {
        const char *key, *weight, *bias;
    } BIASES[] = {{"attention_bias", LAYER("self_attn.q_proj")},
                  {"attention_bias", LAYER("query_key_value")},
                  {"qkv_bias", LAYER("q_proj")},
                  {"use_qkv_bias", LAYER("q_proj")},
                  {"use_bias", LAYER("q_proj")},
                  {"enable_bias", LAYER("q_proj")},
                  {"mlp_bias", LAYER("mlp.down_proj")},
                  {"use_conv_bias", LAYER("conv1d")}};
    for (size_t i = 0; i < SB_COUNT(BIASES); i++) {
        const sb_entry *weight =
            *member(config, BIASES[i].key) == 't' ? next_with(plan, NULL, BIASES[i].weight) : NULL;
        if (weight && !next_with(plan, NULL, BIASES[i].bias))
            return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                           "has \"%s\": true, but the layout has no bias beside \"%s\", so "
                           "transformers would make up its own; make them agree",
                           BIASES[i].key, SB_SHOW(weight->name));
    }
    return SB_OK;
}

/* Some tensor with `part` in its name must have `size` along `axis`, if there is any. */
static sb_status check_axis(const sb_plan *plan, const char *part, size_t axis, uint64_t size,
                            const char *key, const sb_path *path, sb_error *error) {
    const sb_entry *other = NULL;
    for (const sb_entry *entry = NULL; size && (entry = next_with(plan, entry, part));
         other = entry)
        if (entry->tensor.rank <= axis || entry->tensor.shape[axis] == size)
            return SB_OK;
    if (!other)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                   "has a \"%s\" that gives \"%s\" a size of %" PRIu64
                   ", but the layout has %s; make them agree",
                   key, SB_SHOW(other->name), size,
                   SB_SHOW_SHAPE(other->tensor.shape, other->tensor.rank));
}

static sb_status check_inner_sizes(const char *config, const sb_plan *plan, const sb_path *path,
                                   sb_error *error) {
    static const struct {
        const char *key, *part;
        size_t axis;
    } SIZES[] = {{"intermediate_size", "mlp.down_proj.weight", 1},
                 {"ffn_dim", "fc1.weight", 0},
                 {"d_ff", "DenseReluDense.wo.weight", 1},
                 {"n_positions", "wpe.weight", 0}};
    for (size_t i = 0; i < SB_COUNT(SIZES); i++)
        SB_TRY(check_axis(plan, SIZES[i].part, SIZES[i].axis, count_of(config, SIZES[i].key),
                          SIZES[i].key, path, error));
    return SB_OK;
}

static sb_status check_experts(const char *config, const outline *layers, const sb_plan *plan,
                               const sb_path *path, sb_error *error) {
    static const char *const KEYS[] = {"num_local_experts", "num_experts", "n_routed_experts"};
    for (size_t i = 0; i < SB_COUNT(KEYS); i++) {
        uint64_t count = count_of(config, KEYS[i]);
        if (count && layers->expert_count && count != layers->expert_count)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                           "has \"%s\": %" PRIu64 ", but the layout has %" PRIu64
                           " experts; make them agree",
                           KEYS[i], count, layers->expert_count);
        if (!layers->has_narrow_matrix)
            SB_TRY(check_axis(plan, ".experts.down_proj", 0, count, KEYS[i], path, error));
    }
    return SB_OK;
}

sb_status sb_config_check(const sb_text *config, const sb_plan *plan, const sb_path *path,
                          sb_error *error) {
    const char *text = text_part(config);
    outline layers = outline_of(plan);
    SB_TRY(check_quantization(top_of(config), &layers, path, error));
    SB_TRY(check_quantization(text, &layers, path, error));
    if (!counts_otherwise(text))
        SB_TRY(check_depth(text, &layers, path, error));
    SB_TRY(check_experts(text, &layers, plan, path, error));

    /* The rest holds for language models. */
    const sb_entry *embedding = plan->entries;
    while (embedding < plan->entries + plan->saved_count && !sb_entry_is_token_table(embedding))
        embedding++;
    if (embedding == plan->entries + plan->saved_count)
        return SB_OK;
    SB_TRY(check_sizes(text, class_of(top_of(config)), plan, embedding, path, error));
    /* A quantised matrix is packed, and another part of a model has other sizes. */
    if (!layers.has_narrow_matrix && text == top_of(config))
        SB_TRY(check_inner_sizes(text, plan, path, error));
    SB_TRY(check_biases(text, plan, path, error));
    SB_TRY(check_task_head(class_of(top_of(config)), plan, path, error));
    return check_head(top_of(config), plan, path, error);
}
