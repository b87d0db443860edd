// A matrix product in CUDA C++, with WMMA and cooperative groups. It computes C = A B, and the sum of each row of C.
//
// A is m x k and B is k x n, in halves; C is m x n, in floats. Each size is a multiple of 32. A block of four warps
// makes a 32 x 32 tile of C, and each warp a 16 x 16 quarter of that.
//
// ptxemu: --grid 2,2 --block 128 --arg n=64 --arg k=96
// ptxemu: --arg a=f16:64x96:0.5 --arg b=f16:96x64:3 --arg c=f32:64x64 --arg row_sums=f32:64
// ptxemu: --expect c=144 --expect row_sums=9216

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <mma.h>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

constexpr int TILE = 32;
constexpr int FRAGMENT = 16;

__device__ void load_tile(const cg::thread_block& block, half (&tile)[TILE][TILE], const half* corner, int pitch) {
    for (int i = block.thread_rank(); i < TILE * TILE; i += block.size())
        tile[i / TILE][i % TILE] = corner[i / TILE * pitch + i % TILE];
}

__global__ void wmma_gemm(int n, int k, const half* a, const half* b, float* c, float* row_sums) {
    __shared__ __align__(32) half a_tile[TILE][TILE], b_tile[TILE][TILE];
    __shared__ __align__(32) float c_tile[TILE][TILE];

    const cg::thread_block block = cg::this_thread_block();
    const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    const int row = warp.meta_group_rank() / 2 * FRAGMENT, column = warp.meta_group_rank() % 2 * FRAGMENT;

    // A fragment is a 16 x 16 matrix that is spread over the registers of a warp.
    wmma::fragment<wmma::matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, half, wmma::row_major> a_part;
    wmma::fragment<wmma::matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, half, wmma::row_major> b_part;
    wmma::fragment<wmma::accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float> sum;
    wmma::fill_fragment(sum, 0.0f);

    for (int depth = 0; depth < k; depth += TILE) {
        load_tile(block, a_tile, a + top * k + depth, k);
        load_tile(block, b_tile, b + depth * n + left, n);
        block.sync();
        for (int step = 0; step < TILE; step += FRAGMENT) {
            wmma::load_matrix_sync(a_part, &a_tile[row][step], TILE);
            wmma::load_matrix_sync(b_part, &b_tile[step][column], TILE);
            wmma::mma_sync(sum, a_part, b_part, sum);
        }
        block.sync();  // Without this, a quick warp would overwrite tiles that a slow one still reads.
    }
    wmma::store_matrix_sync(&c_tile[row][column], sum, TILE, wmma::mem_row_major);
    block.sync();

    // Now a warp takes a row at a time, and each lane one element of it.
    for (int i = warp.meta_group_rank(); i < TILE; i += warp.meta_group_size()) {
        const float element = c_tile[i][warp.thread_rank()];
        c[(top + i) * n + left + warp.thread_rank()] = element;
        const float total = cg::reduce(warp, element, cg::plus<float>());
        if (warp.thread_rank() == 0) atomicAdd(&row_sums[top + i], total);
    }
}
