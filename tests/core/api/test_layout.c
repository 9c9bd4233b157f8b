/* Layouts as people write them: what is the same, and what is refused and how. */
#include "api/file/footprint.h"
#include "api/hub/model.h"
#include "support/threads.h"
#include "tests/support/check.h"

#define TENSOR(members) "{'tensors':[{'name':'w','shape':[4,6]," members "}]}"
#define INIT(init) TENSOR("'init':" init)
#define SHAPE(shape) "{'tensors':[{'name':'w','init':'ones','shape':" shape "}]}"
#define PART(slice) TENSOR("'init':'ones','parts':[{'slice':'" slice "','init':'zeros'}]")
#define CONSTANT(dtype, value)                                                                     \
    TENSOR("'dtype':'" dtype "','init':{'type':'constant','value':" value "}")
#define PAIR(first, second)                                                                        \
    "{'tensors':[{'shape':[1],'init':'ones'," first "},{'shape':[1],'init':'ones'," second "}]}"

static void other_spellings_give_the_same_plan(void **state) {
    (void)state;
    static const char *const PAIRS[][2] = {
        {INIT("'ones'"), "\xEF\xBB\xBF" INIT("'ones'") "\r\n"},
        {INIT("'ones'"),
         "{\r\n\t'tensors' : [ {'init':'ones',\r'shape':[4.0,6e0],'name':'\\u0077'} ] }"},
        {"{'tensors':[]}", "{'version':1,'dtype':'Float32','seed':'000','tensors':[]}"},
        {"{'seed':9007199254740991,'tensors':[]}", "{'seed':'9007199254740991','tensors':[]}"},
        {"{'dtype':'bf16','tensors':[]}", "{'dtype':'BF16','tensors':[]}"},
        {"{'dtype':'bf16','tensors':[]}", "{'dtype':'torch.bfloat16','tensors':[]}"},
        {"{'dtype':'f16','tensors':[]}", "{'dtype':' half ','tensors':[]}"},
        {INIT("'glorot_uniform'"), INIT("'glorot'")},
        {INIT("'he_normal'"), INIT("'He'")},
        {INIT("'ones'"), TENSOR("'init':'ONES','key':'w','aliases':[],'parts':[]")},
        {INIT("'ones'"), INIT("{'type':'constant','value':true}")},
        {INIT("'zeros'"), INIT("{'type':'constant','value':'-0'}")},
        {INIT("{'type':'normal','std':0.01}"), INIT("{'std':1e-2,'mean':-0.0,'type':'Normal'}")},
        {INIT("{'type':'uniform','bound':2}"), INIT("{'type':'uniform','low':-2,'high':2}")},
        {INIT("{'type':'uniform','bound':0}"), INIT("{'type':'uniform','low':0,'high':0}")},
        {INIT("{'type':'truncated_normal','mean':1,'std':0.5}"),
         INIT("{'type':'Truncated-Normal','mean':1,'std':0.5,'low':0,'high':2}")},
        {INIT("{'type':'truncated_normal','mean':1,'std':0}"), INIT("'ones'")},
        {PART("3:4,0:6"), PART("-1")},
        {PART("0:4,2:6"), PART("[ ..., -4: ]")},
        {PART("0:2,0:6"), PART(":-2,...")},
        {PART("0:2,0:6"), PART("0:2,")},
    };
    for (size_t i = 0; i < COUNT(PAIRS); i++)
        if (strcmp(id_of(PAIRS[i][0]), id_of(PAIRS[i][1])) != 0)
            fail_msg("%s differs from %s", PAIRS[i][1], PAIRS[i][0]);
}

static void the_least_difference_gives_another_id(void **state) {
    (void)state;
    static const char *const PAIRS[][2] = {
        {"{'seed':'9007199254740992','tensors':[]}", "{'seed':'9007199254740993','tensors':[]}"},
        {CONSTANT("i64", "'9007199254740992'"), CONSTANT("i64", "'9007199254740993'")},
        {CONSTANT("f64", "0.3"), CONSTANT("f64", "0.30000000000000004")},
        {CONSTANT("f32", "0"), CONSTANT("f32", "-0.0")},
        {INIT("'ones'"), TENSOR("'init':'ones','dtype':'f32'")},
    };
    for (size_t i = 0; i < COUNT(PAIRS); i++)
        assert_string_not_equal(id_of(PAIRS[i][0]), id_of(PAIRS[i][1]));
}

