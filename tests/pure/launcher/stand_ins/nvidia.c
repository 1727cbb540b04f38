/* Stands in for libcuda and libnvidia-ml. STANDIN_UTILISATION names a file with one figure for each GPU, where a
 * negative one means that the device gives no reading. Each use of it is noted in STANDIN_CALLS. */
#include <stdio.h>
#include <stdlib.h>

static int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? atoi(value) : otherwise;
}

int cuInit(unsigned flags) { return setting("STANDIN_CUDA_STATUS", 0); }
int cuDriverGetVersion(int *version) { *version = setting("STANDIN_DRIVER", 12040); return 0; }
int cuDeviceGetCount(int *count) { *count = setting("STANDIN_DEVICES", 2); return 0; }

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = (void *)(long)index; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = setting("STANDIN_DEVICES", 2); return 0; }

int nvmlDeviceGetUtilizationRates(void *device, unsigned *rates) {
    int percent = -1;
    FILE *file = fopen(getenv("STANDIN_UTILISATION"), "r");
    for (long index = 0; file && index <= (long)device; index++)
        if (fscanf(file, "%d", &percent) != 1) percent = -1;
    if (file) fclose(file);
    if ((file = fopen(getenv("STANDIN_CALLS"), "a"))) { fputc('.', file); fclose(file); }
    rates[0] = rates[1] = percent;
    return percent < 0 ? 3 : 0;
}
