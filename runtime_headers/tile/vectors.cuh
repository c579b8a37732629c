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

// Adds to N neighbours at any alignment, each atomically. A term of -0.0, or an integer's 0, is not added, and its
// element need not exist. Any threads may call.
template <int N, class T>
TC_DEVICE void add_row(T* memory, const T* terms) {
  const auto add_term = [](T* element, T term) {
    if (bit_cast<Bits<T>>(term) != bit_cast<Bits<T>>(T(-0.0))) atomic_add(element, term);
  };
  if (!hw::is_whole_warp()) {
#pragma unroll
    for (int i = 0; i < N; ++i) add_term(memory + i, terms[i]);
    return;
  }
  // The warp's 32 rows are laid end to end, and each instruction takes the next 32 elements. The barriers keep a
  // thread's terms in order with its other accesses, though other lanes add them.
  hw::sync_warp();
  if constexpr (N == 1) {  // Nothing is dealt out. But lanes that all add to one element would have to take turns.
    T term = terms[0];
    if (hw::ballot(u64(memory) != hw::shuffle(u64(memory), 0)) == 0) {
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) term += hw::shuffle_xor(term, distance);
      if (threadIdx.x % 32 != 0) term = T(-0.0);
    }
    add_term(memory, term);
    return hw::sync_warp();
  }
#pragma unroll(N <= 4 ? N : 1)
  for (int step = 0; step < N; ++step) {
    const u32 element = step * 32 + threadIdx.x % 32, owner = element / N, place = element % N;
    T term = hw::shuffle(terms[0], owner);
#pragma unroll
    for (int i = 1; i < N; ++i) {
      const T other = hw::shuffle(terms[i], owner);
      if (place == i) term = other;
    }
    add_term(hw::global_pointer<T>(hw::shuffle(u64(memory), owner)) + place, term);
  }
  hw::sync_warp();
}

}  // namespace tc