static void bad_json_is_refused_with_its_place(void **state) {
    (void)state;
    static const refusal ROWS[] = {
        {" \r\n", "", "is empty"},
        {"\xFF\xFE{", "", "UTF-16"},
        {"{'tensors':[],\n}", "", "line 1, column 14: JSON allows no comma"},
        {"{'tensors':[]}\n\n {}", "", "line 3, column 2: not valid JSON"},
        {"{'tensors':[] 'seed':1}", "", "column 15: not valid JSON; look for a missing"},
        {"{'tensors':[", "", "ends before"},
        {"{'tensors':[]}}", "", "closes nothing"},
        {"{'tensors':[] // none\n}", "", "no comments"},
        {"{\xE2\x80\x9Ctensors\xE2\x80\x9D:[]}", "", "plain double quotes"},
        {"{'\xC3\xA9':\xC2\xA0[]}", "", "column 6: a no-break space"},
        {"\x1F\x8B\x08", "", "compressed with gzip"},
        {"PK\3\4", "", "such as torch.save writes"},
        {"--------------------------d74496d66958873e\r\n", "", "as curl -F sends"},
        {"{'seed':None}", "", "at: None}"},
        {"{'seed':NaN}", "", "a finite number"},
        {"{'seed':01}", "", "not a JSON number"},
        {"{'seed':1.}", "", "not a JSON number"},
        {"{'seed':-.5}", "", "not a JSON number"},
        {"{'seed':1_000}", "", "not a JSON number"},
        {"{'seed':1e}", "", "not a JSON number"},
        {"{'seed\\u0000x':1}", "", "cannot hold \\u0000"},
        {"{'seed\\uZZZZ':1}", "", "not an escape"},
        {"{'C:\\work':1}", "", "not an escape"},
        {"{'\\ud800x':1}", "", "surrogate"},
        {"{'\\udc00':1}", "", "surrogate"},
        {"{'caf\xE9':1}", "", "not UTF-8"},
        {"{'\xC0\x80':1}", "", "not UTF-8"},
        {"{'\xED\xA0\x80':1}", "", "not UTF-8"},
        {"{'a\tb':1}", "", "control character"},
        {"{'seed", "", "no closing quote"},
    };
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_JSON);
    sb_plan *plan;
    assert_int_equal(sb_plan_parse(&plan, "{\"tensors\":[]}\0x", 16, NULL), SB_INVALID_JSON);
    sb_error error;
    blob checkpoint = weights(INIT("'ones'"), NULL, 0);
    assert_int_equal(sb_plan_parse(&plan, checkpoint.bytes, checkpoint.length, &error),
                     SB_INVALID_JSON);
    assert_contains(error.message, "this is a safetensors file");
}

/* The parser takes a long list or object member by member. */
static void a_long_text_is_read_as_a_short_one_is(void **state) {
    (void)state;
    const char *gap = repeated(" ", 40000);
    assert_string_equal(
        id_of(text(
            "{%s'tensors':[%s{'n\\u0061me':'w',%s'shape':[4,%s6],'parts':[%s],'init':'ones'}]}",
            gap, gap, gap, gap, gap)),
        id_of(INIT("'ones'")));
    static const char *const BAD[][2] = {{"{'tensors':[]", "'seed':1}"}, {"{'tensors'", "[]}"},
                                         {"{'tensors':[],", "1:2}"},     {"{'tensors':[1", "2]}"},
                                         {"{'tensors':[", "}}"},         {"{'tensors':", "}"},
                                         {"{'tensors':[", ",1]}"},       {"{'tensors':[]", "}[]"}};
    for (size_t i = 0; i < COUNT(BAD); i++)
        check_refusals(&(refusal){text("%s%s%s", BAD[i][0], gap, BAD[i][1]), "", "not valid JSON"},
                       1, SB_INVALID_JSON);
}

