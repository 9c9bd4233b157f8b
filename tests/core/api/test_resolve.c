/* From named initializers, layers and rules to a plan. The Python tests compare the same with the
   frameworks themselves. */
#include "tests/support/check.h"

#define TENSOR(shape, rest) "{'tensors':[{'name':'w','shape':" shape "," rest "}]}"
#define INIT(shape, init) TENSOR(shape, "'init':" init)
#define LAYERS(layers) "{'layers':[" layers "]}"
#define FLOW(input, layers) "{'input':" input ",'layers':[" layers "]}"
#define FOR(framework, layer) "{'framework':'" framework "','layers':[" layer "]}"
#define LAYER(type, rest) "{'name':'a','type':'" type "','in':4,'out':6" rest "}"
#define RULE(rule) "{'layers':[" LAYER("linear", "") "],'rules':[" rule "]}"

static void fans_follow_the_declared_axes(void **state) {
    (void)state;
    static const struct {
        const char *framework, *shape, *keys;
        int in, out;
    } ROWS[] = {
        {"pytorch", "[6,4]", "", 4, 6},
        {"keras", "[6,4]", "", 6, 4},
        {"matlab", "[6,4]", "", 4, 6},
        {"matlab", "[3,3,6,4]", "", 54, 36},
        {"pytorch", "[6,4]", ",'in_axis':0", 6, 4},
        {"pytorch", "[256,1,3,3]", ",'groups':256", 9, 9},
        {"flax", "[3,3,2,12]", ",'groups':4", 18, 27},
        {"pytorch", "[8,3,5]", ",'in_axis':0,'groups':2", 20, 15},
        {"pytorch", "[1536,512]", ",'blocks':3", 512, 512},
        {"keras", "[512,8,64]", ",'in_axis':0,'out_axis':[1,-1]", 512, 512},
        {"pytorch", "[8,256,512]", ",'batch_axis':0", 512, 256},
        {"pytorch", "[7]", ",'fan_in':3", 3, 0},
        {"pytorch", "[0,4]", "", 4, 1},
    };
    for (size_t i = 0; i < COUNT(ROWS); i++) {
        sb_plan *plan = parse(
            text("{'framework':'%s','tensors':[{'name':'w','shape':%s,'init':'he_normal'%s}]}",
                 ROWS[i].framework, ROWS[i].shape, ROWS[i].keys));
        sb_tensor_info tensor = sb_tensor_describe(plan, 0);
        if (tensor.fan_in != ROWS[i].in || tensor.fan_out != ROWS[i].out)
            fail_msg("row %zu has the fans %g and %g", i, tensor.fan_in, tensor.fan_out);
        sb_plan_free(plan);
    }
}

