// cp.async and TMA. A load poisons its destination when it is issued, and fills it when it is waited for; a store
// reads its source at the wait. Touching the buffer in between then goes wrong, whichever way a GPU's timing fell.
#include "../sanitizer/sanitizer.h"
#include "block.h"
#include "../../narrow.cuh"

namespace tc::emulator {
namespace {

// TMA moves a box in units of this many bytes, and a swizzle permutes them.
constexpr u32 UNIT = 16;

u32 row_bytes(const Tensor& tensor) { return tensor.box[0] * tensor.element_bytes; }
u32 row_pitch(const Tensor& tensor) { return std::max<u32>(row_bytes(tensor), tensor.swizzle); }

u32 row_count(const Tensor& tensor) {
  u32 rows = 1;
  for (int axis = 1; axis < tensor.rank; ++axis) rows *= tensor.box[axis];
  return rows;
}

// Calls visit(shared, global, inside) for each unit of a box. Only its first `inside` bytes are within the tensor.
template <class Visit>
void for_each_unit(const BoxCopy& copy, Visit visit) {
  const Tensor& tensor = copy.tensor;
  const u32 swizzle_mask = tensor.swizzle ? tensor.swizzle / UNIT - 1 : 0;
  const i64 width = tensor.extents[0] * tensor.element_bytes, first = i64(copy.at[0]) * tensor.element_bytes;
  for (u32 row = 0, rows = row_count(tensor); row < rows; ++row) {
    char* global = tensor.base;
    bool row_inside = true;
    for (u32 axis = 1, rest = row; axis < tensor.rank; rest /= tensor.box[axis++]) {
      const i64 coordinate = i64(copy.at[axis]) + rest % tensor.box[axis];
      row_inside &= u64(coordinate) < tensor.extents[axis];
      global += coordinate * i64(tensor.strides[axis]);
    }
    for (u32 offset = 0; offset < row_bytes(tensor); offset += UNIT) {
      const u32 plain = copy.shared + row * row_pitch(tensor) + offset;
      const u32 swizzled = plain ^ (plain >> 7 & swizzle_mask) << 4;
      const i64 column = first + offset;
      const u32 inside = row_inside && column >= 0 ? std::clamp<i64>(width - column, 0, UNIT) : 0;
      visit(block->shared + (swizzled - SHARED_BASE_ADDRESS), global + column, inside);
    }
  }
}

const Tensor& tensor_of(const TensorMap& map) {
  const Tensor& tensor = reinterpret_cast<const Tensor&>(map);
  if (tensor.magic != Tensor::MAGIC) fail("TMA is given something that is not a tensor map");
  return tensor;
}

BoxCopy checked_box(const Thread& thread, const TensorMap& map, u32 shared, int rank, const int* at) {
  BoxCopy copy = {tensor_of(map), {}, shared, thread.site};
  const Tensor& tensor = copy.tensor;
  if (rank != tensor.rank) fail("TMA is given %d coordinates for a tensor of %d axes", rank, tensor.rank);
  if (i64(at[0]) * tensor.element_bytes % UNIT) {
    fail("TMA needs a box that starts at a multiple of 16 bytes in its row, but got element %d", at[0]);
  }
  block->shared_at(shared, row_count(tensor) * row_pitch(tensor), 128, "TMA");
  std::copy(at, at + rank, copy.at);
  return copy;
}

void start_load(const BoxCopy& copy, u32 bar) {
  Mbarrier& barrier = fenced_mbarrier_at(bar);
  const Stamp stamp = block->sanitizer ? block->sanitizer->next_load(barrier) : Stamp();
  for_each_unit(copy, [&](char* shared, char* global, u32 inside) {
    memset(shared, POISON, UNIT);
    TC_OBSERVE(async_access(shared, UNIT, Kind::TMA_LOAD, stamp));
    if (inside && block->running == block) TC_OBSERVE(access(global, inside, Kind::READ));
  });
  barrier.deliveries.push_back({block->current->index, Delivery::BOX, 0, copy});
}

// While this lives, a fault is blamed on the instruction that issued the work.
struct Late {
  explicit Late(Site site) { block->late_site = site; }
  ~Late() { block->late_site = nullptr; }
};

void finish_copy(const Copy& copy) {
  const Late late(copy.site);
  if (copy.source_bytes) memcpy(copy.shared, copy.global, copy.source_bytes);
  if (copy.source_bytes < copy.bytes) memset(copy.shared + copy.source_bytes, 0, copy.bytes - copy.source_bytes);
}

template <class T>
T sum(T x, T y) {
  if constexpr (is_same<T, float>) return x + y;
  else return software::narrow<T>(software::widen(x) + software::widen(y));
}

template <class T>
void add_unit(char* global, const char* shared) {
  for (u32 offset = 0; offset < UNIT; offset += sizeof(T)) {
    const T term = *reinterpret_cast<const T*>(shared + offset);
    Bits<T>* const word = reinterpret_cast<Bits<T>*>(global + offset);
    Bits<T> seen;
    do seen = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!atomic_replace(word, sizeof(T), seen, bit_cast<Bits<T>>(sum(bit_cast<T>(seen), term))));
  }
}

void finish_store(const BoxCopy& copy) {
  const Late late(copy.site);
  for_each_unit(copy, [&](char* shared, char* global, u32 inside) {
    if (!inside) return;
    if (!copy.adds) memcpy(global, shared, UNIT);
    else if (copy.tensor.type == Tensor::F16) add_unit<f16>(global, shared);
    else if (copy.tensor.type == Tensor::BF16) add_unit<bf16>(global, shared);
    else add_unit<float>(global, shared);
  });
}

}  // namespace

