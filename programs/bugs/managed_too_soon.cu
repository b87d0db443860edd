// The host reads a count from managed memory without waiting for the kernel that makes it.
//
//     ptxemu run managed_too_soon.cu --sanitize
//
// A launch returns at once. With cudaMalloc the copy back would have waited, but managed memory needs no copy.
#include <cstdio>

__global__ void count_odd(int* count) {
    if (threadIdx.x % 2) atomicAdd(count, 1);
}

int main() {
    int* count;
    cudaMallocManaged(&count, sizeof *count);
    *count = 0;

    count_odd<<<1, 64>>>(count);
    // mend: cudaDeviceSynchronize();
    std::printf("%d odd numbers\n", *count);
    cudaFree(count);
}
