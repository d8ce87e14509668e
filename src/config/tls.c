#include "catraca/config/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <string.h>

/* A listener's first context owns a list of the others, so that a handshake under way keeps them all alive.
 */
static int next_context_index;

static void free_next_context(void *parent, void *next, CRYPTO_EX_DATA *data, int index, long number,
                              void *argument)
{
    (void)parent, (void)data, (void)index, (void)number, (void)argument;
    SSL_CTX_free(next);
}

static void register_next_context(void)
{
    next_context_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_next_context);
}

static bool fail(char error[static TLS_ERROR_SIZE], const char *what, const char *path)
{
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    snprintf(error, TLS_ERROR_SIZE, "%s %s: %s", what, path, reason ? reason : "not PEM");
    ERR_clear_error();
    return false;
}

static SSL_CTX *create_context(const SSL_METHOD *method, char error[static TLS_ERROR_SIZE])
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context) {
        fail(error, "cannot set up", "TLS");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* an encrypted key fails rather than prompts */
    return context;
}

static bool load_identity(SSL_CTX *context, const char *cert, const char *key,
                          char error[static TLS_ERROR_SIZE])
{
    /* The key goes first: a certificate that does not match then drops it, and the last check can tell why.
     */
    if (!SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM))
        return fail(error, "cannot read an unencrypted private key from", key);
    if (!SSL_CTX_use_certificate_chain_file(context, cert))
        return fail(error, "cannot read a certificate from", cert);
    if (SSL_CTX_check_private_key(context))
        return true;
    snprintf(error, TLS_ERROR_SIZE, "the key %s does not match the certificate %s", key, cert);
    ERR_clear_error();
    return false;
}

static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *argument)
{
    (void)session, (void)argument;
    static const unsigned char ours[] = "\2h2\10http/1.1\10http/1.0";
    return SSL_select_next_proto((unsigned char **)chosen, chosen_length, ours, sizeof ours - 1, offered,
                                 offered_length) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* A certificate that has the very name wins over a wildcard. */
static int choose_certificate(SSL *session, int *alert, void *first)
{
    (void)alert;
    static const unsigned passes[] = {X509_CHECK_FLAG_NO_WILDCARDS, 0};
    const char *name = SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);
    for (size_t i = 0; name && i < COUNT_OF(passes); i++)
        for (SSL_CTX *context = first; context; context = SSL_CTX_get_ex_data(context, next_context_index))
            if (X509_check_host(SSL_CTX_get0_certificate(context), name, 0, passes[i], NULL) == 1)
                return SSL_set_SSL_CTX(session, context) ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
    return SSL_TLSEXT_ERR_OK;
}

SSL_CTX *tls_server_create(const char *cert, const char *key, char error[static TLS_ERROR_SIZE])
{
    SSL_CTX *context = create_context(TLS_server_method(), error);
    if (!context || !load_identity(context, cert, key, error)) {
        SSL_CTX_free(context);
        return NULL;
    }
    /* Only suites that HTTP/2 allows, the cheapest first. */
    SSL_CTX_set_cipher_list(context, "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20");
    SSL_CTX_set_ciphersuites(context,
                             "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);

    /* Sessions resume by ticket, under a key that all workers share with the context, and take no memory. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 1);
    return context;
}

bool tls_server_add(SSL_CTX *server, const char *cert, const char *key, char error[static TLS_ERROR_SIZE])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_next_context);
    SSL_CTX *added = tls_server_create(cert, key, error), *last = server;
    if (!added)
        return false;
    for (SSL_CTX *next; (next = SSL_CTX_get_ex_data(last, next_context_index));)
        last = next;
    if (!SSL_CTX_set_ex_data(last, next_context_index, added)) {
        SSL_CTX_free(added);
        return fail(error, "cannot add", cert);
    }
    SSL_CTX_set_tlsext_servername_callback(server, choose_certificate);
    SSL_CTX_set_tlsext_servername_arg(server, server);
    return true;
}

SSL_CTX *tls_client_create(const char *ca, const char *cert, const char *key,
                           char error[static TLS_ERROR_SIZE])
{
    SSL_CTX *context = create_context(TLS_client_method(), error);
    if (!context)
        return NULL;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    bool trusting = ca ? SSL_CTX_load_verify_file(context, ca) : SSL_CTX_set_default_verify_paths(context);
    if (!trusting)
        fail(error, "cannot read certificates from", ca ? ca : "the system's store");
    if (trusting && (!cert || load_identity(context, cert, key, error)))
        return context;
    SSL_CTX_free(context);
    return NULL;
}