static void bad_layouts_are_refused_with_their_field(void **state) {
    (void)state;
    static const refusal ROWS[] = {
        {"[]", "", "expected a layout"},
        {"{}", "/tensors", "missing"},
        {"{'version':2,'model_type':'gpt2'}", "", "this is a model's config.json"},
        {"{'metadata':{},'weight_map':{}}", "", "the index of a checkpoint"},
        {INIT("{'type':'lecun_normal','fan_in':4}"), "/tensors/0/init/fan_in",
         "a key of the tensor"},
        {INIT("{'type':'normal','std':'0.02/sqrt(2L)'}"), "/tensors/0/init/std",
         "\"scale\" of a rule"},
        {TENSOR("'dtype':'f16','init':{'type':'normal','std':1e-9}"), "/tensors/0/init",
         "1e-09 would underflow f16"},
        {TENSOR("'dtype':'f16','init':{'type':'orthogonal','gain':5e-8}"), "/tensors/0/init",
         "underflow"},
        {TENSOR("'dtype':'f64','init':{'type':'uniform','bound':1e-50}"), "/tensors/0/init",
         "underflow f32"},
        {"{'Tensors':[]}", "/Tensors", "did you mean \"tensors\"?"},
        {"{'a/b~':1}", "/a~1b~0", "expected one of: version, dtype, seed"},
        {"{'\\u001b[2J':1}", "/\033[2J", "\\x1b[2J: unknown key"},
        {"{'tensors':[],'tensors':[]}", "/tensors", "repeated"},
        {"{'version':2,'novelty':1}", "/version", "unknown version 2"},
        {"{'dtype':'float','tensors':[]}", "/dtype", "expected one of: f64, f32, f16, bf16"},
        {"{'seed':9007199254740993,'tensors':[]}", "/seed", "as a string"},
        {"{'seed':'18446744073709551616','tensors':[]}", "/seed", "0 to 18446744073709551615"},
        {"{'seed':-1,'tensors':[]}", "/seed", "got -1"},
        {"{'seed':1.5,'tensors':[]}", "/seed", "got 1.5"},
        {"{'seed':null,'tensors':[]}", "/seed", "got null"},
        {"{'tensors':[3]}", "/tensors/0", "expected an object, got 3"},
        {"{'tensors':[{'name':''}]}", "/tensors/0/name", "not empty"},
        {"{'tensors':[{'name':'__metadata__'}]}", "/tensors/0/name", "reserves"},
        {"{'tensors':[{'name':'w','shape':[4096]}]}", "/tensors/0/init", "missing"},
        {SHAPE("[3,-4]"), "/tensors/0/shape/1",
         "tensors[0].shape[1]: expected a non-negative integer, got -4 (tensor \"w\")"},
        {SHAPE("['3']"), "/tensors/0/shape/0", "got the string \"3\""},
        {SHAPE("[1e16]"), "/tensors/0/shape/0", "below 2^53"},
        {SHAPE("768"), "/tensors/0/shape", "such as [3072, 768]"},
        {INIT("'zeroes'"), "/tensors/0/init", "did you mean \"zeros\"?"},
        {INIT("'normal'"), "/tensors/0/init/std", "in an object such as"},
        {INIT("{'std':1}"), "/tensors/0/init/type", "missing"},
        {INIT("{'type':'normal','sdt':1}"), "/tensors/0/init/sdt", "did you mean \"std\"?"},
        {INIT("{'type':'normal','std':1,'low':0}"), "/tensors/0/init/low", "type, mean, std"},
        {INIT("{'type':'normal','std':-1}"), "/tensors/0/init/std", "0 or more"},
        {INIT("{'type':'normal','std':1e999}"), "/tensors/0/init/std", "finite"},
        {INIT("{'type':'normal','std':1e38}"), "/tensors/0/init", "would overflow f32"},
        {INIT("{'type':'uniform'}"), "/tensors/0/init/bound", "\"low\" and \"high\""},
        {INIT("{'type':'uniform','low':0}"), "/tensors/0/init/high", "missing"},
        {INIT("{'type':'uniform','low':1,'high':0}"), "/tensors/0/init/high", "below \"low\""},
        {INIT("{'type':'uniform','low':0,'bound':1}"), "/tensors/0/init/bound", "not both"},
        {INIT("{'type':'truncated_normal','std':1,'sigmas':0}"), "/tensors/0/init/sigmas",
         "above 0"},
        {INIT("{'type':'truncated_normal','std':1e308}"), "/tensors/0/init", "overflow"},
        {INIT("{'type':'truncated_normal','std':1,'low':6.1,'high':9}"), "/tensors/0/init",
         "2^-30"},
        {INIT("{'type':'truncated_normal','std':1,'low':1,'high':1}"), "/tensors/0/init", "2^-30"},
        {INIT("{'type':'truncated_normal','std':0,'low':1,'high':2}"), "/tensors/0/init", "2^-30"},
        {CONSTANT("f16", "1e5"), "/tensors/0/init", "100000 would overflow f16"},
        {CONSTANT("bf16", "3.4e38"), "/tensors/0/init", "would overflow bf16"},
        {CONSTANT("i8", "128"), "/tensors/0/init", "from -128 to 127, not 128"},
        {CONSTANT("u8", "-1"), "/tensors/0/init", "from 0 to 255"},
        {CONSTANT("i32", "0.5"), "/tensors/0/init", "not 0.5"},
        {CONSTANT("bool", "2"), "/tensors/0/init", "from 0 to 1"},
        {CONSTANT("i64", "9007199254740993"), "/tensors/0/init", "as a string"},
        {CONSTANT("i64", "'9223372036854775808'"), "/tensors/0/init", "9223372036854775807"},
        {CONSTANT("f32", "'0.5'"), "/tensors/0/init/value", "expected a number"},
        {TENSOR("'dtype':'i64','init':'ones','parts':[{'slice':'0','init':" NORMAL "}]"),
         "/tensors/0/parts/0/init", "cannot hold random values"},
        {PART("0:5"), "/tensors/0/parts/0/slice", "axis 0, whose size is 4"},
        {PART("4"), "/tensors/0/parts/0/slice", "out of range"},
        {PART("-5:"), "/tensors/0/parts/0/slice", "out of range"},
        {PART(":,3:2"), "/tensors/0/parts/0/slice", "axis 1"},
        {PART("99999999999999999999999"), "/tensors/0/parts/0/slice", "out of range"},
        {PART("0,0,0"), "/tensors/0/parts/0/slice", "has 3 axes, but the tensor has 2"},
        {PART("::2"), "/tensors/0/parts/0/slice", "without steps"},
        {PART("0-2"), "/tensors/0/parts/0/slice", "is not a slice"},
        {PART(""), "/tensors/0/parts/0/slice", "is not a slice"},
        {PART("...,..."), "/tensors/0/parts/0/slice", "is not a slice"},
        {PAIR("'name':'a'", "'name':'a'"), "/tensors/1/name", "of tensors[0]"},
        {PAIR("'name':'a'", "'name':'b','aliases':['c','a']"), "/tensors/1/aliases/1", "already"},
        {PAIR("'name':'a','key':'b'", "'name':'b'"), "/tensors/0/key", "key of tensors[1]"},
    };
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_LAYOUT);
}

