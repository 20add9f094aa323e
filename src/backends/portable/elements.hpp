#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include <type_traits>

#include "backends/portable/lanes.hpp"

// How kernels read and write tensors, always as floats. `Elements` takes any tensor. A kernel whose
// speed matters is a template over its access, and gets `Packs` where the tensors allow it.
namespace doppio::portable {

class Elements;

/// Elements of a known type, in whole and aligned groups of lanes. Null for an absent operand.
template <class T>
class Packs {
 public:
  template <class Other>
  using Of = Packs<Other>;

  DOPPIO_INLINE explicit Packs(T* data) : data_(data) {}
  explicit Packs(const Elements& elements);

  DOPPIO_INLINE explicit operator bool() const { return data_ != nullptr; }
  DOPPIO_INLINE Packs from(int64_t at) const { return Packs(data_ + at); }
  /// Lets a CPU fetch an element that will soon be wanted. It need not exist.
  DOPPIO_INLINE void expect([[maybe_unused]] int64_t at) const {
#ifndef __CUDACC__
    __builtin_prefetch(data_ + at);
#endif
  }

  template <int N>
  DOPPIO_INLINE static bool suits(const T* at) {
#ifdef __CUDA_ARCH__
    return reinterpret_cast<uintptr_t>(at) % alignof(Pack<N>) == 0;
#else
    return at != nullptr;
#endif
  }

  template <int N>
  DOPPIO_INLINE Lanes<N> load(int64_t at, int /*count*/) const {
    Lanes<N> result;
#ifdef __CUDA_ARCH__
    const auto pack = *reinterpret_cast<const Pack<N>*>(data_ + at);
    DOPPIO_FOR_LANES(i, N) result[i] = static_cast<float>(pack.element[i]);
#else
    if constexpr (requires { result.move(data_, data_); }) {
      result.move(data_ + at, result.lane);
    } else {
      DOPPIO_FOR_LANES(i, N) result[i] = static_cast<float>(data_[at + i]);
    }
#endif
    return result;
  }

  template <int N>
  DOPPIO_INLINE void store(int64_t at, const Lanes<N>& values, int /*count*/) const {
#ifdef __CUDA_ARCH__
    Pack<N> pack;
    DOPPIO_FOR_LANES(i, N) pack.element[i] = static_cast<T>(values[i]);
    if constexpr (N == 4 && sizeof(T) > 1) {
      // As one number, or the compiler takes it apart to share a store with `Elements`' other
      // paths.
      using Word = std::conditional_t<sizeof(T) == 4, __uint128_t, uint64_t>;
      Word word;
      memcpy(&word, &pack, sizeof word);
      *reinterpret_cast<Word*>(data_ + at) = word;
    } else {
      *reinterpret_cast<Pack<N>*>(data_ + at) = pack;
    }
#else
    T* const to = data_ + at;
    if constexpr (requires { values.move(to, to); }) {
      values.move(values.lane, to);
    } else {
      DOPPIO_FOR_LANES(i, N) to[i] = static_cast<T>(values[i]);
    }
#endif
  }

 private:
  /// What a GPU moves in one instruction.
  template <int N>
  struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T element[N];
  };

  T* data_;
};

/// Elements of whatever type, at any stride. Null for an absent operand.
class Elements {
 public:
  template <class Other>
  using Of = Elements;

  Elements() = default;
  DOPPIO_INLINE Elements(void* data, Type type) : data_(data), type_(type) {}

  DOPPIO_INLINE explicit operator bool() const { return data_ != nullptr; }
  DOPPIO_INLINE void expect(int64_t /*at*/) const {}
  void* data() const { return data_; }
  DOPPIO_INLINE Elements from(int64_t at) const {
    return {static_cast<std::byte*>(data_) + at * size_of(type_), type_};
  }
  /// For elements that are known to be fp32, so that the compiler drops the other types.
  DOPPIO_INLINE Elements as_f32() const { return {data_, Type::f32}; }

  DOPPIO_INLINE float operator[](int64_t at) const { return load<1>(at, 1)[0]; }
  DOPPIO_INLINE void set(int64_t at, float value) const { store(at, Lanes<1>{{value}}, 1); }

  /// `count` elements, `stride` apart. Unless that is 0, the other lanes are zeros.
  template <int N>
  DOPPIO_INLINE Lanes<N> load(int64_t at, int count, int64_t stride = 1) const {
    Lanes<N> result;
    with_pointer(at, [&](auto* from) { result = load_from<N>(from, count, stride); });
    return result;
  }

  template <int N>
  DOPPIO_INLINE void store(int64_t at, const Lanes<N>& values, int count,
                           int64_t stride = 1) const {
    with_pointer(at, [&](auto* to) { store_to(to, values, count, stride); });
  }

 private:
  template <class Action>
  DOPPIO_INLINE void with_pointer(int64_t at, const Action& action) const {
#ifdef __CUDA_ARCH__
    if (type_ == Type::f16) return action(static_cast<__half*>(data_) + at);
    if (type_ == Type::bf16) return action(static_cast<__nv_bfloat16*>(data_) + at);
#endif
    if (type_ == Type::u8) return action(static_cast<uint8_t*>(data_) + at);
    action(static_cast<float*>(data_) + at);
  }

  template <int N, class T>
  DOPPIO_INLINE static bool is_packed(const T* at, int count, int64_t stride) {
    return N == 1 || (count == N && stride == 1 && Packs<T>::template suits<N>(at));
  }

  template <int N, class T>
  DOPPIO_INLINE static Lanes<N> load_from(T* from, int count, int64_t stride) {
    if (stride == 0) return Lanes<N>::all(static_cast<float>(*from));
    if (is_packed<N>(from, count, stride)) return Packs<T>(from).template load<N>(0, N);
    Lanes<N> result;
#ifndef __CUDA_ARCH__
    if (stride == 1) {  // A masked load.
      DOPPIO_FOR_LANES(i, N) result[i] = i < count ? static_cast<float>(from[i]) : 0;
      return result;
    }
#endif
    DOPPIO_FOR_LANES(i, N) result[i] = i < count ? static_cast<float>(from[i * stride]) : 0;
    return result;
  }

  template <int N, class T>
  DOPPIO_INLINE static void store_to(T* to, const Lanes<N>& values, int count, int64_t stride) {
    if (is_packed<N>(to, count, stride)) return Packs<T>(to).store(0, values, N);
#ifndef __CUDA_ARCH__
    if (std::is_same_v<T, float> && N == 16 && stride == 1) {
      for (int piece = N / 2; piece > 0; piece /= 2) {
        const int at = count & -2 * piece;
        if (count & piece) __builtin_memcpy(to + at, values.lane + at, sizeof(float) * piece);
      }
      return;
    }
#endif
    DOPPIO_FOR_LANES(i, N) {
      if (i < count) to[i * stride] = static_cast<T>(values[i]);
    }
  }

  void* data_ = nullptr;
  Type type_ = Type::f32;
};

template <class T>
Packs<T>::Packs(const Elements& elements) : data_(static_cast<T*>(elements.data())) {}

}  // namespace doppio::portable
