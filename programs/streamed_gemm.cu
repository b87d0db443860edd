// Two streams, an event between them, and cuBLAS as the reference for a tiled product.
//
//     ptxemu run streamed_gemm.cu
//     ptxemu run streamed_gemm.cu -D FORGET_TO_WAIT    a bug that a GPU often hides
//
// Work in one stream runs in order, and nothing orders two streams unless the program does. ptxemu runs all work as
// late as those rules allow, so with the wait left out, the product reads its factors before they have arrived.
//
//     copying:    copy A, copy B, record `arrived`
//     computing:                                   wait for `arrived`, product, cuBLAS, copy both back
#include <cublas_v2.h>

#include <cstdio>

constexpr int SIZE = 64, TILE = 16;
constexpr int COUNT = SIZE * SIZE, BYTES = COUNT * sizeof(float);

// Each block makes one tile of C. Its threads fetch a tile of A and of B together, and each then uses a row and a column.
__global__ void product(const float* a, const float* b, float* c) {
    __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float total = 0;
    for (int start = 0; start < SIZE; start += TILE) {
        tile_a[y][x] = a[row * SIZE + start + x];
        tile_b[y][x] = b[(start + y) * SIZE + column];
        __syncthreads();  // The tiles are whole.
        for (int k = 0; k < TILE; k++) total += tile_a[y][k] * tile_b[k][x];
        __syncthreads();  // Nobody reads them any more.
    }
    c[row * SIZE + column] = total;
}

// A matrix on both sides. The host's is pinned, since only then can a copy go on after its call has returned.
struct Matrix {
    float *host, *device;
    Matrix() { cudaMallocHost(&host, BYTES), cudaMalloc(&device, BYTES); }
    ~Matrix() { cudaFreeHost(host), cudaFree(device); }
    void upload(cudaStream_t stream) { cudaMemcpyAsync(device, host, BYTES, cudaMemcpyHostToDevice, stream); }
    void download(cudaStream_t stream) { cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, stream); }
};

int main() {
    // Sums of small integers are exact in any order, so the two results can be compared for equality.
    Matrix a, b, ours, reference;
    for (int i = 0; i < COUNT; i++) a.host[i] = i % 7 - 3, b.host[i] = i % 5 - 2;

    cudaStream_t copying, computing;
    cudaEvent_t arrived;
    cublasHandle_t blas;
    cudaStreamCreate(&copying);
    cudaStreamCreate(&computing);
    cudaEventCreate(&arrived);
    cublasCreate(&blas);
    cublasSetStream(blas, computing);

    a.upload(copying);
    b.upload(copying);
    cudaEventRecord(arrived, copying);
#ifndef FORGET_TO_WAIT
    cudaStreamWaitEvent(computing, arrived);  // The stream waits, and the host does not.
#endif
    product<<<dim3(SIZE / TILE, SIZE / TILE), dim3(TILE, TILE), 0, computing>>>(a.device, b.device, ours.device);

    // cuBLAS stores matrices by columns, and so sees ours transposed. B'A' is (AB)', so the factors change places.
    const float one = 1, zero = 0;
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, SIZE, SIZE, SIZE, &one, b.device, SIZE, a.device, SIZE, &zero,
                reference.device, SIZE);
    ours.download(computing);
    reference.download(computing);
    cudaError_t code = cudaStreamSynchronize(computing);

    int wrong = 0;
    for (int i = 0; i < COUNT; i++) wrong += ours.host[i] != reference.host[i];
    std::printf("%s; %d of %d elements differ from cuBLAS\n", cudaGetErrorName(code), wrong, COUNT);

    cublasDestroy(blas);
    cudaEventDestroy(arrived);
    cudaStreamDestroy(copying);
    cudaStreamDestroy(computing);
    return code != cudaSuccess || wrong != 0;
}