/* Release 0.1.0 gave zeros for it, and a plan's bytes are promised. */
static void a_plan_may_underflow_only_its_own_dtypes(void **state) {
    (void)state;
    static const char *const TINY[] = {
        "{'type':'uniform','low':0,'high':1e-9}", "{'type':'constant','value':1e-9}",
        "{'type':'data','values':[1e-9]}", "{'type':'view','source':'s','map':[{'scale':1e-9}]}"};
    const sb_file_options *half = OPTIONS(.format = "raw", .dtype = "f16");
    for (size_t i = 0; i < COUNT(TINY); i++) {
        const char *rest = text("'tensors':[{'name':'w','shape':[1],'init':%s}],"
                                "'sources':[{'name':'s','shape':[1],'init':'ones'}]}",
                                TINY[i]);
        assert_blobs_equal(weights(text("{'version':1,'dtype':'f16',%s", rest), half, 0),
                           (blob){scratch(2), 2});
        check_refusals(&(refusal){text("{'dtype':'f16',%s", rest), "/tensors/0/init", "underflow"},
                       1, SB_INVALID_LAYOUT);
        for (int is_plan = 0; is_plan < 2; is_plan++) {
            sb_file *file;
            uint16_t value;
            sb_plan *plan = parse(text("{%s%s", is_plan ? "'version':1,'dtype':'f32'," : "", rest));
            assert_int_equal(sb_file_open(&file, plan, half, NULL), SB_INVALID_LAYOUT);
            sb_shard shard = {0, NULL, "f16", &value, sizeof value};
            assert_int_equal(sb_shards_fill(&shard, 1, plan, 0, 1, NULL), SB_INVALID_LAYOUT);
            shard.dtype = "bf16";
            assert_int_equal(sb_shards_fill(&shard, 1, plan, 0, 1, NULL), SB_OK);
            sb_plan_free(plan);
        }
    }
}

