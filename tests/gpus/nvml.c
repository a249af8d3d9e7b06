// Stands in for libnvidia-ml.so.1. Its devices are the lines of $ROTA_AGENT_GPU_ROOT/nvml, which it reads for each call:
//
//   UUID MINOR BUS GROUP BUSY MIB PARENT GPU_INSTANCE NAME...
//
// Those of one GROUP above 0 have NVLink. A MIG instance has its GPU's line, from 1, as its PARENT. BUSY is -1 for a
// GPU that is lost. A handle is a line's number.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, NOT_SUPPORTED = 3, NOT_FOUND = 6, IS_LOST = 15, MOST = 32 };

struct device { char uuid[96], name[96]; int minor, bus, group, busy, mib, parent, instance; };
struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; };

static struct device all[MOST];
static int count, sessions;

static int load(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s/nvml", getenv("ROTA_AGENT_GPU_ROOT"));
  FILE *file = sessions ? fopen(path, "r") : NULL;
  if (!file) return UNINITIALIZED;
  for (count = 0; count + 1 < MOST; count++) {
    struct device *d = &all[count + 1];
    if (fscanf(file, "%95s %d %d %d %d %d %d %d %95[^\n]", d->uuid, &d->minor, &d->bus, &d->group, &d->busy, &d->mib,
               &d->parent, &d->instance, d->name) != 9) break;
  }
  fclose(file);
  return SUCCESS;
}

static int nth_child(intptr_t parent, unsigned n, intptr_t *handle) {
  for (int line = 1; line <= count; line++)
    if (all[line].parent == parent && n-- == 0) return *handle = line, SUCCESS;
  return NOT_FOUND;
}

#define LOAD if (load()) return UNINITIALIZED
#define DEVICE LOAD; if (all[h].busy < 0) return IS_LOST
#define WHOLE DEVICE; if (all[h].parent) return NOT_SUPPORTED

int nvmlInit_v2(void) { return sessions++, load(); }
int nvmlShutdown(void) { return sessions--, SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *n) { LOAD; intptr_t h; for (*n = 0; !nth_child(0, *n, &h);) ++*n; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned n, intptr_t *h) { LOAD; return nth_child(0, n, h); }
int nvmlDeviceGetUUID(intptr_t h, char *text, unsigned size) { DEVICE; snprintf(text, size, "%s", all[h].uuid); return SUCCESS; }
int nvmlDeviceGetName(intptr_t h, char *text, unsigned size) { DEVICE; snprintf(text, size, "%s", all[h].name); return SUCCESS; }
int nvmlDeviceGetMinorNumber(intptr_t h, unsigned *minor) { WHOLE; *minor = all[h].minor; return SUCCESS; }
int nvmlDeviceGetPciInfo_v3(intptr_t h, struct pci *pci) { WHOLE; *pci = (struct pci){.bus = all[h].bus}; return SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(intptr_t h, unsigned *most) { WHOLE; *most = 7; return SUCCESS; }
int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t h, unsigned n, intptr_t *child) { WHOLE; return nth_child(h, n, child); }
int nvmlDeviceGetGpuInstanceId(intptr_t h, unsigned *id) { DEVICE; *id = all[h].instance; return SUCCESS; }
int nvmlDeviceGetComputeInstanceId(intptr_t h, unsigned *id) { DEVICE; *id = 0; return SUCCESS; }
int nvmlDeviceGetUtilizationRates(intptr_t h, unsigned rates[2]) { WHOLE; rates[0] = all[h].busy, rates[1] = 1; return SUCCESS; }

int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *h) {
  LOAD;
  for (*h = 1; *h <= count; ++*h)
    if (!strcmp(all[*h].uuid, uuid)) return SUCCESS;
  return NOT_FOUND;
}

int nvmlDeviceGetMigMode(intptr_t h, unsigned *mode, unsigned *pending) {
  WHOLE;
  intptr_t child;
  *mode = *pending = !nth_child(h, 0, &child);
  return SUCCESS;
}

int nvmlDeviceGetP2PStatus(intptr_t h, intptr_t other, int capability, int *status) {
  WHOLE;
  *status = capability == 2 && all[h].group && all[h].group == all[other].group ? 0 : 5;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(intptr_t h, unsigned long long memory[3]) {
  DEVICE;
  memory[0] = 80ULL << 30, memory[2] = (unsigned long long)all[h].mib << 20, memory[1] = memory[0] - memory[2];
  return SUCCESS;
}
