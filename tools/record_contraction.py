"""On a GPU, `python -m tools.record_contraction FIRST STOP > tools/contraction_digests.txt` records those seeds."""

import sys

from tools import cuda_driver
from tools.random_kernels import HEADER, THREADS, digest, generate

_KERNELS_PER_MODULE = 100


def record(seeds):
    kernels = [generate(seed) for seed in seeds]
    text = HEADER + "".join(kernel.entry for kernel in kernels)
    modules = cuda_driver.load(text), cuda_driver.load(text, "--fmad=false")
    for kernel in kernels:
        outputs = [kernel.outputs() for _ in modules]
        for module, output in zip(modules, outputs, strict=True):
            cuda_driver.launch(module, kernel.name, THREADS, [kernel.inputs(), output])
        print(kernel.seed, *map(digest, outputs))


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]))
    print(f"# {cuda_driver.start()}, ptxas {cuda_driver.ptxas_release()}. Seed, digest, digest with --fmad=false.")
    for start in range(0, len(seeds), _KERNELS_PER_MODULE):
        record(seeds[start : start + _KERNELS_PER_MODULE])
