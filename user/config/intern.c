#include "config/intern.h"

#include <pthread.h>

#include "base/name_set.h"

const char *intern(const char *text)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct name_set table;
    struct name *entry;

    pthread_mutex_lock(&lock);
    name_set_put(&table, text, true);
    HASH_FIND_STR(table.first, text, entry);
    pthread_mutex_unlock(&lock);
    return entry->text;
}