void finish_copies(Thread& thread, u64 count) { thread.copies.finish_up_to(count, finish_copy); }

// Returns the bytes that it delivered.
u32 finish_load(const Delivery& delivery) {
  const Late late(delivery.box.site);
  for_each_unit(delivery.box, [](char* shared, char* global, u32 inside) {
    if (inside == UNIT) {
      memcpy(shared, global, UNIT);
    } else {
      memset(shared, 0, UNIT);
      if (inside) memcpy(shared, global, inside);
    }
  });
  return row_count(delivery.box.tensor) * row_bytes(delivery.box.tensor);
}

// A block's shared memory goes to the next block as it ends, whatever the hardware is still doing with it.
void check_nothing_in_flight() {
  const auto complain = [](Site site, const char* what) {
    fail({{site, text("%s ends without waiting for this %s", block_name(block->index).c_str(), what)}});
  };
  for (const Mbarrier& barrier : block->mbarriers) {
    for (const Delivery& delivery : barrier.deliveries) {
      if (delivery.kind == Delivery::BOX) complain(delivery.box.site, "TMA load");
      if (delivery.kind == Delivery::WORDS) complain(delivery.words.site, "st.async");
    }
  }
  for (Thread* thread = block->threads; thread < block->threads + block->thread_count; ++thread) {
    if (!thread->has_issued) continue;
    if (!thread->stores.waiting.empty()) complain(thread->stores.waiting[0].site, "TMA store");
    if (!thread->gemms.waiting.empty()) complain(thread->gemms.waiting[0].site, "wgmma");
    block->current = thread;
    finish_copies(*thread, thread->copies.issued());
  }
}

