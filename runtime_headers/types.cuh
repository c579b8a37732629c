// The scalar types, and what can be asked about them at compile time.
#pragma once

#ifdef __CUDACC__
#define TC_DEVICE __device__ __forceinline__
#define TC_OUT_OF_LINE __device__ __noinline__
#else
#define TC_DEVICE inline __attribute__((always_inline))
#define TC_OUT_OF_LINE inline
#endif

namespace tc {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

// How a float spends its bits: a sign, then the exponent, then FRACTION bits. Magnitudes above LARGEST are not finite.
template <int Fraction, int Bias, u64 Largest, bool HasInfinity = true>
struct FloatFormat {
  static constexpr int FRACTION = Fraction, BIAS = Bias;
  static constexpr u64 LARGEST = Largest;
  static constexpr bool IS_FLOAT = true, HAS_INFINITY = HasInfinity;
};
template <class T> struct Format { static constexpr bool IS_FLOAT = false; };
template <> struct Format<double> : FloatFormat<52, 1023, 0x7FEFFFFFFFFFFFFF> {};
template <> struct Format<float> : FloatFormat<23, 127, 0x7F7FFFFF> {};

// A narrow float is bare bits and a format. From those, narrow.cuh and cast.cuh give it conversions and operators.
struct f16 { u16 bits; };
template <> struct Format<f16> : FloatFormat<10, 15, 0x7BFF> {};
struct bf16 { u16 bits; };
template <> struct Format<bf16> : FloatFormat<7, 127, 0x7F7F> {};
struct e4m3 { u8 bits; };
template <> struct Format<e4m3> : FloatFormat<3, 7, 0x7E, false> {};
struct e5m2 { u8 bits; };
template <> struct Format<e5m2> : FloatFormat<2, 15, 0x7B> {};

// These have only conversions. e8m0 is a power of two, with no sign; the others use the low half of their byte.
struct e8m0 { u8 bits; };
template <> struct Format<e8m0> : FloatFormat<0, 127, 0xFE, false> {};
struct e2m1 { u8 bits; };
template <> struct Format<e2m1> : FloatFormat<1, 1, 0x7, false> {};
struct i4 { u8 bits; };
struct u4 { u8 bits; };

// Names the matrix instructions that read a float and ignore the low 13 bits of its fraction.
struct tf32;

// A CUtensorMap. A kernel takes it by value, as `const __grid_constant__`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T, class... Types> constexpr bool is_one_of = (is_same<T, Types> || ...);

template <class T> constexpr bool is_float = Format<T>::IS_FLOAT;
template <class T> constexpr bool is_narrow_float = is_float<T> && !is_one_of<T, float, double>;
template <class T> constexpr bool is_signed_integer = is_one_of<T, i8, i16, int, long, i64>;

namespace detail {
template <bool Condition, class Yes, class No> struct Choose { using Type = Yes; };
template <class Yes, class No> struct Choose<false, Yes, No> { using Type = No; };
template <bool Condition, class T> struct Require {};
template <class T> struct Require<true, T> { using Type = T; };
}  // namespace detail

template <bool Condition, class Yes, class No> using Choose = typename detail::Choose<Condition, Yes, No>::Type;

// T, in an overload that exists only if the condition holds. A parameter of this type takes no part in deduction.
template <bool Condition, class T> using Require = typename detail::Require<Condition, T>::Type;

// The unsigned integer as wide as T.
template <class T>
using Bits = Choose<sizeof(T) == 1, u8, Choose<sizeof(T) == 2, u16, Choose<sizeof(T) == 4, u32, u64>>>;

// What the matrix instructions add their products into.
template <class T> using Accumulator = Choose<is_same<T, i8>, int, float>;

template <class To, class From>
TC_DEVICE To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
  To result;
#ifdef __CUDACC__
  memcpy(&result, &x, sizeof(To));
#else
  __builtin_memcpy(&result, &x, sizeof(To));
#endif
  return result;
}

template <class T> constexpr Bits<T> SIGN_BIT = Bits<T>(1) << (8 * sizeof(T) - 1);

// e4m3 has no infinity, and gives its largest number.
template <class T>
TC_DEVICE T infinity() {
  return bit_cast<T>(Bits<T>(Format<T>::LARGEST + Format<T>::HAS_INFINITY));
}

template <class T>
TC_DEVICE T nan() {
  return bit_cast<T>(Bits<T>((Format<T>::LARGEST + 1) | 1ull << Format<T>::FRACTION >> 1));
}

}  // namespace tc
