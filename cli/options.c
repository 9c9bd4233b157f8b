/* Every option of every subcommand, in the order of the help. */
#include "cli/command.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

enum { MOST_SECONDS = 86400, MOST_AT_ONCE = 1000000 };

enum {
    SERVE = SB_FOR_SERVE,
    TRACE = SB_FOR_TRACE,
    GENERATE = SB_FOR_GENERATE,
    MOUNT = SB_FOR_MOUNT,
    PUBLISH = SB_FOR_PUBLISH,
    FOLDERS = GENERATE | MOUNT | PUBLISH,
    PROBES = SB_FOR_PROBE | SB_FOR_CALIBRATE,
};

/* A kind and its target. It does not compile unless the field has the kind's type. */
// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot have them
#define TARGET(type, field)                                                                        \
    _Generic(((sb_arguments *)0)->field, type : offsetof(sb_arguments, field))
// NOLINTEND(bugprone-macro-parentheses)
#define SWITCH(field) SB_OPTION_SWITCH, TARGET(bool, field)
#define TEXT(field) SB_OPTION_TEXT, TARGET(const char *, field)
#define PATH(field) SB_OPTION_FILE, TARGET(const char *, field)
#define FOLDER(field) SB_OPTION_FOLDER, TARGET(const char *, field)
#define COUNT(field) SB_OPTION_COUNT, TARGET(unsigned, field)
#define SIZE(field) SB_OPTION_SIZE, TARGET(uint64_t, field)
#define MEMORY(field) SB_OPTION_MEMORY, TARGET(uint64_t, field)

