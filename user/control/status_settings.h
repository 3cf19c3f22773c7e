/* A block's settings as members of a status object, under snake_case names. */
#pragma once

#include "config/config.h"
#include "control/json_text.h"

/* Most blocks have most of their values in common, so each key's last member is kept. */
struct settings_cache;

/* A `brief` one leaves out the settings of a backend that have their defaults, but MultiMax. */
struct settings_cache *settings_cache_new(bool brief);
void settings_cache_free(struct settings_cache *cache);

void write_conductor_settings(struct json_writer *writer, struct settings_cache *cache,
                              const struct config *config);
void write_service_settings(struct json_writer *writer, struct settings_cache *cache,
                            const struct service_config *service);
void write_backend_settings(struct json_writer *writer, struct settings_cache *cache,
                            const struct backend_config *backend);
