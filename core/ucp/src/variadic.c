/* The body of ucs_log_dispatch, since stable Rust cannot define a variadic function. See ucs.rs. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

typedef void dispatch_t(const char *, unsigned, const char *, int, void *, const char *, ...);

__attribute__((visibility("hidden"))) void plait_log_dispatch(const char *file, unsigned line,
                                                              const char *function, int level,
                                                              void *component, const char *format,
                                                              ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    /* Where libucs is loaded too, the message is its to print. */
    dispatch_t *next = (dispatch_t *)dlsym(RTLD_NEXT, "ucs_log_dispatch");
    if (next) {
        next(file, line, function, level, component, "%s", text);
    } else {
        fprintf(stderr, "%s:%u %s\n", file, line, text);
    }
}