void cp_async(void* shared, const void* global, int bytes, int source_bytes) {
  Thread& thread = TC_ENTER();
  char* const destination = block->shared_at(shared, bytes, bytes, "cp.async");
  if (source_bytes < 0 || source_bytes > bytes) fail("cp.async cannot read %d of its %d bytes", source_bytes, bytes);
  if (source_bytes && u64(global) & (bytes - 1)) fail("misaligned cp.async: %d bytes from address %p", bytes, global);
  memset(destination, POISON, bytes);
  thread.has_issued = true;
  thread.copies.waiting.push_back({destination, static_cast<const char*>(global), bytes, source_bytes, thread.site});
  if (Sanitizer* const sanitizer = block->sanitizer) {
    char value[16] = {};
    if (source_bytes) sanitizer->access(global, source_bytes, Kind::READ), memcpy(value, global, source_bytes);
    sanitizer->async_access(destination, bytes, Kind::CP_ASYNC,
                            sanitizer->stamp(Kind::CP_ASYNC, thread.copies.issued()), value);
  }
}

void cp_async_commit() {
  block->current->has_issued = true;
  block->current->copies.commit();
}

void cp_async_wait(int pending) {
  Thread& thread = TC_ENTER();
  TC_OBSERVE(on_wait(Kind::CP_ASYNC, thread.copies.awaited(pending)));
  thread.copies.wait(pending, finish_copy);
}

void cp_async_arrive(u32 bar) {
  Thread& thread = TC_ENTER();
  mbarrier_at(bar).deliveries.push_back({thread.index, Delivery::COPIES, thread.copies.issued()});
}

void cp_async_hold(u32 bar) {
  Thread& thread = TC_ENTER();
  Mbarrier& barrier = mbarrier_at(bar);
  ++barrier.missing_arrivals;
  barrier.deliveries.push_back({thread.index, Delivery::COPIES, thread.copies.issued()});
}

void fence_async_proxy() {
  TC_ENTER();
  fence_mbarrier_init();
  TC_OBSERVE(on_proxy_fence());
}

void tma_prefetch_map(const TensorMap& map) {
  TC_ENTER();
  tensor_of(map);
}

void tma_load(u32 dst, const TensorMap& map, u32 bar, int rank, const int* coordinates) {
  start_load(checked_box(TC_ENTER(), map, dst, rank, coordinates), bar);
}

void tma_multicast(u32 dst, const TensorMap& map, u32 bar, int rank, const int* coordinates) {
  const BoxCopy copy = checked_box(TC_ENTER(), map, dst, rank, coordinates);
  if (block->cluster->size() != 2) fail("a multicast needs a cluster of two blocks");
  start_load(copy, bar);
  const Visit visit(block->rank ^ 1, "a multicast");
  start_load(copy, bar);
}

void tma_store(const TensorMap& map, u32 src, int rank, const int* coordinates, bool adds) {
  Thread& thread = TC_ENTER();
  const int lowest = *std::min_element(coordinates, coordinates + rank);
  if (lowest < 0) fail("a TMA store cannot start at the negative coordinate %d", lowest);
  thread.has_issued = true;
  thread.stores.waiting.push_back(checked_box(thread, map, src, rank, coordinates));
  thread.stores.waiting.back().adds = adds;
  if (adds && tensor_of(map).type == Tensor::BITS) fail("to add, TMA needs a tensor map that names a float type");
  if (Sanitizer* const sanitizer = block->sanitizer) {
    const Stamp stamp = sanitizer->stamp(Kind::TMA_STORE, thread.stores.issued());
    for_each_unit(thread.stores.waiting.back(), [&](char* shared, char* global, u32 inside) {
      if (!inside) return;
      sanitizer->async_access(shared, inside, Kind::TMA_STORE, stamp);
      sanitizer->access(global, UNIT, adds ? Kind::ATOMIC_WRITE : Kind::WRITE, adds ? nullptr : shared);
    });
  }
}

void tma_store_commit() {
  block->current->has_issued = true;
  block->current->stores.commit();
}

void tma_store_wait(int pending) {
  Thread& thread = TC_ENTER();
  TC_OBSERVE(on_wait(Kind::TMA_STORE, thread.stores.awaited(pending)));
  thread.stores.wait(pending, finish_store);
}

}  // namespace tc::emulator
