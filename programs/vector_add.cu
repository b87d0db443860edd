// A whole CUDA program: the host allocates, copies, launches and checks.
//
//     ptxemu run vector_add.cu              builds it and runs it
//     ptxemu run vector_add.cu -- 100000    with another length
//
// It has a `main` and no launch comment, so `run` treats it as nvcc and a GPU would.
#include <cstdio>
#include <cstdlib>
#include <vector>

// Every call of the runtime returns a code. A kernel's fault shows only in a later one, once the host has waited.
static void check(cudaError_t code, const char* what) {
    if (code == cudaSuccess) return;
    std::fprintf(stderr, "%s failed: %s\n", what, cudaGetErrorString(code));
    std::exit(1);
}

// One thread for each element. The last block may reach past the end: delete the `if` to see that reported.
__global__ void add(const float* a, const float* b, float* sum, int length) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < length) sum[i] = a[i] + b[i];
}

int main(int argc, char** argv) {
    int length = argc > 1 ? std::atoi(argv[1]) : 1000;
    if (length < 1) return std::fprintf(stderr, "the length must be positive\n"), 2;
    size_t bytes = length * sizeof(float);

    std::vector<float> a(length), b(length), sum(length);
    for (int i = 0; i < length; i++) a[i] = i % 1000, b[i] = 0.5f * (i % 7);

    // The GPU has memory of its own. The host may pass these pointers on, but never follow them.
    float *device_a, *device_b, *device_sum;
    check(cudaMalloc(&device_a, bytes), "allocating");
    check(cudaMalloc(&device_b, bytes), "allocating");
    check(cudaMalloc(&device_sum, bytes), "allocating");
    check(cudaMemcpy(device_a, a.data(), bytes, cudaMemcpyHostToDevice), "copying in");
    check(cudaMemcpy(device_b, b.data(), bytes, cudaMemcpyHostToDevice), "copying in");

    // A launch only joins a queue, and returns at once. What can go wrong here is its shape.
    int threads = 256, blocks = (length + threads - 1) / threads;
    add<<<blocks, threads>>>(device_a, device_b, device_sum, length);
    check(cudaGetLastError(), "launching");

    // This copy is behind the kernel in that queue, and the host waits for it.
    check(cudaMemcpy(sum.data(), device_sum, bytes, cudaMemcpyDeviceToHost), "copying out");

    int wrong = 0;
    for (int i = 0; i < length; i++) wrong += sum[i] != a[i] + b[i];
    std::printf("%d sums in %d blocks, %d wrong\n", length, blocks, wrong);

    for (float* each : {device_a, device_b, device_sum}) check(cudaFree(each), "freeing");
    return wrong != 0;
}
