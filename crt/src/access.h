/* Which memory the host may name. Each function that returns an int gives 0, or -1 and an error. */
#ifndef MICRORIG_ACCESS_H
#define MICRORIG_ACCESS_H

#include "base.h"

void mr_access_reset(void);

/* Opens a tensor that a function returned to the host's copies. */
int mr_expose_tensor(const DLTensor *tensor);
/* Opens the shared mapping, in place of the previous one. */
void mr_expose_shared(void *start, size_t size);
/* Lets the host pass a linked parameter to kernels. Its size is unknown, so never to copies. */
int mr_expose_linked_param(void *address);

int mr_check_range(const void *start, uint64_t size);
/* As mr_check_range, but a linked parameter passes too. */
int mr_check_argument(const void *start, size_t size);

int mr_tensor_bytes(const DLTensor *tensor, size_t *size);
int mr_copy_tensor(const DLTensor *from, const DLTensor *to);

#endif
