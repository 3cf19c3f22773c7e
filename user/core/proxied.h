/* PROXY headers: reading one from a listed proxy, and sending one to a backend. */
#pragma once

#include "core/model.h"

/* Whether the ticket's client is in AcceptProxy. */
bool proxied_is_expected(const struct ticket *ticket);
void proxied_await_header(struct ticket *ticket);
void proxied_read_header(struct ticket *ticket);
void proxied_on_timer(struct ticket *ticket);

void proxied_send_header(const struct ticket *ticket, enum proxy_version version);
