/* The kernel that SEEDBED_KERNEL names, fed with keys and words directly. */
#include "support/digest.h"
#include "tests/core/engine/accuracy.h"
#include "tests/support/check.h"

#include <math.h>

enum { RUN = 300 };

static const sb_kernel *kernel;
static const sb_kernel *portable;

static void from_hex(uint8_t *out, const char *hex) {
    assert_true(sb_hex_decode(out, strlen(hex) / 2, hex));
}

static void aes_gives_the_published_answers(void **state) {
    (void)state;
    static const struct {
        const char *key;
        uint64_t block;
        const char *answer;
    } CASES[] = {
        /* NIST's AESAVS: KeySbox and VarKey */
        {"10a58869d74be5a374cf867cfb473859", 0, "6d251e6944b051e04eaa6fb4dbf78465"},
        {"caea65cdbb75e9169ecd22ebe6e54675", 0, "6e29201190152df4ee058139def610bb"},
        {"80000000000000000000000000000000", 0, "0edd33d3c621e546455bd8ba1418bec8"},
        /* McGrew and Viega's GCM test cases 1 to 3 */
        {"00000000000000000000000000000000", 0, "66e94bd4ef8a2c3b884cfa59ca342b2e"},
        {"00000000000000000000000000000000", 1, "58e2fccefa7e3061367f1d57a4e7455a"},
        {"00000000000000000000000000000000", 2, "0388dace60b6a392f328c2b971b2fe78"},
        {"feffe9928665731c6d6a8f9467308308", 0, "b83b533708bf535d0aa6e52980d53b78"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        uint8_t key[SB_KEY_SIZE];
        uint8_t answer[SB_BLOCK_SIZE];
        uint32_t words[SB_BLOCK_WORDS + SB_SPARE_WORDS];
        sb_keystream stream;
        from_hex(key, CASES[i].key);
        from_hex(answer, CASES[i].answer);
        kernel->cipher->start(&stream, key);
        kernel->cipher->encrypt(words, &stream, 0, CASES[i].block, 1);
        assert_memory_equal(words, answer, sizeof answer);
    }
}

/* One stream jumps across the carry into every bit of the counter, and back. */
static void aes_matches_nettle_across_every_carry(void **state) {
    (void)state;
    const uint64_t key[] = {random_bits(), random_bits()};
    sb_keystream stream;
    struct aes128_ctx library;
    kernel->cipher->start(&stream, (const uint8_t *)key);
    aes128_set_encrypt_key(&library, (const uint8_t *)key);
    for (unsigned round = 0; round < 400; round++) {
        uint64_t page = (UINT64_C(1) << round / 2 % 50) * (1 + round / 100) - round % 2;
        size_t skipped = random_below(SB_PAGE_BLOCKS);
        size_t count = 1 + random_below(SB_PAGE_BLOCKS - skipped);
        uint64_t first = page * SB_PAGE_BLOCKS + skipped;
        uint32_t words[SB_PAGE_WORDS + SB_SPARE_WORDS];
        uint64_t number = round % 3 ? round % 3 - 1 : random_bits() >> random_below(64);
        kernel->cipher->encrypt(words, &stream, number, first, count);
        for (size_t i = 0; i < count; i++) {
            uint8_t block[SB_BLOCK_SIZE] = {0};
            for (int byte = 0; byte < 8; byte++) {
                block[7 - byte] = (uint8_t)(number >> 8 * byte);
                block[15 - byte] = (uint8_t)((first + i) >> 8 * byte);
            }
            aes128_encrypt(&library, sizeof block, block, block);
            assert_memory_equal(words + i * SB_BLOCK_WORDS, block, sizeof block);
        }
    }
}

/* Random words all but never meet the ends or zero. Then come places at every distance from them.
 */
static int32_t place(size_t index) {
    static const int32_t FIXED[] = {INT32_MIN, -RUN / 2, INT32_MAX - RUN + 1};
    if (index < COUNT(FIXED))
        return FIXED[index];
    int32_t distance = (int32_t)(random_below(INT32_MAX - RUN) >> random_below(24));
    return index % 2 ? INT32_MIN + distance : INT32_MAX - RUN - distance;
}

static void draw_run(void *out, const sb_kernel *with, const sb_init *init, sb_dtype dtype,
                     int32_t first, size_t count) {
    uint32_t words[RUN + SB_SPARE_WORDS];
    for (uint32_t i = 0; i < COUNT(words); i++)
        words[i] = (uint32_t)first + i;
    with->values(out, dtype, &init->draw, words, count);
}

static double random_between(double low, double high) {
    return low + (high - low) * (double)(random_bits() >> 11) * 0x1p-53;
}

static void quantiles_are_accurate_to_the_end_words(void **state) {
    (void)state;
    for (size_t i = 0; i < HARD_WINDOW_COUNT + 60; i++) {
        double low = random_between(-7, 5.5);
        window bounds = i < HARD_WINDOW_COUNT
                            ? HARD_WINDOWS[i]
                            : (window){low, fmax(low, -5.5) + random_between(0.1, 9)};
        sb_init init = standard_normal_in(bounds);
        assert_int_not_equal(init.primitive, SB_CONSTANT);
        for (size_t j = 0; j < 30; j++) {
            float values[RUN];
            int32_t first = place(j);
            draw_run(values, kernel, &init, SB_F32, first, RUN);
            double error = quantile_error(bounds, first, values, RUN);
            if (error > QUANTILE_TOLERANCE)
                fail_msg("%g to %g, from word %d: error %g", bounds.low, bounds.high, first, error);
        }
    }
}

static void a_window_of_100_sigmas_is_the_normal(void **state) {
    (void)state;
    sb_init normal = standard_normal_in(HARD_WINDOWS[0]);
    sb_init wide = standard_normal_in((window){-100, 100});
    for (size_t i = 0; i < 200; i++) {
        float values[2][RUN];
        int32_t first = place(i);
        draw_run(values[0], kernel, &normal, SB_F32, first, RUN);
        draw_run(values[1], kernel, &wide, SB_F32, first, RUN);
        assert_memory_equal(values[0], values[1], sizeof *values);
    }
}

static void uniform_ends_stay_within_their_bounds(void **state) {
    (void)state;
    size_t clamped = 0;
    for (size_t i = 0; i < 300; i++) {
        sb_init init = {.primitive = SB_UNIFORM, .low = random_between(-2, 2)};
        init.high = init.low + random_between(0, 2);
        assert_true(sb_init_prepare(&init));
        clamped += init.draw.formula == SB_FORMULA_CLAMPED_LINEAR;
        float low;
        float high;
        draw_run(&low, kernel, &init, SB_F32, INT32_MIN, 1);
        draw_run(&high, kernel, &init, SB_F32, INT32_MAX, 1);
        assert_true(low >= (float)init.low && low < init.low + 1e-6);
        assert_true(high <= (float)init.high && high > init.high - 1e-6);
    }
    assert_in_range(clamped, 30, 270);
}

/* The largest scale that each dtype accepts must still be finite at the end words. */
static void what_fits_does_not_overflow(void **state) {
    (void)state;
    for (size_t i = 0; i < HARD_WINDOW_COUNT; i++) {
        for (sb_dtype dtype = SB_F32; dtype <= SB_BF16; dtype++) {
            sb_init unit = standard_normal_in(HARD_WINDOWS[i]);
            sb_init init = unit;
            init.std = 1e39;
            do {
                init.std *= 0.99;
                init.low = unit.low * init.std;
                init.high = unit.high * init.std;
            } while (!sb_init_prepare(&init) || !sb_init_fits(&init, dtype));
            float ends[2];
            draw_run(&ends[0], kernel, &init, SB_F32, INT32_MIN, 1);
            draw_run(&ends[1], kernel, &init, SB_F32, INT32_MAX, 1);
            assert_true(fmaxf(fabsf(ends[0]), fabsf(ends[1])) < sb_dtypes[dtype].overflow);
        }
    }
}

static void values_equal_the_portable_kernels(void **state) {
    (void)state;
    static const double SCALES[] = {1, 0.02, 1e-6, 1e-39, 1e-46};
    for (size_t round = 0; round < 3000; round++) {
        sb_init init = standard_normal_in(HARD_WINDOWS[random_below(HARD_WINDOW_COUNT)]);
        if (round % 4 == 0)
            init = (sb_init){.primitive = SB_UNIFORM, .low = random_between(-1, 0), .high = 0.3};
        double scale = SCALES[random_below(COUNT(SCALES))];
        init.std *= scale;
        init.low *= scale;
        init.high *= scale;
        assert_true(sb_init_prepare(&init));

        /* Unaligned, and with room after, where nothing may be written. */
        char out[2][1 + RUN * SB_LARGEST_ELEMENT + 256];
        memset(out, 0x55, sizeof out);
        sb_dtype dtype = (sb_dtype)random_below(SB_BF16 + 1);
        int32_t first = place(round % 12);
        size_t count = 1 + random_below(RUN);
        draw_run(out[0] + 1, kernel, &init, dtype, first, count);
        draw_run(out[1] + 1, portable, &init, dtype, first, count);
        assert_memory_equal(out[0], out[1], sizeof *out);
        assert_int_equal(out[0][1 + count * sb_dtypes[dtype].size], 0x55);
    }
}

/* A value that underflows has a sign, and a bound of zero must leave it as the portable kernel
 * does. */
static void clamps_keep_the_sign_of_a_zero(void **state) {
    (void)state;
    for (int side = 0; side < 2; side++) {
        sb_init init = {.primitive = SB_UNIFORM};
        init.draw = (sb_draw){.formula = SB_FORMULA_CLAMPED_LINEAR,
                              .scale = 0x1p-149F,
                              .low = side ? -0.0F : 0.0F,
                              .high = side ? -0.0F : 0.0F};
        float values[RUN];
        draw_run(values, kernel, &init, SB_F32, -RUN / 2, RUN);
        assert_true(signbit(values[0]) && !signbit(values[RUN - 1]));
    }
}

/* One draw in 65,536 is a tie, so random words would seldom show a fault there. */
static void bf16_rounds_to_nearest_with_ties_to_even(void **state) {
    (void)state;
    static const sb_draw AS_THEY_ARE = {.formula = SB_FORMULA_SCALED, .scale = 1, .shift = -0.0F};
    static const uint32_t LOW_HALVES[] = {0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF};
    enum { HIGH_HALVES = 0x7F80 }; /* the finite ones */
    static uint32_t words[HIGH_HALVES + SB_SPARE_WORDS];
    static uint16_t out[HIGH_HALVES];
    for (uint32_t round = 0; round < 2 * COUNT(LOW_HALVES); round++) {
        uint32_t low = LOW_HALVES[round / 2];
        for (uint32_t i = 0; i < HIGH_HALVES; i++)
            words[i] = round << 31 | i << 16 | low;
        kernel->values(out, SB_BF16, &AS_THEY_ARE, words, HIGH_HALVES);
        for (uint32_t i = 0; i < HIGH_HALVES; i++) {
            assert_int_equal(out[i], (words[i] >> 16) + (low > 0x8000 || (low == 0x8000 && i % 2)));
            /* As a uniform of no width, it may take the CPU's own conversion. */
            sb_draw point = {.formula = SB_FORMULA_LINEAR};
            uint16_t drawn;
            memcpy(&point.shift, &words[i], sizeof point.shift);
            kernel->values(&drawn, SB_BF16, &point, words + i, 1);
            assert_int_equal(drawn, out[i]);
        }
    }
}

/* The loops compute in f32 where they can, and must give what the f64 of the definition does. */
static void each_step_of_a_map_is_as_defined(void **state) {
    (void)state;
    for (size_t round = 0; round < (size_t)SB_OPERATION_COUNT * 16; round++) {
        sb_precision from = (sb_precision)(round % 4);
        sb_typed_step step = {(sb_operation)(round / 16), from, 0.3F, 1.1F};
        sb_map map = {from, (sb_precision)(round / 4 % 4), 1, {step}};
        char in[RUN * SB_LARGEST_ELEMENT];
        char out[2][RUN * SB_LARGEST_ELEMENT] = {0};
        for (size_t i = 0; i < RUN; i++) {
            sb_precision_store(from, in, i, random_between(0.01, 3));
            sb_precision_store(map.to, out[0], i,
                               sb_step_apply(step, sb_precision_load(from, in, i)));
        }
        kernel->map(out[1], &map, in, RUN);
        assert_memory_equal(out[0], out[1], sizeof *out);
    }
}

static void log_uniform_ends_are_its_bounds(void **state) {
    (void)state;
    for (int round = 0; round < 200; round++) {
        sb_init init = {.primitive = SB_LOG_UNIFORM, .inverse_softplus = round % 2};
        init.high = pow(10, random_between(-29, init.inverse_softplus ? 0 : 30));
        init.low = fmax(init.high * pow(10, random_between(-60, 0)), SB_LEAST_LOG_BOUND);
        assert_true(sb_init_prepare(&init));
        for (int side = 0; side < 2; side++) {
            float value;
            draw_run(&value, kernel, &init, SB_F32, side ? INT32_MAX : INT32_MIN, 1);
            double bound = side ? init.high : init.low;
            double error =
                init.inverse_softplus ? (value - log(expm1(bound))) / 20 : value / bound - 1;
            assert_true(fabs(error) < 3e-7 && value >= init.draw.low && value <= init.draw.high);
        }
    }
}

int main(void) {
    const char *name;
    if (kernel_is_missing() || sb_kernel_name(&name, NULL) != SB_OK)
        return EXIT_SKIPPED;
    kernel = sb_kernel_find(name);
    portable = sb_kernel_find("portable");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(aes_gives_the_published_answers),
        cmocka_unit_test(aes_matches_nettle_across_every_carry),
        cmocka_unit_test(quantiles_are_accurate_to_the_end_words),
        cmocka_unit_test(a_window_of_100_sigmas_is_the_normal),
        cmocka_unit_test(uniform_ends_stay_within_their_bounds),
        cmocka_unit_test(what_fits_does_not_overflow),
        cmocka_unit_test(clamps_keep_the_sign_of_a_zero),
        cmocka_unit_test(bf16_rounds_to_nearest_with_ties_to_even),
        cmocka_unit_test(each_step_of_a_map_is_as_defined),
        cmocka_unit_test(log_uniform_ends_are_its_bounds),
        cmocka_unit_test(values_equal_the_portable_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