static void a_stored_model_opens_whatever_its_dtype_loses(void **state) {
    (void)state;
    const char *body = json("{'dtype':'f16','layout':{'version':1,'dtype':'f32','tensors':["
                            "{'name':'w','shape':[1],'init':{'type':'normal','std':1e-9}}]}}");
    sb_model model = {0};
    assert_int_equal(sb_model_parse(&model, body, strlen(body), NULL, NULL), SB_OK);
    assert_int_equal(sb_model_check_new(&model, NULL), SB_INVALID_LAYOUT);
    sb_model_clear(&model);
}

static char *listed(const char *framework, const char *shape, const char *more) {
    return text("{'framework':'%s','tensors':[{'name':'w','shape':%s,%s}]}", framework, shape,
                more);
}

static void a_stack_is_not_taken_for_a_convolution(void **state) {
    (void)state;
    static const char *const STACKS[][2] = {
        {"flax", "[12,256,8,32]"},     {"flax", "[512,8,64]"},      {"flax", "[8,768,3072]"},
        {"flax", "[3,64,64]"},         {"flax", "[8,8,64,128]"},    {"flax", "[3,3,3,64,128]"},
        {"pytorch", "[8,256,512]"},    {"pytorch", "[8,4096,16]"},  {"pytorch", "[10,256,17]"},
        {"pytorch", "[12,3,768,768]"}, {"pytorch", "[4,512,8,16]"}, {"keras", "[3,3,3,3,8,8]"}};
    static const char *const KERNELS[][2] = {
        {"pytorch", "[64,3,7,7]"},    {"pytorch", "[768,3,32,32]"}, {"pytorch", "[768,3,2,14,14]"},
        {"pytorch", "[128,1,31,31]"}, {"pytorch", "[64,64,1,7]"},   {"pytorch", "[64,32,4,4]"},
        {"flax", "[3,3,64,128]"},     {"flax", "[16,16,3,768]"},    {"matlab", "[1,128,128]"}};
    for (size_t i = 0; i < COUNT(STACKS); i++) {
        static const char *const AMBIGUOUS[] = {"'init':'lecun_normal'", "'init':'orthogonal'"};
        for (size_t each = 0; each < COUNT(AMBIGUOUS); each++)
            check_refusals(&(refusal){listed(STACKS[i][0], STACKS[i][1], AMBIGUOUS[each]),
                                      "/tensors/0/init", "\"batch_axis\""},
                           1, SB_INVALID_LAYOUT);
        const char *const cures[] = {
            ("'init':" NORMAL), "'init':'lecun_normal','fan_in':9",
            text("'init':'lecun_normal','in_axis':%d", *STACKS[i][0] == 'p' ? 1 : -2)};
        for (size_t cure = 0; cure < COUNT(cures); cure++)
            sb_plan_free(parse(listed(STACKS[i][0], STACKS[i][1], cures[cure])));
    }
    for (size_t i = 0; i < COUNT(KERNELS); i++)
        sb_plan_free(parse(listed(KERNELS[i][0], KERNELS[i][1], "'init':'lecun_normal'")));
    check_refusals(&(refusal){listed("flax", "[512,8,64]", "'init':'lecun_normal','in_axis':0"),
                              "/tensors/0/init", "give \"out_axis\": 2"},
                   1, SB_INVALID_LAYOUT);
    check_refusals(&(refusal){"{'tensors':[{'name':'w','shape':[8,256,512],'init':'ones'}],"
                              "'rules':[{'match':'w','scale':'1/sqrt(fan_in)'}]}",
                              "/rules/0/scale", "\"in_axis\""},
                   1, SB_INVALID_LAYOUT);
}

