/* What the subcommands share. */
#include "catraca/cli/commands.h"

#include <stdarg.h>
#include <stdio.h>

const struct config *command_load_config(const struct config_source *source)
{
    struct buffer errors = {0};
    const struct config *config = config_load(source, &errors);
    fprintf(stderr, "%.*s", SLICE_ARGS(buffer_contents(&errors)));
    buffer_free(&errors);
    return config;
}

int command_fail(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("catraca: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return status;
}

int command_help(const char *help, bool asked)
{
    fputs(help, asked ? stdout : stderr);
    return asked ? 0 : EXIT_USAGE;
}
