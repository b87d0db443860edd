/* Declares the part of cuBLAS that ptxemu stands in for, on a machine without NVIDIA's headers. */
#pragma once
#pragma GCC system_header
#if __has_include_next(<cublas_v2.h>)
#include_next <cublas_v2.h>
#else

#include <stddef.h>
#include <cuComplex.h>
#include <cuda_runtime.h>
#include <library_types.h>
#ifdef __cplusplus
#include <cuda_bf16.h>
#include <cuda_fp16.h>
extern "C" {
#endif

#define CUBLAS_API_H_
#define CUBLAS_V2_H_
#define CUBLAS_VER_MAJOR (CUDART_VERSION / 1000)
#define CUBLAS_VERSION (CUBLAS_VER_MAJOR * 10000)

typedef struct cublasContext* cublasHandle_t;
typedef cudaDataType cublasDataType_t;
typedef enum {
    CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13, CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_LICENSE_ERROR
} cublasStatus_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_ATOMICS_NOT_ALLOWED, CUBLAS_ATOMICS_ALLOWED } cublasAtomicsMode_t;
typedef enum { CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
               CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 } cublasGemmAlgo_t;
typedef enum {
    CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;
typedef enum {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC,
    CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I, CUBLAS_COMPUTE_32I_PEDANTIC,
    CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;

/* The symbols of the older routines end in _v2. */
#define PTXEMU_PLAIN(name, ...) cublasStatus_t cublas##name(cublasHandle_t, __VA_ARGS__);
#define PTXEMU_V2(name, ...) cublasStatus_t cublas##name(cublasHandle_t, __VA_ARGS__) __asm__("cublas" #name "_v2");

cublasStatus_t cublasCreate(cublasHandle_t*) __asm__("cublasCreate_v2");
cublasStatus_t cublasDestroy(cublasHandle_t) __asm__("cublasDestroy_v2");
cublasStatus_t cublasGetProperty(libraryPropertyType, int*);
const char* cublasGetStatusName(cublasStatus_t);
const char* cublasGetStatusString(cublasStatus_t);
PTXEMU_V2(GetVersion, int*)
PTXEMU_V2(SetWorkspace, void*, size_t)
PTXEMU_V2(SetStream, cudaStream_t)
PTXEMU_V2(GetStream, cudaStream_t*)
PTXEMU_V2(SetPointerMode, cublasPointerMode_t)
PTXEMU_V2(GetPointerMode, cublasPointerMode_t*)
PTXEMU_PLAIN(SetMathMode, cublasMath_t)
PTXEMU_PLAIN(GetMathMode, cublasMath_t*)
PTXEMU_PLAIN(SetAtomicsMode, cublasAtomicsMode_t)
PTXEMU_PLAIN(GetAtomicsMode, cublasAtomicsMode_t*)

#define PTXEMU_COPIES(verb) \
    cublasStatus_t cublas##verb##Vector(int, int, const void*, int, void*, int); \
    cublasStatus_t cublas##verb##Matrix(int, int, int, const void*, int, void*, int); \
    cublasStatus_t cublas##verb##VectorAsync(int, int, const void*, int, void*, int, cudaStream_t); \
    cublasStatus_t cublas##verb##MatrixAsync(int, int, int, const void*, int, void*, int, cudaStream_t);
PTXEMU_COPIES(Set)
PTXEMU_COPIES(Get)

#define PTXEMU_SHAPE cublasOperation_t, cublasOperation_t, int, int, int
#define PTXEMU_GEMMS(X, T) \
    PTXEMU_PLAIN(X##gemmBatched, PTXEMU_SHAPE, const T*, const T* const[], int, const T* const[], int, const T*, \
                 T* const[], int, int) \
    PTXEMU_PLAIN(X##gemmStridedBatched, PTXEMU_SHAPE, const T*, const T*, int, long long, const T*, int, long long, \
                 const T*, T*, int, long long, int)
/* X and x are the letter of the type T. Its magnitudes are of type R, and routines that give one begin with Y. */
#define PTXEMU_ROUTINES(X, x, T, Y, R) \
    PTXEMU_GEMMS(X, T) \
    PTXEMU_V2(X##gemm, PTXEMU_SHAPE, const T*, const T*, int, const T*, int, const T*, T*, int) \
    PTXEMU_V2(X##gemv, cublasOperation_t, int, int, const T*, const T*, int, const T*, int, const T*, T*, int) \
    PTXEMU_V2(X##axpy, int, const T*, const T*, int, T*, int) \
    PTXEMU_V2(X##copy, int, const T*, int, T*, int) \
    PTXEMU_V2(X##swap, int, T*, int, T*, int) \
    PTXEMU_V2(X##scal, int, const T*, T*, int) \
    PTXEMU_V2(X##rot, int, T*, int, T*, int, const R*, const T*) \
    PTXEMU_V2(I##x##amax, int, const T*, int, int*) \
    PTXEMU_V2(I##x##amin, int, const T*, int, int*) \
    PTXEMU_V2(Y##asum, int, const T*, int, R*) \
    PTXEMU_V2(Y##nrm2, int, const T*, int, R*)
#define PTXEMU_DOT(name, T) PTXEMU_V2(name, int, const T*, int, const T*, int, T*)
#define PTXEMU_REAL(X, x, T) \
    PTXEMU_ROUTINES(X, x, T, X, T) PTXEMU_DOT(X##dot, T) \
    PTXEMU_V2(X##rotg, T*, T*, T*, T*) \
    PTXEMU_V2(X##rotm, int, T*, int, T*, int, const T*)
#define PTXEMU_COMPLEX(X, x, T, Y, y, R) \
    PTXEMU_ROUTINES(X, x, T, Y##x, R) PTXEMU_DOT(X##dotu, T) PTXEMU_DOT(X##dotc, T) \
    PTXEMU_V2(X##y##scal, int, const R*, T*, int) \
    PTXEMU_V2(X##y##rot, int, T*, int, T*, int, const R*, const R*)
PTXEMU_REAL(S, s, float)
PTXEMU_REAL(D, d, double)
PTXEMU_COMPLEX(C, c, cuComplex, S, s, float)
PTXEMU_COMPLEX(Z, z, cuDoubleComplex, D, d, double)

PTXEMU_PLAIN(SgemmEx, PTXEMU_SHAPE, const float*, const void*, cudaDataType, int, const void*, cudaDataType, int,
             const float*, void*, cudaDataType, int)
#define PTXEMU_GEMMS_EX(Compute) \
    PTXEMU_PLAIN(GemmEx, PTXEMU_SHAPE, const void*, const void*, cudaDataType, int, const void*, cudaDataType, int, \
                 const void*, void*, cudaDataType, int, Compute, cublasGemmAlgo_t) \
    PTXEMU_PLAIN(GemmBatchedEx, PTXEMU_SHAPE, const void*, const void* const[], cudaDataType, int, \
                 const void* const[], cudaDataType, int, const void*, void* const[], cudaDataType, int, int, Compute, \
                 cublasGemmAlgo_t) \
    PTXEMU_PLAIN(GemmStridedBatchedEx, PTXEMU_SHAPE, const void*, const void*, cudaDataType, int, long long, \
                 const void*, cudaDataType, int, long long, const void*, void*, cudaDataType, int, long long, int, \
                 Compute, cublasGemmAlgo_t)

#ifndef __cplusplus
PTXEMU_GEMMS_EX(cublasComputeType_t)
#else
PTXEMU_GEMMS(H, __half)
PTXEMU_PLAIN(Hgemm, PTXEMU_SHAPE, const __half*, const __half*, int, const __half*, int, const __half*, __half*, int)
}

/* Older programs name a type of data where the kind of arithmetic belongs. This is passed as the enum is. */
struct ptxemu_compute_type {
    cublasComputeType_t value;
    ptxemu_compute_type(cublasComputeType_t given) : value(given) {}
    ptxemu_compute_type(cudaDataType data)
        : value(data == CUDA_R_16F                         ? CUBLAS_COMPUTE_16F
                : data == CUDA_R_32I                       ? CUBLAS_COMPUTE_32I
                : data == CUDA_R_32F || data == CUDA_C_32F ? CUBLAS_COMPUTE_32F
                : data == CUDA_R_64F || data == CUDA_C_64F ? CUBLAS_COMPUTE_64F
                                                           : cublasComputeType_t()) {}
};
extern "C" {
PTXEMU_GEMMS_EX(ptxemu_compute_type)
}
#endif
#endif
