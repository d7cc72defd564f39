/* Stands in for the driver's libnvidia-ml.so.1, on machines that have no card.
 *
 * FAKE_CARDS lists the cards, each as "MiB,free MiB,capability,MIG slices", with 75 for compute capability 7.5.
 * A card with -1 slices is in MIG mode and has none. Without the variable, the driver is not loaded.
 * FAKE_DRIVER is "version,CUDA version". A handle is 100 * (card + 1), plus the slice's number from 1.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };
typedef struct { int mib, free_mib, capability, slices; } Card;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;

static Card cards[16];
static unsigned count;

static Card *card_of(long handle) { return &cards[handle / 100 - 1]; }
static const char *driver(void) { return getenv("FAKE_DRIVER") ? getenv("FAKE_DRIVER") : "580.65,13000"; }

int nvmlInitWithFlags(unsigned flags) {
    const char *rest = getenv("FAKE_CARDS");
    int read;
    if (!rest) return DRIVER_NOT_LOADED;
    for (count = 0;; count++, rest += read) {
        Card *card = &cards[count];
        if (sscanf(rest, "%d,%d,%d,%d%n", &card->mib, &card->free_mib, &card->capability, &card->slices, &read) < 4)
            return OK;
    }
}

int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { sscanf(driver(), "%[^,]", text); return OK; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = atoi(strchr(driver(), ',') + 1); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { *handle = 100 * (index + 1); return OK; }
int nvmlDeviceGetName(long handle, char *text, unsigned size) { strcpy(text, "Test Card"); return OK; }
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *out) { *out = 7; return OK; }

int nvmlDeviceGetUUID(long handle, char *text, unsigned size) {
    sprintf(text, "%s-%ld-abcdef", handle % 100 ? "MIG" : "GPU", handle);
    return OK;
}

int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
    *major = card_of(handle)->capability / 10;
    *minor = card_of(handle)->capability % 10;
    return OK;
}

int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return card_of(handle)->slices ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned index, long *slice) {
    *slice = handle + index + 1;
    return (int)index < card_of(handle)->slices ? OK : NOT_FOUND;
}

/* As in a container, a card in MIG mode does not tell its own size. Each slice is an eighth of it. */
int nvmlDeviceGetMemoryInfo_v2(long handle, Memory *memory) {
    Card *card = card_of(handle);
    int parts = card->slices ? 8 : 1;
    if (card->slices && handle % 100 == 0) return NO_PERMISSION;
    memory->reserved = 256ULL << 20;
    memory->total = ((unsigned long long)card->mib << 20) / parts + memory->reserved;
    memory->free = ((unsigned long long)card->free_mib << 20) / parts;
    return OK;
}
