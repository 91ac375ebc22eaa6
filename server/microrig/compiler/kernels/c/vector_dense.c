/* Adds the products of two values of a patch with the weights of 16 channels, [channel][2]. */
#if defined(__AVX2__)
/* The built-in and these types stand in for <immintrin.h>, which is slow to compile. */
typedef int16_t microrig_i16x16 __attribute__((vector_size(32)));
typedef int32_t microrig_i32x8 __attribute__((vector_size(32)));
typedef struct { microrig_i32x8 halves[2]; } microrig_sums;
enum { microrig_tile_pixels = 4 };

MICRORIG_INLINE microrig_i16x16 microrig_widen(const int8_t* bytes) {
  /* gcc splits __builtin_convertvector into four instructions. */
  microrig_i16x16 wide;
  __asm__("vpmovsxbw {%1, %0|%0, %1}" : "=x"(wide) : "m"(*(const int8_t(*)[16])bytes));
  return wide;
}

MICRORIG_INLINE void microrig_add_pair(microrig_sums* sums, const int8_t* values,
                                       const int8_t* weights) {
  int32_t pair;
  __builtin_memcpy(&pair, values, sizeof pair);
  const microrig_i16x16 pairs = (microrig_i16x16)((microrig_i32x8){0} + pair);
  sums->halves[0] += __builtin_ia32_pmaddwd256(pairs, microrig_widen(weights));
  sums->halves[1] += __builtin_ia32_pmaddwd256(pairs, microrig_widen(weights + 16));
}
#else
typedef struct { int32_t lanes[16]; } microrig_sums;
enum { microrig_tile_pixels = 2 }; /* Narrower registers hold no more sums. */

MICRORIG_INLINE void microrig_add_pair(microrig_sums* sums, const int8_t* values,
                                       const int8_t* weights) {
  const microrig_wide* pair = (const void*)values;
  _Pragma("GCC unroll 1")
  for (int lane = 0; lane < 16; ++lane) {
    sums->lanes[lane] +=
        (int16_t)(pair[0] * weights[2 * lane]) + (int16_t)(pair[1] * weights[2 * lane + 1]);
  }
}
#endif

MICRORIG_INLINE void microrig_vector_tile(const microrig_vector_layer* layer,
                                          const int8_t* patches, int8_t* out, int pixels) {
  const int8_t* weights = layer->weights;
  for (int32_t first = 0; first < layer->channels; first += 16) {
    microrig_sums sums[microrig_tile_pixels];
    int32_t results[microrig_tile_pixels][16];
    MICRORIG_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) sums[pixel] = (microrig_sums){0};
    for (int32_t index = 0; index < layer->depth; index += 2, weights += 32) {
      MICRORIG_UNROLL
      for (int pixel = 0; pixel < pixels; ++pixel) {
        microrig_add_pair(&sums[pixel], patches + pixel * layer->step + 2 * index, weights);
      }
    }
    MICRORIG_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const microrig_sums finished = sums[pixel];
      __builtin_memcpy(results[pixel], &finished, sizeof finished);
    }
    _Pragma("GCC unroll 1")
    for (int pixel = 0; pixel < pixels; ++pixel) {
      microrig_vector_store(layer, first, results[pixel], out + pixel * layer->out_step);
    }
  }
}

static __attribute__((noinline)) void microrig_vector_dense(const void* patches, int8_t* out,
                                                            int32_t pixels, const void* constants) {
  const microrig_vector_layer layer = *(const microrig_vector_layer*)constants;
  const int8_t* x = patches;
  int32_t done = 0;
  for (; done + microrig_tile_pixels <= pixels; done += microrig_tile_pixels) {
    microrig_vector_tile(&layer, x + done * layer.step, out + done * layer.out_step,
                         microrig_tile_pixels);
  }
  for (; done < pixels; ++done) {
    microrig_vector_tile(&layer, x + done * layer.step, out + done * layer.out_step, 1);
  }
}