const sb_option sb_options[] = {
    {"--output", "FILE", GENERATE, PATH(output), .letter = 'o',
     .help = "where to write, or - for standard output"},
    {"--seed", "N", GENERATE | MOUNT | PROBES, TEXT(seed),
     .help = "0 to 2^64-1 (default: the layout's, or 0)"},
    {"--dtype", "T", FOLDERS, TEXT(dtype), .choices = "f64 f32 f16 bf16",
     .help = "such as f32, bf16 or f16, in place of the layout's"},
    {"--tensor", "NAME", GENERATE, TEXT(tensor), .help = "only this tensor"},
    {"--slice", "S", GENERATE, TEXT(slice),
     .help = "only this box of it, such as 0:128 or :,512:1024"},
    {"--format", "F", GENERATE, TEXT(format), .choices = "safetensors npy raw",
     .help = "safetensors, npy or raw (default: by extension, else safetensors)"},
    {"--shard-size", "SIZE", FOLDERS, SIZE(shard_bytes), .least = 1,
     .help = "make a folder of files of at most this size, such as 5GB"},
    {"--part", "I/N", GENERATE, TEXT(part), .needs = "--shard-size",
     .help = "only the files of task I of N, counting from 0"},
    {"--base", "CHECKPOINT", GENERATE, PATH(base),
     .help = "keep the tensors that this checkpoint has"},
    {"--redraw", "NAMES", GENERATE, TEXT(redraw), .needs = "--base",
     .help = "but draw these: names or patterns, with commas between"},
    {"--grow", "NAMES", GENERATE, TEXT(grow), .needs = "--base",
     .help = "let these grow at the end: a vocabulary, or any NAME:append"},
    {"--force", NULL, GENERATE, SWITCH(force),
     .help = "replace weights that seedbed did not write"},
    {"--output", "FILE", TRACE, PATH(output), .letter = 'o',
     .help = "where to write the plan (default: standard output)"},
    {"--seed", "N", TRACE, TEXT(seed), .help = "the plan's own seed (default: 0)"},
    {"--class", "NAME", TRACE, TEXT(model_class),
     .help = "the class to build (default: the config's architectures)"},
    {"--trust-remote-code", NULL, TRACE, SWITCH(trusts_code),
     .help = "run the Python code that comes with the config"},
    {"--force", NULL, TRACE, SWITCH(force), .help = "replace a file that is not a plan"},
    {"--batch", "FILE.npy", PROBES, PATH(batch),
     .help = "samples to run (default: seeded normal ones)"},
    {"--batch-size", "N", PROBES, COUNT(batch_size), .least = 1, .most = INT_MAX,
     .help = "how many samples (default: 256, or all of --batch)"},
    {"--mode", "M", PROBES, TEXT(mode), .choices = "train eval", .fallback = "train",
     .help = "train or eval, for dropout and norms"},
    {"--name", "OWNER/NAME", PUBLISH, TEXT(name), .help = "the model's name on the Hub's routes"},
    {"--files", "DIR", FOLDERS, FOLDER(files),
     .help = "add the config and tokenizer files of this folder"},
    {"--json", NULL, SB_FOR_PLAN | SB_FOR_INSPECT | SB_FOR_PROBE | PUBLISH, SWITCH(json),
     .help = "print JSON, for programs"},
    {"--listen", "HOST:PORT", SERVE, TEXT(server.listen), .fallback = "127.0.0.1:7333",
     .help = "where to listen"},
    {"--token-file", "FILE", SERVE, PATH(server.token_file),
     .help = "holds the token that clients must send (default: $SEEDBED_TOKEN)"},
    {"--no-auth", NULL, SERVE, SWITCH(server.no_auth),
     .help = "listen beyond loopback without a token"},
    {"--allow-host", "NAMES", SERVE, TEXT(server.allowed_hosts),
     .help = "Host names to accept without a token, with commas between"},
    {"--tls-cert", "FILE", SERVE, PATH(server.certificate_file),
     .help = "serve HTTPS with this PEM certificate or chain"},
    {"--tls-key", "FILE", SERVE, PATH(server.key_file), .help = "its PEM private key"},
    {"--store", "DIR", SERVE | PUBLISH, FOLDER(store),
     .help = "for plans, files and models (default: ~/.local/share/seedbed)"},
    {"--store-size", "SIZE", SERVE, SIZE(server.store_bytes), .is_unlimited = true,
     .help = "the most that the store may hold (default: no limit)"},
    {"--store-reserve", "SIZE", SERVE, SIZE(server.reserve_bytes), .is_unlimited = true,
     .help = "disk space to leave free (default: 1%, at most 16GiB)"},
    {"--cache-size", "SIZE", SERVE, MEMORY(server.cache_bytes), .fallback = "4GiB",
     .help = "memory for orthogonal matrices"},
    {"--probe-memory", "SIZE", SERVE, MEMORY(server.probe_bytes), .fallback = "8GiB",
     .help = "memory for probes"},
    {"--plan-memory", "SIZE", SERVE, MEMORY(server.plan_bytes), .fallback = "4GiB",
     .help = "memory for plans"},
    {"--max-body", "SIZE", SERVE, SIZE(server.body_bytes), .fallback = "256MiB",
     .help = "the longest body of a request"},
    {"--max-connections", "N", SERVE, COUNT(server.most_connections), .fallback = "4096",
     .least = 1, .most = MOST_AT_ONCE, .help = "how many are served at once"},
    {"--max-jobs", "N", SERVE, COUNT(server.most_jobs), .fallback = "128", .least = 1,
     .most = MOST_AT_ONCE, .help = "slow requests at once, running or waiting"},
    {"--header-timeout", "N", SERVE, COUNT(server.header_seconds), .fallback = "10", .least = 1,
     .most = MOST_SECONDS, .help = "seconds for a request's headers to arrive"},
    {"--idle-timeout", "N", SERVE, COUNT(server.idle_seconds), .fallback = "300", .least = 1,
     .most = MOST_SECONDS, .help = "seconds until an idle connection is closed"},
    {"--drain-timeout", "N", SERVE, COUNT(server.drain_seconds), .fallback = "25",
     .most = MOST_SECONDS, .help = "seconds for requests to finish after SIGTERM"},
    {"--no-log", NULL, SERVE, SWITCH(server.no_log), .help = "write no line for each request"},
    {"--threads", "N", SERVE | GENERATE | SB_FOR_VERIFY | SB_FOR_INSPECT | PROBES, COUNT(threads),
     .least = 1, .most = SB_MOST_THREADS,
     .help = "how many compute (default: the CPUs, or the cgroup's quota)"},
    {"--help", NULL, UINT_MAX, SWITCH(help), .letter = 'h', .help = "show this help"},
    {0},
};

_Static_assert(SB_COUNT(sb_options) <= 64, "sb_arguments has a bit for each");

sb_printable sb_option_help(const sb_option *option) {
    sb_printable help;
    (void)snprintf(help.text, sizeof help.text, option->fallback ? "%s (default: %s)" : "%s",
                   option->help, option->fallback);
    return help;
}

sb_printable sb_option_variable(const sb_option *option) {
    sb_printable variable = {""};
    if (!(option->commands & SERVE) || option->commands == UINT_MAX)
        return variable;
    char *end = stpcpy(variable.text, "SEEDBED");
    for (const char *c = option->name + 1; *c; c++)
        *end++ = (char)(*c == '-' ? '_' : toupper(*c));
    return variable;
}
