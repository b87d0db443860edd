/* Declares the part of cuBLASLt that ptxemu stands in for, on a machine without NVIDIA's headers. */
#pragma once
#pragma GCC system_header
#if __has_include_next(<cublasLt.h>)
#include_next <cublasLt.h>
#else

#include <cublas_v2.h>
#ifdef __cplusplus
extern "C" {
#endif

typedef struct cublasLtContext* cublasLtHandle_t;
cublasStatus_t cublasLtCreate(cublasLtHandle_t*);
cublasStatus_t cublasLtDestroy(cublasLtHandle_t);
size_t cublasLtGetVersion(void);
cublasStatus_t cublasLtGetProperty(libraryPropertyType, int*);
const char* cublasLtGetStatusName(cublasStatus_t);
const char* cublasLtGetStatusString(cublasStatus_t);

#ifdef __cplusplus
}
#endif
#endif
