// The program that host.py times. With an argument it times its own calls, and prints rows of a table.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

__global__ void count(int* counters) { counters[threadIdx.x] += 1; }

template <class Job> double least_seconds(int repeats, Job job) {
    double least = 1e9;
    for (int round = 0; round < 5; round++) {
        auto started = std::chrono::steady_clock::now();
        for (int i = 0; i < repeats; i++) job();
        cudaDeviceSynchronize();
        least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
    }
    return least / repeats;
}

int main(int argc, char**) {
    int *counters, first = 0, launches = 1;
    cudaMalloc(&counters, 128);
    cudaMemset(counters, 0, 128);
    count<<<1, 32>>>(counters);
    if (argc > 1) {
        int device;
        printf("| `cudaGetDevice` | %.0f µs |\n", 1e6 * least_seconds(5000, [&] { cudaGetDevice(&device); }));
        double launch = least_seconds(1000, [&] { count<<<1, 32>>>(counters), launches++; });
        printf("| A launch of one warp, with its run | %.0f µs |\n", 1e6 * launch);

        std::vector<char> host(64 << 20, 1);
        std::vector<char*> fresh(5);
        for (char*& each : fresh) cudaMalloc(&each, host.size());
        auto copy = [&](const char* what, auto job) {
            printf("| Copying 64 MiB %s | %.1f GB/s |\n", what, host.size() / least_seconds(1, job) / 1e9);
        };
        int next = 0;
        copy("to new device memory", [&] { cudaMemcpy(fresh[next++], host.data(), host.size(), cudaMemcpyDefault); });
        copy("there again", [&] { cudaMemcpy(fresh[0], host.data(), host.size(), cudaMemcpyDefault); });
        copy("back", [&] { cudaMemcpy(host.data(), fresh[0], host.size(), cudaMemcpyDefault); });

        double allocation = least_seconds(1, [&] { void* large; cudaMalloc(&large, 30ull << 30), cudaFree(large); });
        printf("| Allocating and freeing 30 GiB | %.0f ms |\n", 1e3 * allocation);
    }
    cudaMemcpy(&first, counters, 4, cudaMemcpyDeviceToHost);
    return cudaGetLastError() != cudaSuccess || first != launches;
}
