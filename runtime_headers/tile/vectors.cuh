// Moves a vector of N neighbouring elements between memory and one thread's registers, in one access.
// The vector is aligned to its size in memory, which is at most 16 bytes.
#pragma once

namespace tc {

// For a vector that is wholly inside its array or wholly outside.
template <int N, class T>
TC_DEVICE void load_if(bool inside, T* registers, const T* memory, T padding) {
  // A bf16 that is shifted out of its word widens in one instruction, and otherwise in two.
  using Word = Choose<is_same<T, bf16>, u32, Bits<T>>;
  constexpr int EACH = sizeof(Word) / sizeof(T);
  Word words[N / EACH];
#pragma unroll
  for (int i = 0; i < N / EACH; ++i) words[i] = Word(bit_cast<Bits<T>>(padding) * (EACH == 2 ? 0x10001u : 1));
  if (inside) hw::load_vector<N * sizeof(T)>(words, memory);
#pragma unroll
  for (int i = 0; i < N; ++i) registers[i] = bit_cast<T>(Bits<T>(words[i / EACH] >> i % EACH * 16));
}

template <int N, class T>
TC_DEVICE void load(T* registers, const T* memory) {
  if constexpr (is_same<T, bf16>) load_if<N>(true, registers, memory, T{});
  else hw::load_vector<N * sizeof(T)>(registers, memory);
}

template <int N, class T>
TC_DEVICE void store(T* memory, const T* registers) {
  hw::store_vector<N * sizeof(T)>(memory, registers);
}

template <int N, class T>
TC_DEVICE void store_if(bool inside, T* memory, const T* registers) {
  if (inside) store<N>(memory, registers);
}

// For a vector of which only the first `count` elements are inside.
template <int N, class T>
TC_DEVICE void load_some(int count, T* registers, const T* memory, T padding) {
  // Narrow elements leave the branch still packed. To take them apart within it would wait for the load there.
  using Word = Choose<N * sizeof(T) % 4 == 0 && sizeof(T) < 4, u32, Bits<T>>;
  constexpr int EACH = sizeof(Word) / sizeof(T), BITS = 8 * sizeof(T);
  Word words[N / EACH] = {};
  if (count == N) {
    hw::load_vector<N * sizeof(T)>(words, memory);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i)
      words[i / EACH] |= Word(bit_cast<Bits<T>>(i < count ? memory[i] : padding)) << i % EACH * BITS;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) registers[i] = bit_cast<T>(Bits<T>(words[i / EACH] >> i % EACH * BITS));
}

template <int N, class T>
TC_DEVICE void store_some(int count, T* memory, const T* registers) {
  if (count == N) return store<N>(memory, registers);
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (i < count) memory[i] = registers[i];
}

// The same three for adding a vector to global memory. Each element's sum is atomic.
template <int N, class T>
TC_DEVICE void add(T* memory, const T* registers) {
  hw::add_vector<atomic::Add, N>(memory, registers);
}

template <int N, class T>
TC_DEVICE void add_if(bool inside, T* memory, const T* registers) {
  if (inside) add<N>(memory, registers);
}

template <int N, class T>
TC_DEVICE void add_some(int count, T* memory, const T* registers) {
  if (count == N) return add<N>(memory, registers);
#pragma unroll
  for (int i = 0; i < N; ++i)
    if (i < count) atomic_add(memory + i, registers[i]);
}

}  // namespace tc
