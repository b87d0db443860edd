import pytest

from ptxemu.launch.cuda.names import parameter_names


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("__global__ void k(const float* __restrict__ x, unsigned int n) {", ("x", "n")),
        ("void __launch_bounds__(128, 2)\nk(int a, /* b, */ // c,\n Pair<int, 2> d = {}) {", ()),
        ("void __launch_bounds__(128, 2)\nk(int a, /* b, */ // c,\n Pair<int, 2> d = f(1, 2)) {", ("a", "d")),
        ("void k(float (*rows)[4], int (*f)(int a, int b), float c[][N]) {", ("rows", "f", "c")),
        ("void k(int, unsigned long, const Foo, ns::Bar, Baz<int>*, struct S s) {", ("", "", "", "", "", "s")),
        ("void k<float>(const __grid_constant__ CUtensorMap map) {", ("map",)),
        ("void k(int a,\n#if X\n int b\n#else\n int c\n#endif\n) {", ()),
        ("void k(Args... args) {", ()),
        ("DEFINE(k)\nvoid other(int a) {", ()),
        ("DEFINE(k);\nvoid k(int a) {", ()),
    ],
)
def test_parameter_names(heading, names):
    assert parameter_names(heading, "k") == names