static void names_resolve_to_these_primitives(void **state) {
    (void)state;
    static const char *const PAIRS[][2] = {
        {INIT("[8,16]", "'lecun_normal'"), INIT("[8,16]", "{'type':'normal','std':0.25}")},
        {INIT("[8,16]", "'Glorot-Uniform'"), INIT("[8,16]", "{'type':'uniform','bound':0.5}")},
        {INIT("[8,16]", "'he_normal'"), INIT("[8,16]", "{'type':'variance_scaling','scale':2}")},
        {INIT("[8,16]", "{'type':'he_uniform','slope':1}"), INIT("[8,16]", "'lecun_uniform'")},
        {TENSOR("[6,2,3]", "'init':'orthogonal','in_axis':1"),
         INIT("[6,2,3]", "{'type':'orthogonal','view':[1,6,1,6]}")},
        {TENSOR("[3,8]", "'init':'identity','out_axis':1,'blocks':4"),
         INIT("[3,8]", "{'type':'diagonal','view':[1,3,4,2]}")},
        {TENSOR("[6,2,4]", "'init':'dirac','groups':3"),
         TENSOR("[6,2,4]", "'init':'zeros','parts':[{'slice':'...,2','init':{'type':'diagonal','"
                           "view':[3,2,1,2]}}]")},
        {INIT("[6,2,4]", "'delta_orthogonal'"),
         TENSOR("[6,2,4]", "'init':'zeros','parts':[{'slice':'...,1','init':'orthogonal'}]")},
        {TENSOR(
             "[2,4,2]",
             "'init':'ones','batch_axis':0,'blocks':2,'parts':[{'slice':'0','init':'identity'}]"),
         TENSOR(
             "[2,4,2]",
             "'init':'ones','parts':[{'slice':'0','init':{'type':'diagonal','view':[2,2,1,2]}}]")},
        {"{'tensors':[{'name':'w','shape':[],'init':'ones'}],'rules':[{'match':'w','scale':'(0-2)^"
         "2 * 2^3'}]}",
         INIT("[]", "{'type':'constant','value':32}")},
        {FLOW("[5,8,8]",
              "{'type':'tokens'},{'type':'global_avg_pool'},{'name':'n','type':'rms_norm'}"),
         "{'tensors':[{'name':'n.weight','shape':[5],'init':'ones'}]}"},
        {INIT("[8,1]", "'unit_forget_gate'"),
         TENSOR("[8,1]", "'init':'zeros','parts':[{'slice':'2:4','init':'ones'}]")},
        {INIT("[2,2]", "{'type':'data','values':[[1,2],[3,true]]}"),
         INIT("[2,2]", "{'type':'data','values':[1,2,3,1]}")},
        {"{'tensors':[{'name':'h.1.w','shape':[],'init':'ones'}],'rules':[{'match':'*','scale':'(l+"
         "2)/2L - 0.25'}]}",
         "{'tensors':[{'name':'h.1.w','shape':[],'init':{'type':'constant','value':0.5}}]}"},
        {FLOW("[5,8,8]", "{'type':'max_pool','kernel':2},{'type':'tokens'},{'name':'n','type':'rms_"
                         "norm','in':[16,5]}"),
         "{'tensors':[{'name':'n.weight','shape':[16,5],'init':'ones'}]}"},
        {LAYERS(LAYER("linear", ",'blocks':3,'bias':false,'init':'xavier_uniform'")),
         "{'tensors':[{'name':'a.weight','shape':[6,4],'init':{'type':'uniform','bound':1}}]}"},
        {LAYERS("{'name':'b_{i}','type':'repeat','start':7,'count':1,'layers':[{'name':'n','type':'"
                "rms_norm','in':2}]}"),
         "{'tensors':[{'name':'b_7.n.weight','shape':[2],'init':'ones'}]}"},
    };
    for (size_t i = 0; i < COUNT(PAIRS); i++)
        if (strcmp(id_of(PAIRS[i][0]), id_of(PAIRS[i][1])) != 0)
            fail_msg("%s differs from %s", PAIRS[i][0], PAIRS[i][1]);
}

static void a_resolved_plan_resolves_to_itself(void **state) {
    (void)state;
    sb_plan *plan = parse(LAYERED_SAMPLE);
    char *canonical;
    char id[SB_ID_SIZE];
    assert_int_equal(sb_plan_text(&canonical, id, plan, NULL), SB_OK);
    assert_string_equal(id_of(canonical), id);
    assert_blobs_equal(weights(canonical, NULL, 5), read_whole(plan, NULL, 5));
    free(canonical);
    sb_plan_free(plan);
}

