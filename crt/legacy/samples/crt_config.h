/* A port's settings. microrig's runtime ignores the other limits that microTVM had here. */
#ifndef MICRORIG_CRT_CONFIG_H
#define MICRORIG_CRT_CONFIG_H

/* The buffer for one request. Less than 256 counts as 256. */
#define TVM_CRT_MAX_PACKET_SIZE_BYTES 2048
/* The LOG macros above this level do nothing: 0 is errors only, and 3 is everything. */
#define TVM_CRT_LOG_LEVEL 3

#endif
