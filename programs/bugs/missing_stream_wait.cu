// One stream squares numbers while another copies them back, and nothing says which comes first.
//
//     ptxemu run missing_stream_wait.cu --sanitize
//
// On a GPU the small kernel is nearly always done before the copy starts, so the answer is right until it is not.
#include <cstdio>

__global__ void square(int* numbers) {
    numbers[threadIdx.x] = threadIdx.x * threadIdx.x;
}

int main() {
    int *numbers, result[32];
    cudaStream_t computing, copying;
    cudaEvent_t squared;
    cudaMalloc(&numbers, sizeof result);
    cudaStreamCreate(&computing);
    cudaStreamCreate(&copying);
    cudaEventCreate(&squared);

    square<<<1, 32, 0, computing>>>(numbers);
    cudaEventRecord(squared, computing);
    // mend: cudaStreamWaitEvent(copying, squared);
    cudaMemcpyAsync(result, numbers, sizeof result, cudaMemcpyDeviceToHost, copying);
    cudaStreamSynchronize(copying);

    std::printf("31 squared is %d\n", result[31]);
    cudaFree(numbers);
}
