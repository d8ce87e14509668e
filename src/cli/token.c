/* `catraca token`: reads the command line, and opens the registry for one action. */
#include "token.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>

static const char help[] =
    "Usage: catraca token ACTION -c FILE [OPTION]...\n"
    "Manages the tokens of callers with `lookup: registry`, straight in Redis.\n"
    "\n"
    "  create --user USER [--kind KIND] [--set NAME=VALUE]... [--expires WHEN]\n"
    "                     prints a new token, which is not shown again\n"
    "  show ID_OR_TOKEN   prints a token's record as JSON\n"
    "  update ID_OR_TOKEN [--set NAME=VALUE]... [--unset NAME]... [--expires WHEN]\n"
    "                     changes `mutable` attributes, or the expiry\n"
    "  revoke ID_OR_TOKEN\n"
    "  list [--user USER] [--kind KIND] [--all] [--json]\n"
    "                     lists live tokens; --all adds expired and revoked ones\n"
    "  export             prints the whole registry as JSON Lines\n"
    "  import [FILE] [--kind KIND] [--as-is]\n"
    "                     adds tokens or digests from JSON Lines, by default on stdin;\n"
    "                     --as-is skips the conf's attribute rules and caps\n"
    "  prune              forgets expired and revoked tokens\n"
    "\n"
    "WHEN is a duration (90d), a date (2030-01-31), a time (2030-01-31T12:00:00Z) or `never`.\n";

static const struct option options[] = {
    {"config", required_argument, NULL, 'c'},
    {"kind", required_argument, NULL, 'k'},
    {"user", required_argument, NULL, 'u'},
    {"set", required_argument, NULL, 's'},
    {"unset", required_argument, NULL, 'n'},
    {"expires", required_argument, NULL, 'e'},
    {"all", no_argument, NULL, 'a'},
    {"json", no_argument, NULL, 'j'},
    {"as-is", no_argument, NULL, 'i'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

struct action {
    const char *name;
    int (*run)(struct token_command *command);
    const char *options; /* their letters above */
    int min_operands, max_operands;
};

static const struct action actions[] = {
    {"create", token_run_create, "ckuse", 0, 0}, {"show", token_run_show, "c", 1, 1},
    {"update", token_run_update, "csne", 1, 1},  {"revoke", token_run_revoke, "c", 1, 1},
    {"list", token_run_list, "ckuaj", 0, 0},     {"export", token_run_export, "c", 0, 0},
    {"import", token_run_import, "cki", 0, 1},   {"prune", token_run_prune, "c", 0, 0},
};

/* Takes over `value`, which is NULL for text that is not UTF-8. */
static int set_once(json_t *object, slice name, json_t *value)
{
    if (json_object_getn(object, name.data, name.length)) {
        json_decref(value);
        return command_fail(EXIT_USAGE, "`%.*s` is given twice", SLICE_ARGS(name));
    }
    if (json_object_setn_new(object, name.data, name.length, value) != 0)
        return command_fail(EXIT_USAGE, "`%.*s` is not UTF-8 text", SLICE_ARGS(name));
    return 0;
}

static int take_option(struct token_command *command, struct config_source *source, int letter)
{
    json_t *attributes = json_object_get(command->request, "attributes");
    slice value = slice_of(optarg), name;
    switch (letter) {
    case 'c':
        source->path = optarg;
        return 0;
    case 'k':
        return set_once(command->request, SLICE("kind"), json_string(command->kind = optarg));
    case 'u':
        return set_once(command->request, SLICE("user"), json_string(command->user = optarg));
    case 'e':
        return set_once(command->request, SLICE("expires"), json_string(optarg));
    case 'n':
        return set_once(attributes, value, json_null());
    case 's':
        name = slice_cut(&value, '=');
        return value.data ? set_once(attributes, name, json_string(value.data))
                          : command_fail(EXIT_USAGE, "--set takes NAME=VALUE");
    default:
        command->all |= letter == 'a';
        command->json |= letter == 'j';
        command->as_is |= letter == 'i';
        return 0;
    }
}

static int open_and_run(const struct action *action, struct token_command *command,
                        const struct config *config)
{
    if (!config->registry)
        return command_fail(EXIT_FAILURE, "no caller in this conf has `lookup: registry`");
    command->loop = loop_create();
    command->registry = command->loop ? registry_create(command->loop, config) : NULL;
    int status = command->registry ? action->run(command) : command_fail(EXIT_FAILURE, "out of memory");
    registry_destroy(command->registry);
    loop_destroy(command->loop);
    if (fflush(stdout) != 0 || ferror(stdout))
        return command_fail(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
    return status;
}

static int parse_and_run(const struct action *action, struct token_command *command, int argc, char **argv)
{
    struct config_source source = {0};
    for (int letter, index = 0; (letter = getopt_long(argc, argv, "c:h", options, &index)) != -1;) {
        if (letter == 'h')
            return fputs(help, stdout) < 0;
        if (letter == '?')
            return command_fail(EXIT_USAGE, "see `catraca token --help`");
        int status = strchr(action->options, letter) ? take_option(command, &source, letter)
                                                     : command_fail(EXIT_USAGE, "token %s takes no --%s",
                                                                    action->name, options[index].name);
        if (status)
            return status;
    }
    if (argc - optind < action->min_operands)
        return command_fail(EXIT_USAGE, "token %s needs an id or a token", action->name);
    if (argc - optind > action->max_operands)
        return command_fail(EXIT_USAGE, "too many arguments; see `catraca token --help`");
    if (!source.path)
        return command_fail(EXIT_USAGE, "token %s needs -c FILE", action->name);
    command->operand = argv[optind];
    const struct config *config = command_load_config(&source);
    if (!config)
        return EXIT_FAILURE;
    int status = open_and_run(action, command, config);
    config_release(config);
    return status;
}

int command_token(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
        return fputs(help, stdout) < 0;
    for (const struct action *action = actions; action < actions + COUNT_OF(actions); action++) {
        if (strcmp(name, action->name) != 0)
            continue;
        struct token_command command = {.request = json_pack("{s:{}}", "attributes")};
        int status = parse_and_run(action, &command, argc - 1, argv + 1);
        json_decref(command.request);
        return status;
    }
    return command_fail(EXIT_USAGE,
                        "token needs an action first: create, show, update, revoke, list, export, "
                        "import or prune");
}
