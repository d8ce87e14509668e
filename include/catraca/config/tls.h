/* OpenSSL contexts from PEM files. The caller owns a context, and frees it with SSL_CTX_free.
 * A failure writes one sentence to `error`. */
#pragma once

#include "catraca/base/compiler.h"

#include <openssl/types.h>
#include <stdbool.h>

enum { TLS_ERROR_SIZE = 512 };

/* A listener's context: TLS 1.2 and 1.3, offering h2 and http/1.1. */
MUST_USE SSL_CTX *tls_server_create(const char *cert, const char *key, char error[static TLS_ERROR_SIZE]);

/* One more certificate, served when SNI asks for one of its names. The first is the default. */
MUST_USE bool tls_server_add(SSL_CTX *server, const char *cert, const char *key,
                             char error[static TLS_ERROR_SIZE]);

/* A context that verifies its peer against `ca`, or the system's roots when that is NULL.
 * `cert` and `key` are NULL without a client certificate. */
MUST_USE SSL_CTX *tls_client_create(const char *ca, const char *cert, const char *key,
                                    char error[static TLS_ERROR_SIZE]);
