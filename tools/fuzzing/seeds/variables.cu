// Variables of many types, in a kernel, an inlined call and a real one.
// ptxemu: -G --grid 2 --block 32 --shared-mem 128 --arg x=f32:64:random --arg out=f32:8x8
#define TILE (4 + 4)
#define LOOP LOOP
constexpr int LIMIT = TILE * 3;
enum class Mode { Near, Far = 5 };
struct Base { int id; };
struct Empty {};
struct Node : Base { float low; int signs : 5; unsigned bits : 11; Node* next; short values[3]; Empty none; };
__device__ int counter = 3;
__constant__ float table[2] = {1.5f, 2.5f};
namespace space { __device__ double inner = 0.1; }

__device__ __forceinline__ float twice(const float& f) { float sum = f + f; return sum; }
__device__ __noinline__ float scaled(Node* node, float f) { return twice(f) * node->low; }

__global__ void variables(const float* x, float* out) {
    __shared__ float tile[4][TILE];
    extern __shared__ int dynamic[];
    int t = threadIdx.x;
    bool flag = t % 3;
    float f = x[t] + table[t & 1];
    float2 v = {1, f};
    Mode mode = t & 1 ? Mode::Far : Mode::Near;
    union { float number; unsigned bits; } punned = {f};
    __int128 wide = -t;
    void* raw = out;
    Node node;
    node.id = t, node.low = -f, node.signs = t - 16, node.bits = 60 * t, node.next = &node;
    for (int i = 0; i < 3; i++) node.values[i] = i * t;
    int& alias = node.id;
    tile[t / 8][t % 8] = f, dynamic[t] = counter + space::inner;
    __syncthreads();
    out[32 * blockIdx.x + t] = scaled(&node, tile[3 - t / 8][0]) + flag + alias;
}