static void one_block_covers_a_recurrent_layers_fused_matrix(void **state) {
    (void)state;
#define LSTM(more)                                                                                 \
    "'layers':[{'name':'r','type':'lstm','in':6,'out':5,'init':'glorot_uniform',"                  \
    "'recurrent_init':'orthogonal','bias_init':'unit_forget_gate'" more "}]}"
    assert_string_equal(
        id_of("{'framework':'keras'," LSTM(",'blocks':1")),
        id_of("{'framework':'keras','layers':[{'name':'r','type':'lstm','in':6,'out':5}]}"));
    assert_string_equal(id_of("{" LSTM(",'blocks':4")), id_of("{" LSTM("")));
    assert_string_not_equal(id_of("{" LSTM(",'blocks':1")), id_of("{" LSTM("")));
    static const refusal ROWS[] = {
        {"{" LSTM(",'blocks':2"), "/layers/0/blocks", "expected 1 for the fused matrix, or 4"},
        {"{'framework':'flax'," LSTM(",'blocks':1"), "/layers/0/blocks", "fused gates"}};
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_LAYOUT);
}

static void limits_are_where_the_manual_says(void **state) {
    (void)state;
    const char *part = "{'slice':'0','init':'ones'}";
    const char *parts = repeated(text("%s,", part), 65535);
    const refusal rows[] = {
        {repeated("[", 65), "", "64 levels"},
        {text("[%s0]", repeated("0,", 1 << 25)), "", "too many JSON values"},
        {text("{'tensors':[%s0]}", repeated("0,", 2000000)), "/tensors", "the limit is 2000000"},
        {text("{'tensors':[{'name':'%s'}]}", repeated("n", 1025)), "/tensors/0/name", "1024"},
        {text(SHAPE("[%s1]"), repeated("1,", 16)), "/tensors/0/shape", "the limit is 16"},
        {SHAPE("[4294967296,4294967296]"), "/tensors/0/shape", "2^59"},
        {SHAPE("[0,4294967296,4294967296]"), "/tensors/0/shape", "2^59"},
        {"{'tensors':[{'name':'a','shape':[1],'init':'ones'},"
         "{'name':'b','shape':[4294967296,134217728],'init':'ones'}]}",
         "/tensors", "2^59"},
        {text(TENSOR("'init':'ones','parts':[%s%s,%s]"), parts, part, part), "/tensors/0/parts",
         "65536"},
    };
    check_refusals(rows, COUNT(rows), SB_TOO_LARGE);
    sb_plan_free(parse(SHAPE("[4294967296,134217728]")));
    sb_plan_free(parse(text(SHAPE("[%s1]"), repeated("1,", 15))));
    sb_plan_free(parse(text(TENSOR("'init':'ones','parts':[%s%s]"), parts, part)));
}

/* Stands in for the daemon's scheduler. */
static struct { uint64_t steps, most_steps, expected_bytes, most_bytes; } budget;

static bool step(sb_executor *self) {
    (void)self;
    return ++budget.steps <= budget.most_steps;
}

static sb_status admit(sb_executor *self, uint64_t bytes, sb_error *error) {
    (void)self, (void)error;
    budget.expected_bytes = bytes;
    return bytes <= budget.most_bytes ? SB_OK : SB_NO_MEMORY;
}

