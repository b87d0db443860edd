/* The workloads with the GPU's structure: a work-item for each thread, local tiles and barriers. */

kernel void saxpy(long n, long unused, global const float *x, global float *y) {
    long i = get_global_id(0);
    if (i < n) y[i] += 2 * x[i];
}

kernel void reduction(long n, long unused, global const int *x, global int *total) {
    local int partial[256];
    int me = get_local_id(0);
    partial[me] = get_global_id(0) < n ? x[get_global_id(0)] : 0;
    for (int stride = 128; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < stride) partial[me] += partial[me + stride];
    }
    if (me == 0) atomic_add(total, partial[0]);
}

kernel void transpose(long rows, long columns, global const float *in, global float *out) {
    local float tile[32][33];
    long x = get_local_id(0), y = get_local_id(1), left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    tile[y][x] = in[(top + y) * columns + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[(left + y) * rows + top + x] = tile[x][y];
}

kernel void histogram(long n, long unused, global const uchar *data, global uint *bins) {
    local uint counts[256];
    int me = get_local_id(0);
    counts[me] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (long i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&counts[data[i]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&bins[me], counts[me]);
}

kernel void gemm(long rows, long n, global const float *a, global const float *b, global float *c) {
    local float left[16][16], right[16][16];
    long x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (long start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}
