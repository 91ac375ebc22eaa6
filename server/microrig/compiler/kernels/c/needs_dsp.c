#if !defined(__ARM_FEATURE_DSP) || !defined(__thumb2__) || defined(__ARM_BIG_ENDIAN)
#error "This model was compiled for a Cortex-M4: it needs little-endian Thumb-2 with the DSP extension. Build it with -mcpu=cortex-m4 -mthumb, or compile it again for your board."
#endif
