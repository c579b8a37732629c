// One operation under the host's own rounding mode.
#include <fenv.h>

#include <cmath>

#include "block.h"

namespace tc::emulator {
namespace {

// Operands and result are volatile, or the compiler would move the operation past the change of mode.
template <class T>
T in_direction(Arithmetic kind, Rounding direction, volatile T a, volatile T b, volatile T c) {
  constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
  volatile T result = 0;
  fesetround(MODES[int(direction)]);
  switch (kind) {
    case Arithmetic::ADD: result = a + b; break;
    case Arithmetic::MUL: result = a * b; break;
    case Arithmetic::DIV: result = a / b; break;
    case Arithmetic::SQRT: result = std::sqrt(T(a)); break;
    case Arithmetic::FMA: result = std::fma(T(a), T(b), T(c)); break;
  }
  fesetround(FE_TONEAREST);
  return result;
}

}  // namespace

float rounded(Arithmetic kind, Rounding direction, float a, float b, float c) {
  return in_direction<float>(kind, direction, a, b, c);
}

double rounded(Arithmetic kind, Rounding direction, double a, double b, double c) {
  return in_direction<double>(kind, direction, a, b, c);
}

}  // namespace tc::emulator
