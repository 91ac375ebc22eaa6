#if !defined(__ARM_FEATURE_MVE) || defined(__ARM_BIG_ENDIAN)
#error "This model was compiled for a Cortex-M55: it needs little-endian Helium. Build it with -mcpu=cortex-m55 -mfloat-abi=hard, or compile it again for your board."
#endif
