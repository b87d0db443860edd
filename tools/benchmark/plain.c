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

static long clamped(long index, long count) { return index < 0 ? 0 : index < count ? index : count - 1; }

void blur(long rows, long columns, const uint8_t *restrict in, uint8_t *restrict out) {
    for (long y = 0; y < rows; y++)
        for (long x = 0; x < columns; x++) {
            int sum = 0;
            for (int down = -1; down <= 1; down++)
                for (int right = -1; right <= 1; right++)
                    sum += in[clamped(y + down, rows) * columns + clamped(x + right, columns)];
            out[y * columns + x] = sum / 9;
        }
}

void scan(long n, long unused, const int *restrict in, int *restrict out) {
    for (long start = 0; start < n; start += 256)
        for (int i = 0, sum = 0; i < 256; i++) out[start + i] = sum += in[start + i];
}

void sort_rows(long rows, long columns, const int *restrict in, int *restrict out) {
    for (long start = 0; start < rows * columns; start += columns)
        for (long count = 0; count < columns; count++) {
            int *row = out + start, next = in[start + count];
            long place = count;
            for (; place > 0 && row[place - 1] > next; place--) row[place] = row[place - 1];
            row[place] = next;
        }
}

void search(long n, long unused, const int *restrict keys, const int *restrict sorted, int *restrict places) {
    for (long i = 0; i < n; i++) {
        int low = 0, high = 5000;
        while (low < high) {
            int middle = (low + high) / 2;
            if (sorted[middle] < keys[i]) low = middle + 1;
            else high = middle;
        }
        places[i] = low;
    }
}

void gcd(long n, long unused, const int *restrict in, int *restrict out) {
    for (long i = 0; i < n; i++) {
        int a = in[i], b = i + 1;
        while (b != 0) {
            int rest = a % b;
            a = b, b = rest;
        }
        out[i] = a;
    }
}

void column_sums(long rows, long columns, const float *restrict in, float *restrict totals) {
    for (long row = 0; row < rows; row++)
        for (long column = 0; column < columns; column++) totals[column] += in[row * columns + column];
}
