// A stand-in for libcuda.so.1 that opens a device and loads kernels, but runs none. The environment describes it.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

static int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value ? std::atoi(value) : usual;
}

constexpr int STUB_LIBRARY = 34, BUSY = 46, NO_BINARY_FOR_GPU = 209, NOT_SUPPORTED = 801;
// The kind of a fatbin's first entry, which follows its 16-byte header.
constexpr uint16_t PTX = 1;

static int attempts_to_open = 0;
static uint16_t loaded_kind = 0;
static thread_local std::vector<uintptr_t> contexts;

extern "C" {
int mock_loaded_ptx() { return loaded_kind == PTX; }
int mock_context_depth() { return contexts.size(); }

int cuDriverGetVersion(int* version) {
  if (setting("MOCK_STUB", 0)) return STUB_LIBRARY;
  return *version = setting("MOCK_VERSION", 12080), 0;
}
int cuGetErrorName(int, const char**) { return 1; }
int cuGetErrorString(int, const char**) { return 1; }
int cuInit(unsigned) { return setting("MOCK_INIT_STATUS", 0); }
int cuDeviceGetCount(int* count) { return *count = 1, setting("MOCK_COUNT_STATUS", 0); }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int, int) { return std::strcpy(name, "Mock"), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int capability = setting("MOCK_CAPABILITY", 90);
  return *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : capability == 87, 0;
}
int cuDevicePrimaryCtxRetain(uintptr_t* context, int) {
  return *context = 1, attempts_to_open++ < setting("MOCK_BUSY_ATTEMPTS", 0) ? BUSY : 0;
}
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(uintptr_t* context) { return *context = contexts.back(), contexts.pop_back(), 0; }
int cuModuleLoadData(uintptr_t*, const uint16_t* image) {
  if (image[8] != PTX && setting("MOCK_CAPABILITY", 90) >= 130) return NO_BINARY_FOR_GPU;
  return loaded_kind = image[8], contexts.empty();
}
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = 1 << 30, contexts.empty(); }

#define UNSUPPORTED(name) \
  int name() { return NOT_SUPPORTED; }
UNSUPPORTED(cuModuleGetFunction)
UNSUPPORTED(cuMemAlloc_v2)
UNSUPPORTED(cuMemFree_v2)
UNSUPPORTED(cuMemHostRegister_v2)
UNSUPPORTED(cuMemHostUnregister)
UNSUPPORTED(cuStreamCreate)
UNSUPPORTED(cuStreamSynchronize)
UNSUPPORTED(cuMemcpyHtoDAsync_v2)
UNSUPPORTED(cuMemcpyDtoHAsync_v2)
UNSUPPORTED(cuMemcpyDtoDAsync_v2)
UNSUPPORTED(cuMemsetD8Async)
UNSUPPORTED(cuLaunchKernel)
}
