"""What the tests' programs use to call CUDA. It needs only ctypes, so it starts quickly and takes no compiler."""

import ctypes
import struct

NOT_READY, NOT_SUPPORTED, INVALID_VALUE, INVALID_HANDLE = 600, 801, 1, 400
TO_DEVICE, TO_HOST, INFERRED = 1, 2, 4
HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"


class Library:
    """`library.name(...)` asserts that the call succeeds. An int is passed as 64 bits, and a float as a C float."""

    def __init__(self, soname):
        self.soname = soname

    def __getattr__(self, name):
        def checked(*arguments):
            status = self.status(name, *arguments)
            assert status == 0, f"{name} returned {status}"

        return checked

    def status(self, name, *arguments, returns=ctypes.c_int):
        function = ctypes.CDLL(self.soname)[name]
        function.restype = returns
        return function(*map(_for_c, arguments))

    def get(self, name, *arguments, type=ctypes.c_size_t):
        """For a function whose first parameter points to its result."""
        getattr(self, name)(ctypes.byref(result := type()), *arguments)
        return getattr(result, "value", result)


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


def _for_c(argument):
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return argument.encode() if isinstance(argument, str) else argument


runtime, driver = Library("libcudart.so.13"), Library("libcuda.so.1")


def ints(*values):
    return (ctypes.c_int * len(values))(*values)


def ints_at(address, count):
    """Pinned or managed memory, in place."""
    return (ctypes.c_int * count).from_address(address)


def cleared(allocator, size, *flags):
    """The address of pinned or managed memory that the host has filled with zeros."""
    return ctypes.memset(runtime.get(allocator, size, *flags), 0, size)


def upload(*values):
    address = runtime.get("cudaMalloc", 4 * len(values))
    runtime.cudaMemcpy(address, ints(*values), 4 * len(values), TO_DEVICE)
    return address


def download(address, count):
    runtime.cudaMemcpy(values := ints(*[0] * count), address, 4 * count, INFERRED)
    return list(values)


def kernel(body, declarations="", directives=""):
    """Its parameter `%p` is a u64, and it has the registers `%r0` to `%r7`, `%q0` to `%q3` and the predicate `%c`."""
    runtime.cudaSetDevice(0)
    registers = ".reg .u64 %p, %q<4>; .reg .u32 %r<8>; .reg .pred %c; ld.param.u64 %p, [p];"
    text = f"{HEADER}{declarations}\n.entry k(.param .u64 p) {directives} {{\n{registers}\n{body}\nret; }}"
    return driver.get("cuModuleGetFunction", driver.get("cuModuleLoadData", text), "k")


def arguments(*words):
    """An array of pointers to them, which keeps them alive."""
    values = [ctypes.c_uint64(word) for word in words]
    pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, values))
    pointers.values = values
    return pointers


def launch(function, parameter=0, *, grid=1, block=1, shared=0, stream=0):
    """Returns the status."""
    shapes = Dim3(grid, 1, 1), Dim3(block, 1, 1)
    return runtime.status("cudaLaunchKernel", function, *shapes, arguments(parameter), shared, stream)


def packed(layout, *values):
    """A struct to pass by pointer, laid out as C would."""
    return ctypes.create_string_buffer(struct.pack(layout, *values))


class Blas:
    """`blas.Sgemm_v2(...)` calls cuBLAS with a handle of its own."""

    def __init__(self):
        self.library = Library("libcublas.so.13")
        self.handle = self.library.get("cublasCreate_v2")

    def __getattr__(self, name):
        return lambda *arguments: getattr(self.library, f"cublas{name}")(self.handle, *arguments)

    def status(self, name, *arguments):
        return self.library.status(f"cublas{name}", self.handle, *arguments)


def host(letter, *values):
    """An array of the type that `struct` has this letter for."""
    return packed(f"{len(values)}{letter}", *values)


def put(letter, *values):
    address = runtime.get("cudaMalloc", size := len(values) * struct.calcsize(letter))
    runtime.cudaMemcpy(address, host(letter, *values), size, TO_DEVICE)
    return address


def fetch(letter, address, count):
    runtime.cudaMemcpy(data := host(letter, *[0] * count), address, count * struct.calcsize(letter), TO_HOST)
    return list(struct.unpack_from(f"{count}{letter}", data))


def words(*values):
    return (ctypes.c_uint64 * len(values))(*values)


def kernel_node(function, parameter):
    """The struct that describes a launch of one thread to a graph."""
    pointers = arguments(parameter)
    fields = packed("Q7I4Q", function, *[1] * 6, 0, ctypes.addressof(pointers), 0, 0, 0)
    fields.pointers = pointers
    return fields


def end_capture(stream):
    runtime.cudaStreamEndCapture(stream, graph := words(0))
    return graph[0]


def count_of(name, *arguments):
    """For a function whose last parameter points to a count."""
    getattr(runtime, name)(*arguments, count := words(0))
    return count[0]


def new_context():
    driver.cuInit(0)
    return driver.get("cuCtxCreate_v2", 0, 0)


def stored_by(function, *, grid=1, block=1):
    """What a kernel leaves in the int that its one parameter points to, which starts as 0. It takes only the driver."""
    address = driver.get("cuMemAlloc_v2", 4)
    driver.cuMemsetD32_v2(address, 0, 1)
    driver.cuLaunchCooperativeKernel(function, grid, 1, 1, block, 1, 1, 0, 0, arguments(address))
    driver.cuMemcpyDtoH_v2(result := ints(0), address, 4)
    return result[0]


def fatbin(*entries):
    """Each entry is an architecture, flags, a payload, and its size before it was compressed."""
    body = b""
    for architecture, flags, payload, plain_size in entries:
        padded, packed_size = payload + bytes(8 - len(payload) % 8), len(payload) if plain_size else 0
        body += (
            struct.pack("<H2xIQI8xI8xQ8xQ", 1, 64, len(padded), packed_size, architecture, flags, plain_size) + padded
        )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def register(text):
    """A module, as nvcc's code would register it."""
    data = ctypes.create_string_buffer(fatbin((90, 0, (HEADER + text).encode(), 0)))
    wrapper = packed("IIQQ", 0x466243B1, 1, ctypes.addressof(data), 0)
    return runtime.status("__cudaRegisterFatBinary", wrapper, returns=ctypes.c_size_t)
