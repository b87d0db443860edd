"""An autotuned Triton matrix product, run on CPU tensors. Only `main` knows that there is no GPU."""

import torch
import triton
import triton.language as tl

import ptxemu


@triton.autotune(
    [
        triton.Config({"ROWS": 64, "COLUMNS": 64, "DEPTH": 32}, num_warps=4, num_stages=3),
        triton.Config({"ROWS": 32, "COLUMNS": 32, "DEPTH": 32}, num_warps=2, num_stages=2),
    ],
    key=["m", "n", "k"],
)
@triton.jit
def matmul_kernel(
    a, b, c, m, n, k, a_strides, b_strides, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
):
    """Each program makes one tile of `c`. Masks cut the tiles at the ragged edges."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        depths = start + tl.arange(0, DEPTH)
        across, down = depths[None, :], depths[:, None]
        a_tile = tl.load(a + rows * a_strides[0] + across * a_strides[1], (rows < m) & (across < k), 0.0)
        b_tile = tl.load(b + down * b_strides[0] + columns * b_strides[1], (down < k) & (columns < n), 0.0)
        total = tl.dot(a_tile, b_tile, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(a, b):
    (m, k), (_, n) = a.shape, b.shape
    c = torch.empty(m, n, dtype=torch.float32, device=a.device)

    def grid(config):
        return triton.cdiv(m, config["ROWS"]), triton.cdiv(n, config["COLUMNS"])

    matmul_kernel[grid](a, b, c, m, n, k, a.stride(), b.stride())
    return c


def main():
    torch.manual_seed(0)
    a, b = torch.randn(100, 112).half(), torch.randn(80, 112).half().T
    with ptxemu.triton.enable(sanitize=True, profile=True) as emulation:
        c = matmul(a, b)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-4, atol=1e-4)
    print("The product agrees with PyTorch's.")
    for name, total in emulation.results[-1].counters.items():
        print(f"{name:32}{total:8}")


if __name__ == "__main__":
    main()
