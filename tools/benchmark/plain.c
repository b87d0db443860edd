/* The workloads as one would write them for a CPU: single-threaded, and left to the compiler to vectorise. */
#include <stdint.h>

void saxpy(long n, long unused, const float *restrict x, float *restrict y) {
    for (long i = 0; i < n; i++) y[i] += 2 * x[i];
}

void reduction(long n, long unused, const int *restrict x, int *restrict total) {
    for (long i = 0; i < n; i++) *total += x[i];
}

void transpose(long rows, long columns, const float *restrict in, float *restrict out) {
    for (long top = 0; top < rows; top += 8)
        for (long column = 0; column < columns; column++)
            for (long row = top; row < top + 8; row++) out[column * rows + row] = in[row * columns + column];
}

void histogram(long n, long unused, const uint8_t *restrict data, uint32_t *restrict bins) {
    for (long i = 0; i < n; i++) bins[data[i]]++;
}

/* B is square. The factors have been widened to f32. */
void gemm(long rows, long n, const float *restrict a, const float *restrict b, float *restrict c) {
    for (long row = 0; row < rows; row++)
        for (long k = 0; k < n; k++)
            for (long column = 0; column < n; column++) c[row * n + column] += a[row * n + k] * b[k * n + column];
}
