/* Connections that the relay carries, from the backend's handshake to their end. */
#pragma once

#include "core/model.h"

/* For a ticket whose backend has just taken the connection. */
void relay_watch_begin(struct ticket *ticket);
void relay_watch_keep_alive(const struct ticket *ticket);
void relay_watch_on_news(struct ticket *ticket, enum relay_event news);
void relay_watch_on_timer(struct ticket *ticket);
