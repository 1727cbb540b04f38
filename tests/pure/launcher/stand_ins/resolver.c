/* Stands in for cluster DNS: a name resolves to 127.0.0.1 once a file of that name is in STANDIN_DNS.
 * No query leaves the process. A lookup of a name that starts with "stuck" never returns. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **result) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    char record[4096];
    while (!strncmp(name, "stuck", 5)) pause();
    snprintf(record, sizeof record, "%s/%s", getenv("STANDIN_DNS"), name);
    return access(record, F_OK) ? EAI_NONAME : real("127.0.0.1", service, hints, result);
}