static void shapes_that_do_not_fit_are_refused(void **state) {
    (void)state;
    static const char AT[] = "/tensors/0/init";
    static const refusal ROWS[] = {
        {INIT("[8]", "'xavier_normal'"), AT,
         "does not fit the shape [8]: it needs an input and an output axis"},
        {INIT("[]", "'orthogonal'"), AT, "an input and an output axis"},
        {INIT("[2,3,3]", "'identity'"), AT, "use dirac"},
        {INIT("[3,3]", "'dirac'"), AT, "a kernel of 1 to 3 axes"},
        {INIT("[3,3,1,1,1,1]", "'delta_orthogonal'"), AT, "a kernel of 1 to 3 axes"},
        {TENSOR("[3,4,5]", "'init':'orthogonal','batch_axis':1"), AT, "batch axes first"},
        {INIT("[3,4]", "{'type':'orthogonal','view':[1,3,1,5]}"), AT, "as many elements"},
        {INIT("[3,4,5]", "{'type':'sparse','sparsity':0.5}"), AT, "two axes"},
        {TENSOR("[2,8]",
                "'init':'ones','parts':[{'slice':'1','init':{'type':'sparse','sparsity':0.1}}]"),
         "/tensors/0/parts/0/init", "rows and columns"},
        {INIT("[6]", "'unit_forget_gate'"), AT, "four equal gates"},
        {INIT("[8,2]", "'unit_forget_gate'"), AT, "one vector"},
        {INIT("[2,3]", "{'type':'data','values':[[1,2],[3,4],[5,6]]}"), AT, "and has [3, 2]"},
        {INIT("[2]", "{'type':'data','values':[1]}"), AT, "one value for each element"},
        {TENSOR("[2]", "'dtype':'u8','init':{'type':'data','values':[1,256]}"), AT, "not 256"},
        {TENSOR("[2,2]", "'dtype':'i32','init':'orthogonal'"), AT, "cannot hold random values"},
        {TENSOR("[9,4]", "'init':'ones','blocks':2"), "/tensors/0/blocks", "9 channels"},
        {TENSOR("[9,4,3]", "'init':'ones','groups':2"), "/tensors/0/groups", "2 does not divide"},
        {TENSOR("[9,4]", "'init':'ones','in_axis':2"), "/tensors/0/in_axis", "an index below 2"},
        {TENSOR("[9,4]", "'init':'ones','in_axis':1,'out_axis':[0,-1]"), "/tensors/0/out_axis/1",
         "twice"},
        {TENSOR("[9,4]", "'init':'ones','fan_in':0"), "/tensors/0/fan_in", "above 0"},
    };
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_LAYOUT);
}

static void bad_parameters_are_refused(void **state) {
    (void)state;
#define BAD(init, key, message)                                                                    \
    { INIT("[4,4]", "{'type':" init "}"), "/tensors/0/init/" key, message }
    static const refusal ROWS[] = {
        BAD("'kaiming_norml'", "type", "did you mean \"kaiming_normal\"?"),
        BAD("'he_normal','nonlinearity':'rleu'", "nonlinearity", "did you mean \"relu\"?"),
        BAD("'he_normal','gain':1,'nonlinearity':'relu'", "nonlinearity", "not both"),
        BAD("'he_normal','nonlinearity':'tanh','slope':1", "slope", "tanh has no slope"),
        BAD("'he_normal','mode':'in'", "mode", "fan_in, fan_out"),
        BAD("'variance_scaling','distribution':3", "distribution", "expected one of: normal"),
        BAD("'log_uniform','low':0,'high':1", "low", "above 0"),
        BAD("'log_uniform','low':1,'high':2,'inverse_softplus':true", "high", "or 1 with"),
        BAD("'sparse'", "sparsity", "missing"),
        BAD("'sparse','sparsity':90", "sparsity", "from 0 to 1"),
        BAD("'sparse','sparsity':0.5,'init':'orthogonal'", "init", "cannot be made sparse"),
        BAD("'data','values':[[1,2],[3]]", "values/1", "make them equal"),
        BAD("'data','values':[1,[2]]", "values/1", "expected a finite number"),
    };
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_LAYOUT);
}

