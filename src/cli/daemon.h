/* The main thread of a running gateway: its sockets, its signals, reloads and the drain. */
#pragma once

#include "catraca/config/config.h"

/* Returns the exit status, once it has drained or failed to start. */
int daemon_run(const struct config_source *source);
