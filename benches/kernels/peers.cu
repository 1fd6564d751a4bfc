// What the kernel benchmark compares with: CUB and an odd-even merge sort. It also makes the keys
// and checks results, so that nothing needs to cross the link. main.rs builds and loads it.
//
// Every function works on the default stream, waits for it, and returns a cudaError_t.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/version.cuh>

static_assert(CUB_VERSION >= 300000, "the benchmark needs CUB 3.0 or later, which comes with CUDA 13");

using u32 = unsigned int;
using u64 = unsigned long long;

// `Pairs` in peers.rs.
struct Pairs {
  void* keys;
  u32* values;
  u32 count;
  u32 key_bits;
};

// `Distribution` in main.rs. Sorted and reversed keys are made from uniform ones.
enum Distribution : u32 { UNIFORM, LOW_ENTROPY, ZIPF, FEW_DISTINCT, SORTED, REVERSED };

constexpr u32 THREADS = 256;

u32 blocks(u32 count) { return (count + THREADS - 1) / THREADS; }
__device__ u32 thread_index() { return blockIdx.x * THREADS + threadIdx.x; }

template <typename Use>
int with_key_type(const Pairs& pairs, Use use) {
  const cudaError_t status = pairs.key_bits == 32 ? use(u32{}) : use(u64{});
  return status ? status : cudaStreamSynchronize(0);
}

// SplitMix64.
__device__ u64 random_word(u64 seed) {
  u64 word = (seed + 1) * 0x9e3779b97f4a7c15ull;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ull;
  word = (word ^ word >> 27) * 0x94d049bb133111ebull;
  return word ^ word >> 31;
}

__device__ u64 random_key(Distribution distribution, u64 index, u32 count) {
  switch (distribution) {
    case LOW_ENTROPY: return random_word(3 * index) & random_word(3 * index + 1) & random_word(3 * index + 2);
    // Rank r of `count` has a probability of about 1/r, and stands for a random key.
    case ZIPF: return random_word(~u64(pow(count + 1.0, random_word(index) * 0x1p-64)));
    case FEW_DISTINCT: return random_word(~(random_word(index) % 16));
    default: return random_word(index);
  }
}

template <typename Key>
__global__ void generate(Pairs out, Distribution distribution, const Key* sorted) {
  const u32 index = thread_index();
  if (index >= out.count) return;
  static_cast<Key*>(out.keys)[index] = distribution == SORTED     ? sorted[index]
                                       : distribution == REVERSED ? sorted[out.count - 1 - index]
                                                                  : Key(random_key(distribution, index, out.count));
  out.values[index] = index;
}

// Only the last two distributions read `sorted`.
extern "C" int make_pairs(Pairs out, Distribution distribution, Pairs sorted) {
  return with_key_type(out, [&](auto key) {
    generate<<<blocks(out.count), THREADS>>>(out, distribution, static_cast<const decltype(key)*>(sorted.keys));
    return cudaGetLastError();
  });
}

// With no `scratch`, it only sets `scratch_bytes`. With no `offsets`, it sorts all pairs as one.
extern "C" int cub_sort(Pairs in, Pairs out, const u32* offsets, u32 segments, void* scratch, size_t* scratch_bytes) {
  return with_key_type(in, [&](auto key) {
    using Key = decltype(key);
    const Key* keys_in = static_cast<const Key*>(in.keys);
    Key* keys_out = static_cast<Key*>(out.keys);
    if (!offsets)
      return cub::DeviceRadixSort::SortPairs(scratch, *scratch_bytes, keys_in, keys_out, in.values, out.values,
                                             in.count);
    return cub::DeviceSegmentedSort::StableSortPairs(scratch, *scratch_bytes, keys_in, keys_out, in.values, out.values,
                                                     in.count, segments, offsets, offsets + 1);
  });
}

// One stage of Batcher's network, a thread a comparison. Values are distinct, and break ties.
template <typename Key>
__global__ void odd_even_stage(Pairs pairs, u32 half, u32 distance) {
  const u32 index = thread_index(), offset = index & (half - 1);
  if (index >= pairs.count / 2 || (distance < half && offset < distance)) return;
  const u32 low = 2 * index - (index & (distance - 1)) - (distance < half ? distance : 0), high = low + distance;
  Key* keys = static_cast<Key*>(pairs.keys);
  const Key first = keys[low], second = keys[high];
  if (first < second) return;
  const u32 first_value = pairs.values[low], second_value = pairs.values[high];
  if (first == second && first_value < second_value) return;
  keys[low] = second, pairs.values[low] = second_value;
  keys[high] = first, pairs.values[high] = first_value;
}

// The count must be a power of two.
extern "C" int odd_even_merge_sort(Pairs pairs) {
  return with_key_type(pairs, [&](auto key) {
    for (u32 half = 1; half < pairs.count; half *= 2) {
      for (u32 distance = half; distance > 0; distance /= 2) {
        odd_even_stage<decltype(key)><<<blocks(pairs.count / 2), THREADS>>>(pairs, half, distance);
      }
    }
    return cudaGetLastError();
  });
}

template <typename Key>
__global__ void compare(Pairs a, Pairs b, u32* differs) {
  const u32 index = thread_index();
  if (index >= a.count) return;
  if (static_cast<Key*>(a.keys)[index] != static_cast<Key*>(b.keys)[index] || a.values[index] != b.values[index])
    *differs = 1;
}

// Sets the word at `differs`, on the device, unless both hold the same pairs in the same order.
extern "C" int compare_pairs(Pairs a, Pairs b, u32* differs) {
  return with_key_type(a, [&](auto key) {
    compare<decltype(key)><<<blocks(a.count), THREADS>>>(a, b, differs);
    return cudaGetLastError();
  });
}
