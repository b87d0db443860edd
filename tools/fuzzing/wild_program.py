"""The program that `calls.py` runs under `exec`. It needs only the standard library, so it starts quickly.

For each function it guesses arguments from their types and names until the call succeeds. Then it repeats that call
with one wild word, which may lie in a struct or an array. It prints each function with each status that it returned.
"""

import contextlib
import ctypes
import functools
import json
import mmap
import os
import random
import re
import sys
from collections import defaultdict
from typing import Any

from tools.fuzzing.mutations import wild_number

_FUNCTIONS, _GUESSES, _WILD_CALLS = 40, 25, 8
# Far from all else, so that a wild size harms nothing of Python's.
_ARENA, _ARENA_BYTES, _BLOCK_BYTES, _BUFFER_BYTES = 0x2000_0000_0000, 1 << 20, 1024, 1 << 16
_MAP_FIXED_NOREPLACE = 0x10_0000
_WORDS = 30
_PTX = b""".version 8.0\n.target sm_90\n.address_size 64\n.visible .global .u32 k_state[4];
.visible .entry k(.param .u64 p) { .reg .b64 %p; ld.param.u64 %p, [p]; st.u32 [%p], 1; }\0"""
_STRINGS = b"k", b"k", b"k_state", b"k.ptx", b"cuInit", b"0000:01:00.0", b"", b"\xff\x1b", b"k" * 900

# What a number of this name mostly is.
_MEANINGS = {
    "function|kernel": "DeviceFunction",
    "array": "TexelArray",
    "stream|upload_stream": "Stream",
    "destructor|shared_bytes_for|callback": "callback",
    "given|resource|sampling|attributes": "struct",
    "address|source|target|host|device|where|pointer|a|b|c|s|symbol|handle": "memory",
    "image|data": "text",
    "arguments": "arguments",
    "result|value|map|uuid|text|alpha|beta|bodies|parameters|name": "room",
    "size|width|height|depth|rows|columns|count|room|rank|m|n|k|sizes|dims|box|threads|steps|shape|._step": "size",
    "bits|code": "format",
    "type|allocation_type|element_bytes|direction": "kind",
    "pitch|ld.|strides|stride_.": "pitch",
    "attribute|advice|limit|status|type_.|part": "enum",
}
_MAKERS = {
    "Blas": "cublasCreate_v2",
    "BlasLt": "cublasLtCreate",
    "Context": "cuCtxCreate_v2 cuDevicePrimaryCtxRetain cuCtxGetCurrent",
    "DeviceFunction": "cuModuleGetFunction",
    "DriverLink": "cuLinkCreate_v2",
    "Event": "cudaEventCreate",
    "Graph": "cudaGraphCreate",
    "GraphExec": "cudaGraphInstantiate",
    "GraphNode": "cudaGraphAddKernelNode cudaGraphAddMemcpyNode1D cudaGraphAddMemsetNode cudaGraphAddEmptyNode",
    "MemoryPool": "cudaDeviceGetDefaultMemPool cudaMemPoolCreate",
    "MipmappedArray": "cudaMallocMipmappedArray",
    "Stream": "cudaStreamCreate cudaStreamCreateWithFlags",
    "TexelArray": "cudaMallocArray cudaMalloc3DArray",
    "UserObject": "cudaUserObjectCreate",
}
# What is called first, so that a function has something to work on.
_PREPARATIONS = {
    r"Graph(?:Exec)?(?!Add)(\w+)Node[GSC]": ["cudaGraphCreate", "cudaGraphAdd{}Node", "cudaGraphInstantiate"],
    "EndCapture|CaptureInfo|CaptureDep": ["cudaStreamCreate", "cudaStreamBeginCapture", "cudaMemsetAsync"],
    "GraphLaunch|NodeGet|NodeSet": ["cudaGraphAddKernelNode", "cudaGraphInstantiate"],
    "cuLinkComplete": ["cuLinkAddData_v2"],
    "ElapsedTime": ["cudaEventRecord", "cudaDeviceSynchronize"],
    "Unregister": ["cudaHostRegister"],
    "Tex(?:ture)?Object(?:Get|Destroy)|DestroyTexture": ["cudaCreateTextureObject"],
    "Tex(?:ture)?ObjectCreate|CreateTexture|Surf": ["cudaMallocArray"],
    "MemFreeNode": ["cudaGraphAddMemAllocNode"],
}
_ONE_WORD_NODES = {"Event": "Event", "Child": "Graph", "MemFree": "memory"}


