/* A model's config.json, as transformers reads it.

   Its text is walked, and not parsed: real configs have Python's Infinity and NaN, and all the
   bytes that are not changed must stay as they are. */
#ifndef SB_CONFIG_H
#define SB_CONFIG_H

#include "support/error.h"

/* transformers casts every weight to the config's dtypes as it loads. This copies `config` to `out`
   with `dtype` in place of each. Returns the first one that was something else, in quotes, or "" if
   they all agreed. */
sb_printable sb_config_set_dtype(sb_text *out, const sb_text *config, const char *dtype);

/* Fails if the config says something that the plan contradicts. `path` is for the message. */
sb_status sb_config_check(const sb_text *config, const sb_plan *plan, const sb_path *path,
                          sb_error *error);

bool sb_config_has_vocabulary(const sb_text *config);

#endif
