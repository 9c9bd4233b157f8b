/* Reading an item, which gives what its id stands for or else SB_IO_ERROR.

   A text is hashed. Of a file only the header is read: it has the plan and the seed, which the id
   hashes, and from which the weights are made again. So no byte goes from the disk to a client. */
#ifndef SB_ITEM_H
#define SB_ITEM_H

#include "api/hub/model.h"
#include "server/store/store.h"

/* That SB_IO_ERROR for the model `name`. */
sb_status sb_edition_damage(const char *name, sb_error *error);

/* The text of a plan, or of an edition of the model `name`, which is otherwise NULL. `out` starts
 * empty. */
sb_status sb_item_read(sb_text *out, const sb_item *item, const char *name, sb_error *error);

/* An edition gives a whole model, with its files on `cache`. A plan or a file sets only the model's
   plan, and a file's seed becomes the plan's. */
sb_status sb_item_load(sb_model *out, const sb_item *item, const char *name, sb_cache *cache,
                       sb_error *error);

#endif