static void bad_layers_are_refused(void **state) {
    (void)state;
    static const refusal ROWS[] = {
        {"{'framework':'torch','layers':[]}", "/framework", "one of: pytorch, keras"},
        {LAYERS("'relu'"), "/layers/0", "such as {\"type\": \"relu\"}"},
        {LAYERS("{'type':'conv2d'}"), "/layers/0/type", "did you mean \"conv\"?"},
        {LAYERS("{'type':'linear','in':1,'out':1}"), "/layers/0/name", "missing"},
        {LAYERS("{'name':'a','type':'linear','out':1}"), "/layers/0/in", "top-level \"input\""},
        {LAYERS(LAYER("linear", ",'kernel':[3]")), "/layers/0/kernel", "unknown key"},
        {LAYERS(LAYER("linear", ",'bias':0")), "/layers/0/bias", "true or false"},
        {LAYERS(LAYER("linear", ",'bias':false,'bias_init':'ones'")), "/layers/0/bias_init",
         "no such tensor"},
        {LAYERS(LAYER("linear", "") "," LAYER("linear", "")), "/layers/1/name", "of layers[0]"},
        {LAYERS(LAYER("conv", ",'kernel':3")), "/layers/0/kernel", "such as [3, 3]"},
        {LAYERS(LAYER("conv", ",'kernel':[1,1,1,1]")), "/layers/0/kernel", "expected 1 to 3"},
        {LAYERS(LAYER("conv", ",'kernel':[3],'groups':4")), "/layers/0/groups",
         "6 channels (layer \"a\")"},
        {LAYERS(LAYER("conv", ",'kernel':[3,3,3],'stride':[1,2]")), "/layers/0/stride",
         "has 2 sizes"},
        {LAYERS(LAYER("embedding", ",'padding_idx':4")), "/layers/0/padding_idx", "below 4"},
        {LAYERS(LAYER("attention", ",'heads':3")), "/layers/0/heads", "does not divide"},
        {LAYERS(LAYER("rnn", ",'bias_init':'unit_forget_gate'")), "/layers/0/bias_init",
         "an LSTM's bias"},
        {"{'layers':[{'name':'a','type':'gru','in':4,'out':8,'bias_init':'unit_forget_gate'}]}",
         "/layers/0/bias_init", "an LSTM's bias"},
        {LAYERS(LAYER("linear", ",'tie':'a.bias'")), "/layers/0/tie", "has the shape [6]"},
        {LAYERS(LAYER("linear", ",'tie':'a.weight'")), "/layers/0/tie", "no tensor \"a.weight\""},
        {LAYERS(LAYER("linear", ",'tie':'b','init':'ones'")), "/layers/0/init", "a tied weight"},
        {LAYERS(LAYER("linear",
                      "") ",{'name':'b','type':'embedding','in':6,'out':4,'tie':'a.weight'}"
                          ",{'name':'b','type':'embedding','in':6,'out':4,'tie':'a.weight'}"),
         "/layers/2/tie", "rename one"},
        {LAYERS("{'type':'dropout','rate':1}"), "/layers/0/rate", "below 1"},
        {LAYERS("{'type':'repeat','count':0,'layers':[]}"), "/layers/0/count", "from 1 to"},
        {LAYERS("{'type':'group','layers':[{'type':'residual'}]}"), "/layers/0/layers/0/layers",
         "missing"},
        {FOR("matlab", LAYER("rnn", "")), "/layers/0/type", "no rnn for the framework matlab"},
        {FOR("keras", LAYER("conv_transpose", ",'kernel':[3],'groups':2")), "/layers/0/groups",
         "keras"},
        {FLOW("[5]", LAYER("linear", "")), "/layers/0/in", "input is [5]; make it 5"},
        {FLOW("[1,4,8,8]", "{'name':'a','type':'conv','out':1,'kernel':3}"), "/layers/0/kernel",
         "no batch axis"},
        {FLOW("[4,8,8]", LAYER("conv", ",'kernel':3") ",{'name':'b','type':'linear','out':1}"),
         "/layers/1/in", "put a flatten"},
        {FLOW("[4,2]", LAYER("conv", ",'kernel':3")), "/layers/0", "would give a size of 0"},
        {FLOW("[4,8]", LAYER("conv", ",'kernel':[3,3]")), "/layers/0/kernel", "that is [4, 8]"},
        {FLOW("[4]", "{'type':'residual','layers':[" LAYER("linear", "") "]}"), "/layers/0",
         "\"shortcut\""},
    };
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_LAYOUT);
}

