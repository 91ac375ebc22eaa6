/* The tensor layout that TVM's generated code expects. */
#ifndef MICRORIG_DLPACK_H
#define MICRORIG_DLPACK_H

#include <stddef.h>
#include <stdint.h>

/* Not an enum, which arm-none-eabi would shrink to one byte. */
typedef int32_t DLDeviceType;
enum { kDLCPU = 1 };

typedef enum { kDLInt, kDLUInt, kDLFloat, kDLOpaqueHandle, kDLBfloat } DLDataTypeCode;

typedef struct DLDevice {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct DLDataType {
  uint8_t code, bits;
  uint16_t lanes;
} DLDataType;

typedef struct DLTensor {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape, *strides; /* The runtime passes dense tensors only: strides is NULL. */
  uint64_t byte_offset;
} DLTensor;

#endif