/* Parses a layout, and writes its plan and a header. */
static sb_status resolve_within(uint64_t *footprint, const char *layout, uint64_t steps,
                                uint64_t bytes) {
    sb_executor executor = {.step = step, .expect_memory = admit};
    budget = (__typeof__(budget)){.most_steps = steps, .most_bytes = bytes};
    sb_plan *plan;
    sb_file *file = NULL;
    sb_executor_set(&executor);
    sb_status status = sb_plan_parse(&plan, layout, strlen(layout), NULL);
    if (status == SB_OK)
        status = sb_plan_text(NULL, NULL, plan, NULL);
    if (status == SB_OK)
        status = sb_file_open(&file, plan, NULL, NULL);
    sb_executor_set(NULL);
    *footprint = plan ? sb_plan_footprint(plan) : 0;
    sb_file_free(file);
    sb_plan_free(plan);
    return status;
}

static void resolving_can_be_cancelled_at_every_step(void **state) {
    (void)state;
    const char *layout = json(LAYERED_SAMPLE);
    uint64_t footprint;
    assert_int_equal(resolve_within(&footprint, layout, UINT64_MAX, UINT64_MAX), SB_OK);
    assert_true(budget.steps > 100);
    for (uint64_t steps = budget.steps; steps-- > 0;)
        assert_int_equal(resolve_within(&footprint, layout, steps, UINT64_MAX), SB_CANCELLED);
}

static void a_short_layout_says_what_it_will_cost_before_it_spends_it(void **state) {
    (void)state;
#define REPEAT(count)                                                                              \
    "{'layers':[{'type':'repeat','count':" count ",'layers':"                                      \
    "[{'name':'fc','type':'linear','in':8,'out':8}]}]}"
    uint64_t footprint;
    assert_int_equal(resolve_within(&footprint, json(REPEAT("1000000")), 100, 100 << 20),
                     SB_NO_MEMORY);
    assert_int_equal(resolve_within(&footprint, json(REPEAT("10000")), UINT64_MAX, UINT64_MAX),
                     SB_OK);
    assert_in_range(budget.expected_bytes, footprint, 3 * footprint);
}

/* Whatever one byte is changed to, the answer is a plan or a message, and the sanitizers are quiet.
 */
static void damaged_layouts_never_crash(void **state) {
    (void)state;
    static const char BYTES[] = "{}[]\",:\\-.e019 u\x80\xE2";
    for (int round = 0; round < 10000; round++) {
        char *layout = json(round % 3 ? LAYERED_SAMPLE : SAMPLE);
        size_t length = round % 10 ? strlen(layout) : random_below(strlen(layout));
        layout[random_below(strlen(layout))] = BYTES[random_below(sizeof BYTES)];
        sb_plan *plan;
        sb_error error = {0};
        sb_status status = sb_plan_parse(&plan, layout, length, &error);
        assert_true(status == SB_OK ? plan != NULL : error.status == status && *error.message);
        sb_plan_free(plan);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_spellings_give_the_same_plan),
        cmocka_unit_test(the_least_difference_gives_another_id),
        cmocka_unit_test(bad_json_is_refused_with_its_place),
        cmocka_unit_test(bad_layouts_are_refused_with_their_field),
        cmocka_unit_test(a_long_text_is_read_as_a_short_one_is),
        cmocka_unit_test(a_stored_model_opens_whatever_its_dtype_loses),
        cmocka_unit_test(a_plan_may_underflow_only_its_own_dtypes),
        cmocka_unit_test(a_stack_is_not_taken_for_a_convolution),
        cmocka_unit_test(one_block_covers_a_recurrent_layers_fused_matrix),
        cmocka_unit_test(resolving_can_be_cancelled_at_every_step),
        cmocka_unit_test(a_short_layout_says_what_it_will_cost_before_it_spends_it),
        cmocka_unit_test(limits_are_where_the_manual_says),
        cmocka_unit_test(damaged_layouts_never_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