class Program:
    """`functions` and `structs` are as `calls.py` describes them."""

    def __init__(self, rng: random.Random, functions: list[Any], structs: list[Any]) -> None:
        self._rng, self._functions, self._structs = rng, functions, structs
        self._held: dict[str, list[int]] = defaultdict(list)
        self._made: set[str] = set()
        self._arena = _arena()
        self._held["callback"].append(ctypes.cast(ctypes.CDLL(None).getpagesize, ctypes.c_void_p).value or 0)

    def run(self) -> None:
        for number, function in enumerate(self._rng.choices(self._functions, k=_FUNCTIONS)):
            if number % 10 == 0:
                self._furnish()
            self._prepare_for(function["name"])
            if guess := self._accepted(function):
                for _ in range(_WILD_CALLS):
                    self._call(function, guess.spoiled(), guess.results)
        _function("libcudart.so.13", "cudaDeviceSynchronize")()

    def held(self, kind: str) -> int:
        """Mostly the latest, since an earlier one may be gone. The first is made on demand."""
        if kind not in self._made:
            self._made.add(kind)
            if kind in _MAKERS:
                self._prepare(self._rng.choice(_MAKERS[kind].split()))
        return self._rng.choice([*self._held[kind][-3:], *self._held[kind][-1:] * 3] or [0])

    def anything_held(self) -> int:
        return self._rng.choice(self._rng.choice([each for each in self._held.values() if each]))

    def struct(self, name: str, function: str) -> list[Any]:
        """The fields of one that a parameter of this name may point to."""
        word = name[:6] if name != "given" else next(iter(re.findall("Kernel|Memcpy|Memset|Alloc|Host", function)), "")
        word = {"Memcpy": "Copy", "Memset": "Fill"}.get(word, word).lower()
        return self._rng.choice([x for x in self._structs if word in x["name"].lower()] or self._structs)["fields"]

    def _prepare_for(self, name: str) -> None:
        for pattern, names in _PREPARATIONS.items():
            if match := re.search(pattern, name):
                for each in names:
                    self._prepare(each.format(*match.groups()))
                return

    def _prepare(self, name: str) -> None:
        any(self._accepted(each) for each in self._functions if each["name"] == name)

    def _furnish(self) -> None:
        """Wild calls ruin much, so this is done again and again."""
        _function("libcudart.so.13", "cudaDeviceReset")()
        self._made.clear()
        result, size = ctypes.c_size_t(), ctypes.c_size_t(_BUFFER_BYTES)
        _function("libcudart.so.13", "cudaSetDevice")(0)
        for name in "cudaMallocHost", "cudaMallocManaged", "cudaMalloc":
            _function("libcudart.so.13", name)(ctypes.byref(result), size, 1)
            self._held["memory"].append(result.value)
        _function("libcuda.so.1", "cuModuleLoadData")(ctypes.byref(result), _PTX)
        self._held["DeviceModule"].append(result.value)
        symbol = ctypes.c_size_t(self._held["memory"][-1])
        _function("libcudart.so.13", "__cudaRegisterVar")(result, symbol, 0, b"k_state")

    def _accepted(self, function: Any) -> "_Guess | None":
        for _ in range(_GUESSES):
            guess = _Guess(self, self._rng, function)
            if not self._call(function, guess.image, guess.results):
                return guess
        return None

    def _call(self, function: Any, image: bytearray, results: list[tuple[str, int]]) -> int:
        self._arena[: len(image)] = image
        words = self._arena[: 8 * _WORDS].cast("Q").tolist()
        status = _function(function["library"], function["name"])(*map(ctypes.c_uint64, words))
        print(function["name"], status)
        for kind, at in results if not status else ():
            if (made := int.from_bytes(self._arena[at : at + 8], "little")) >> 32:
                self._held[kind].append(made)
        return status


