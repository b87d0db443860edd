/* Kernels as people write them, with no thought for an emulator. The same text is CUDA C++ and OpenCL C. */

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define FUNCTION __device__ __noinline__
#define GLOBAL
#define SHARED __shared__
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define BARRIER __syncthreads()
#define ADD_ATOMICALLY atomicAdd
#else
#define KERNEL kernel void
#define FUNCTION
#define GLOBAL global
#define SHARED local
#define X get_global_id(0)
#define Y get_global_id(1)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
void ADD_ATOMICALLY(global float *total, float term) {
    volatile global int *bits = (volatile global int *)total;
    for (int old = atomic_or(bits, 0), seen; (seen = atomic_cmpxchg(bits, old, as_int(as_float(old) + term))) != old;)
        old = seen;
}
#endif

/* Blocks of 16 x 16 on bytes, clamped at the edges. */
KERNEL blur(int rows, int columns, GLOBAL const unsigned char *in, GLOBAL unsigned char *out) {
    int x = X, y = Y, sum = 0;
    for (int down = -1; down <= 1; down++)
        for (int right = -1; right <= 1; right++)
            sum += in[min(max(y + down, 0), rows - 1) * columns + min(max(x + right, 0), columns - 1)];
    out[y * columns + x] = sum / 9;
}

/* A barrier at every step. */
KERNEL scan(int n, int unused, GLOBAL const int *in, GLOBAL int *out) {
    SHARED int sums[256];
    int me = X % 256;
    sums[me] = in[X];
    for (int distance = 1; distance < 256; distance *= 2) {
        BARRIER;
        int earlier = me >= distance ? sums[me - distance] : 0;
        BARRIER;
        sums[me] += earlier;
    }
    out[X] = sums[me];
}

/* An array in local memory, indexed at run time. */
KERNEL sort_rows(int rows, int columns, GLOBAL const int *in, GLOBAL int *out) {
    int row[16], start = X * columns;
    for (int count = 0; count < columns; count++) {
        int next = in[start + count], place = count;
        for (; place > 0 && row[place - 1] > next; place--) row[place] = row[place - 1];
        row[place] = next;
    }
    for (int index = 0; index < columns; index++) out[start + index] = row[index];
}

/* A call, and loads from anywhere. */
FUNCTION int lower_bound(GLOBAL const int *sorted, int count, int key) {
    int low = 0, high = count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted[middle] < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

KERNEL search(int n, int unused, GLOBAL const int *keys, GLOBAL const int *sorted, GLOBAL int *places) {
    places[X] = lower_bound(sorted, 5000, keys[X]);
}

/* A loop that each lane leaves at its own time. */
KERNEL gcd(int n, int unused, GLOBAL const int *in, GLOBAL int *out) {
    int a = in[X], b = X + 1;
    while (b != 0) {
        int rest = a % b;
        a = b, b = rest;
    }
    out[X] = a;
}

/* Floating-point atomics. Each thread takes 32 rows. */
KERNEL column_sums(int rows, int columns, GLOBAL const float *in, GLOBAL float *totals) {
    float sum = 0;
    for (int row = Y * 32; row < Y * 32 + 32; row++) sum += in[row * columns + X];
    ADD_ATOMICALLY(&totals[X], sum);
}