static void bad_rules_are_refused(void **state) {
    (void)state;
    static const refusal ROWS[] = {
        {RULE("{'match':'*','scale':2},{'match':'weight','scale':2}"), "/rules/1/match",
         "matches no tensor"},
        {RULE("{'match':['a.bias','a.weigth'],'scale':2}"), "/rules/0/match",
         "\"a.weigth\" matches no"},
        {"{'layers':[" LAYER(
             "linear", "") ",{'name':'b','type':'linear','in':4,'out':6,'tie':'a.weight'}],"
                           "'rules':[{'place':'output','role':['weight','bias'],'init':'zeros'}]}",
         "/rules/0", "a tied weight"},
        {RULE("{'layer':'conv','init':'ones'}"), "/rules/0", "matches no tensor"},
        {RULE("{'layer':'relu','init':'ones'}"), "/rules/0/layer",
         "unknown type of layer with tensors"},
        {RULE("{'match':[],'init':'ones'}"), "/rules/0/match", "at least one"},
        {RULE("{'init':'ones'}"), "/rules/0/match", "missing"},
        {RULE("{'match':'*'}"), "/rules/0/init", "missing"},
        {RULE("{'match':'*','init':'ones','need':'x'}"), "/rules/0/need", "unknown key"},
        {RULE("{'match':'*','init':'orthogonal'}"), "/rules/0/init", "(tensor \"a.bias\")"},
        {RULE("{'match':'*','scale':-1}"), "/rules/0/scale", "0 or more"},
        {RULE("{'match':'*','scale':'1/sqrt(2N)'}"), "/rules/0/scale", "unknown variable \"N\""},
        {RULE("{'match':'*','scale':'1/sqrt 2'}"), "/rules/0/scale", "from character 8"},
        {RULE("{'match':'*','scale':'(1'}"), "/rules/0/scale", "cannot read"},
        {RULE("{'match':'*','scale':'1/l'}"), "/rules/0", "comes to inf"},
        {RULE("{'match':'*','scale':'1/m'}"), "/rules/0/scale", "a residual branch"},
        {"{'recipe':'gpt-2','layers':[]}", "/recipe", "did you mean \"gpt2\"?"},
        {"{'recipe':'gpt2','layers':[" LAYER("linear", "") "]}", "/recipe",
         "needs a residual block"},
        {"{'recipe':'bert','tensors':[{'name':'w','shape':[2,2],'init':'ones'}]}", "/recipe",
         "\"layers\""},
        {"{'recipe':'bert','layers':[" LAYER("linear", ",'init':'ones','bias':false") "]}",
         "/recipe", "of its own"},
        {"{'recipe':'mup','layers':[]}", "/recipe/width_multiplier", "missing"},
    };
    check_refusals(ROWS, COUNT(ROWS), SB_INVALID_LAYOUT);
}

static void expansions_have_limits(void **state) {
    (void)state;
#define REPEAT(count, layers) "{'type':'repeat','count':" count ",'layers':[" layers "]}"
    const refusal rows[] = {
        {LAYERS(REPEAT("100000", REPEAT("100000", ""))), "/layers", "repeats written out"},
        {text(LAYERS(REPEAT("1e9", REPEAT("1e9", "")) "," REPEAT("0", "%s%s")),
              repeated("{'type':'repeat','count':9e15,'layers':[", 21), repeated("]}", 21)),
         "/layers", "repeats written out"},
        {text("{'layers':[" REPEAT(
                  "20000",
                  "{'name':'%s','type':'rms_norm','in':1}") "],'rules':[{'match':'%s','scale':2}]}",
              repeated("n", 1000), repeated("*n", 500)),
         "/rules", "too much to match"},
        {TENSOR("[2e4,2e4]", "'init':'ones','parts':[{'slice':':','init':'orthogonal'}]"),
         "/tensors/0/parts/0/init", "2^28"},
        {INIT("[16385,16384]", "'orthogonal'"), "/tensors/0/init", "16384 x 16384"},
        {TENSOR("[16384,32768]", "'init':'orthogonal','out_axis':1,'blocks':2"), "/tensors/0/init",
         "2^28"},
        {INIT("[2e9,1]", "{'type':'sparse','sparsity':0.5}"), "/tensors/0/init", "2^30 rows"},
        {text(RULE("{'match':'*','scale':'%s1'}"), repeated("(", 200)), "/rules/0/scale",
         "200 bytes"},
        {text(LAYERS("{'type':'group','name':'%s','layers':[{'type':'relu','name':'%s'}]}"),
              repeated("n", 600), repeated("n", 600)),
         "/layers/0/layers/0/name", "the limit is 1024"},
    };
    check_refusals(rows, COUNT(rows), SB_TOO_LARGE);
    sb_plan_free(parse(TENSOR("[32768,16384]", "'init':'orthogonal','blocks':2")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fans_follow_the_declared_axes),
        cmocka_unit_test(names_resolve_to_these_primitives),
        cmocka_unit_test(a_resolved_plan_resolves_to_itself),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
        cmocka_unit_test(bad_parameters_are_refused),
        cmocka_unit_test(bad_layers_are_refused),
        cmocka_unit_test(bad_rules_are_refused),
        cmocka_unit_test(expansions_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
