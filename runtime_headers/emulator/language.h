// CUDA's keywords and built-in variables in plain C++, and the way into a kernel from the runtime.
#pragma once

// With everything inlined into the kernel, any address in its code leads back to a line of the .cu.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)

#define threadIdx (tc::emulator::Dim3{tc::emulator::thread_index(), 0, 0})
#define blockDim (tc::emulator::Dim3{tc::emulator::block_size(), 1, 1})
#define blockIdx (tc::emulator::block_index())
#define gridDim (tc::emulator::grid_size())

#define TC_UNSANITIZED __attribute__((no_sanitize("thread")))

namespace tc::emulator {

template <int... I> struct Indices {};
template <int N, int... I> struct CountTo : CountTo<N - 1, N - 1, I...> {};
template <int... I> struct CountTo<0, I...> : Indices<I...> {};

template <class Kernel> struct Signature;
template <class... Parameters>
struct Signature<void(Parameters...)> {
  using Positions = CountTo<sizeof...(Parameters)>;

  template <int... I>
  TC_UNSANITIZED static void call(void (*kernel)(Parameters...), void* const* arguments, Indices<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
  }

  // The size of each parameter, then 0.
  static constexpr u32 SIZES[] = {sizeof(Parameters)..., 0};
};

}  // namespace tc::emulator

// The emulator adds this to the end of the .cu.
#define TC_EMULATOR_ENTRY(kernel)                                                                        \
  using tc_signature = tc::emulator::Signature<decltype(kernel)>;                                        \
  extern "C" __attribute__((visibility("default"))) void tc_entry(void* const* tc_arguments) {           \
    tc_signature::call(kernel, tc_arguments, tc_signature::Positions());                                 \
  }                                                                                                      \
  extern "C" __attribute__((visibility("default"))) const tc::u32* tc_parameter_sizes() { return tc_signature::SIZES; }
