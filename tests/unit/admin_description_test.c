/* The API's description and its routes are the same operations, open or closed alike. */
#include "support/testing.h"

#include "admin/operations.h"

static void the_description_has_each_route_and_no_other(void **state)
{
    (void)state;
    json_t *description =
        json_load_file(CATRACA_SOURCE_DIR "/src/admin/openapi.json", JSON_REJECT_DUPLICATES, NULL);
    json_t *paths = json_object_get(description, "paths"), *item;
    assert_int_equal(json_array_size(json_object_get(description, "security")), 1);
    for (const struct operation *operation = admin_operations; operation->path; operation++) {
        char method[16] = "";
        for (size_t i = 0; operation->method[i]; i++)
            method[i] = ascii_lower(operation->method[i]);
        item = json_object_get(paths, operation->path);
        json_t *security = json_object_get(json_object_get(item, method), "security");
        assert_int_equal(json_is_array(security) && !json_array_size(security), operation->open);
        if (json_object_del(item, method) != 0)
            fail_msg("%s %s is not described", operation->method, operation->path);
    }
    const char *path;
    json_object_foreach (paths, path, item) {
        json_object_del(item, "parameters");
        if (json_object_size(item))
            fail_msg("%s describes an operation that is not served", path);
    }
    json_decref(description);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_description_has_each_route_and_no_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
