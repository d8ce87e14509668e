/* The token registry over HTTP. The registry does the validating, as it does for `catraca token`. */
#include "operations.h"

#include "catraca/base/json_load.h"
#include "catraca/base/json_span.h"
#include "catraca/base/log.h"

#include <errno.h>

static void on_result(void *context, const struct registry_result *result)
{
    static const int statuses[] = {[REGISTRY_INVALID] = 400,
                                   [REGISTRY_NOT_FOUND] = 404,
                                   [REGISTRY_FULL] = 409,
                                   [REGISTRY_UNAVAILABLE] = 503};
    struct call *call = context;
    if (result->status != REGISTRY_OK) {
        answer_problem(call, statuses[result->status], slice_of(result->message));
        return;
    }
    slice method = call->request.method;
    bool created = slice_equal(method, SLICE("POST"));
    const char *change = created                                ? "created"
                         : slice_equal(method, SLICE("PATCH"))  ? "updated"
                         : slice_equal(method, SLICE("DELETE")) ? "revoked"
                                                                : NULL;
    if (change)
        log_info("admin: %s the token with id %s", change,
                 json_string_value(json_object_get(result->value, "id")));
    answer_json(call, created ? 201 : 200, json_incref(result->value));
}

/* This and read_body answer the call when they return NULL. */
static struct registry *find_registry(struct admin *admin, struct call *call)
{
    if (!admin->config->registry) {
        answer_problem(call, 404, SLICE("no kind of caller has `lookup: registry`"));
        return NULL;
    }
    struct registry *registry = admin_registry(admin);
    if (!registry)
        answer_no_memory(call);
    return registry;
}

static json_t *read_body(struct call *call)
{
    json_error_t error;
    slice mark = SLICE(UTF8_BOM);
    slice text = slice_skip(call->body, slice_starts_with(call->body, mark) ? mark.length : 0);
    json_t *body = json_load_slice(text, JSON_REJECT_DUPLICATES, &error);
    if (!body && errno == ENOMEM) {
        answer_problem(call, 503, SLICE("out of memory"));
    } else if (!body) {
        struct buffer detail = {0};
        buffer_add_format(&detail, "the body is not JSON: line %d, column %d: %s", error.line, error.column,
                          error.text);
        answer_problem(call, 400, buffer_contents(&detail));
        buffer_free(&detail);
    }
    return body;
}

void token_create(struct admin *admin, struct call *call, const struct target *target)
{
    (void)target;
    struct registry *registry = find_registry(admin, call);
    json_t *request = registry ? read_body(call) : NULL;
    if (request && !registry_mint(registry, request, on_result, call))
        answer_no_memory(call);
    json_decref(request);
}

void token_update(struct admin *admin, struct call *call, const struct target *target)
{
    struct registry *registry = find_registry(admin, call);
    json_t *changes = registry ? read_body(call) : NULL;
    if (changes && !registry_update(registry, target->captures[0], changes, on_result, call))
        answer_no_memory(call);
    json_decref(changes);
}

void token_read(struct admin *admin, struct call *call, const struct target *target)
{
    struct registry *registry = find_registry(admin, call);
    if (registry && !registry_get(registry, target->captures[0], on_result, call))
        answer_no_memory(call);
}

void token_revoke(struct admin *admin, struct call *call, const struct target *target)
{
    struct registry *registry = find_registry(admin, call);
    if (registry && !registry_revoke(registry, target->captures[0], on_result, call))
        answer_no_memory(call);
}

/* A misspelt filter must not list everyone's tokens. */
static bool read_filter(const struct target *target, struct registry_filter *filter)
{
    slice all = target_parameter(target, SLICE("all"));
    *filter = (struct registry_filter){
        .kind = target_parameter(target, SLICE("kind")),
        .user = target_parameter(target, SLICE("user")),
        .cursor = target_parameter(target, SLICE("cursor")),
        .all = slice_equal(all, SLICE("true")),
    };
    size_t understood = (size_t) !!filter->kind.data + !!filter->user.data + !!filter->cursor.data +
                        (filter->all || slice_equal(all, SLICE("false")));
    return understood == target->parameter_count;
}

void tokens_list(struct admin *admin, struct call *call, const struct target *target)
{
    struct registry_filter filter;
    if (!read_filter(target, &filter)) {
        answer_problem(call, 400,
                       SLICE("the parameters are `kind`, `user`, `cursor`, and `all` (true or false)"));
        return;
    }
    struct registry *registry = find_registry(admin, call);
    if (registry && !registry_list(registry, &filter, on_result, call))
        answer_no_memory(call);
}
