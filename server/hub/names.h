/* What the Hub's clients name: a model, and a revision, which is an edition of it and a seed.

   Clients come back with the commit that they were given, to any daemon and at any time. So a
   commit is the first 24 hex digits of the edition's id, and then the seed in 16. */
#ifndef SB_HUB_NAMES_H
#define SB_HUB_NAMES_H

#include "support/error.h"

enum { SB_COMMIT_SIZE = 41 }; /* 40 hex digits and a NUL */

/* What needs no escape in a URL, a header or a path. */
#define SB_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

/* Takes OWNER/NAME, if the Hub's clients do. */
sb_status sb_model_check_name(const char *name, sb_error *error);

typedef struct sb_revision {
    char edition[SB_ID_SIZE]; /* the start of its id; "" for the newest */
    bool has_seed;            /* or else the layout's counts */
    uint64_t seed;
} sb_revision;

/* Reads "main", "seed-42" or a commit. Anything else gives an edition that no model has. */
sb_revision sb_revision_read(const char *text);

void sb_commit_write(char out[SB_COMMIT_SIZE], const char *edition, uint64_t seed);

#endif
