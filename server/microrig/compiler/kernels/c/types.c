#include <stdint.h>

/* The arena is an array of bytes, so wider views of it must be allowed to alias. */
typedef int16_t __attribute__((may_alias)) microrig_wide;
typedef uint32_t __attribute__((may_alias)) microrig_word;
typedef int32_t __attribute__((may_alias)) microrig_sum;

/* Copies one or more pixels, `from_step` bytes apart, to scratch. */
typedef void microrig_stage(const int8_t* from, int32_t from_step, void* to, int32_t pixels);

/* Makes one or more output pixels, each from its own patch of input. */
typedef void microrig_arithmetic(const void* patches, int8_t* out, int32_t pixels,
                                 const void* constants);

#define MICRORIG_INLINE static inline __attribute__((always_inline, unused))
#define MICRORIG_UNROLL _Pragma("GCC unroll 16")