class _Guess:
    """`image` is the words of a call, then what they point to. `results` say where it puts each new object."""

    def __init__(self, program: Program, rng: random.Random, function: Any) -> None:
        self._program, self._rng, self._name = program, rng, function["name"]
        self._size = rng.choice([1, 1, 2, 3, 4, 8, 16, 32])
        self._format, self._kind = rng.choice([1, 8, 8, 16, 32, 32]), rng.choice([0, 1, 1, 2, 4])
        self._fields: list[tuple[int, int]] = []
        self.image, self.results = bytearray(), list[tuple[str, int]]()
        self._block(function["fields"])

    def spoiled(self) -> bytearray:
        rng, image = self._rng, self.image.copy()
        for at, width in rng.choices(self._fields, k=rng.choice([1, 1, 2])) if self._fields else ():
            old = int.from_bytes(image[at : at + width], "little")
            near = old + rng.choice([-1, 1, 4, _BUFFER_BYTES - 1]) if old >> 16 else rng.randrange(24)
            new = rng.choice([wild_number(rng), wild_number(rng), 0, -1, near, self._program.anything_held()])
            image[at : at + width] = (new % (1 << 8 * width)).to_bytes(width, "little")
        return image

    def _block(self, fields: list[Any], contents: bytes = b"") -> int:
        start = len(self.image)
        self.image += contents.ljust(_BLOCK_BYTES, b"\0")
        for offset, width, name, kind, target in fields:
            at = start + offset
            self.image[at : at + width] = self._value(at, width, name, kind, target).to_bytes(width, "little")
        return _ARENA + start

    def _value(self, at: int, width: int, name: str, kind: str, target: Any) -> int:
        rng = self._rng
        if kind == "string":  # Never spoiled, since it may name a file to write.
            return self._block([], rng.choice(_STRINGS))
        if name == "function" and re.search("Callback|HostFunc", self._name):
            name = "callback"
        if (meaning := _meaning_of(name) if kind == "number" else kind) != "callback":
            self._fields.append((at, width))
        if kind == "pointer":
            if name in ("result", "handle", "nodes"):
                self.results.append((target[0][3].replace("number", "memory"), len(self.image)))
            return self._block([] if name == "result" else target)
        if kind != "number":
            return 0 if kind == "Stream" and rng.random() < 0.3 else self._program.held(kind)
        if name in ("x", "y", "z") and (width == 4 or "blas" in self._name):
            return self._program.held("memory") if width == 8 else 1
        has_room = width == 8 or meaning in ("size", "pitch", "enum", "format", "kind")
        return self._number(name, meaning if has_room else "")

    def _number(self, name: str, meaning: str) -> int:
        rng = self._rng
        match meaning:
            case "":
                return rng.choice([*[0] * 12, 1, 1, 1, 2, 3, 4])
            case "size" if "cuLinkAddData" in self._name:
                return len(_PTX)
            case "size":
                return rng.choice([0, 1, *[self._size] * 6])
            case "format":
                return self._format
            case "kind":
                return rng.choice([*[self._kind] * 4, rng.randrange(14)])
            case "pitch":
                return rng.choice([self._size, 32, 512])
            case "enum":
                return rng.randrange(rng.choice([1, 4, 16, 160]))
            case "room":
                return self._block([])
            case "text":
                return self._block([], _PTX)
            case "arguments":
                return self._block([[0, 8, "", "pointer", [[0, 8, "address", "number", None]]]])
            case "struct" if kinds := [kind for word, kind in _ONE_WORD_NODES.items() if word in self._name]:
                return self._program.held(kinds[0])
            case "struct":
                return self._block(self._program.struct(name, self._name))
            case "memory" if name == "where" and rng.random() < 0.5:
                return self._program.held("TexelArray")
            case "memory" if rng.random() < 0.2:
                return rng.choice([_ARENA + _ARENA_BYTES - _BUFFER_BYTES, self._program.anything_held()])
        return 0 if meaning in ("TexelArray", "Stream") and rng.random() < 0.7 else self._program.held(meaning)


@functools.cache
def _meaning_of(name: str) -> str:
    return next((meaning for names, meaning in _MEANINGS.items() if re.fullmatch(names, name)), "")


@functools.cache
def _function(library: str, name: str) -> Any:
    return ctypes.CDLL(library)[name]


def _arena() -> memoryview:
    map_pages, flags = ctypes.CDLL(None).mmap, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
    map_pages.restype = ctypes.c_size_t
    assert map_pages(ctypes.c_size_t(_ARENA), _ARENA_BYTES, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) == _ARENA
    return memoryview((ctypes.c_ubyte * _ARENA_BYTES).from_address(_ARENA)).cast("B")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with open("api.json") as api, open("k.ptx", "wb") as module:
        described = json.load(api)
        module.write(_PTX[:-1])
    with open("statuses.txt", "w") as statuses, contextlib.redirect_stdout(statuses):
        Program(random.Random(sys.argv[2]), **described).run()
