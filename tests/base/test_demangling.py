import numpy as np
import pytest

from ptxemu.base.demangling import Signature, matching, plain_name, signature_of, variable_name

SIGNATURES = [
    Signature("a", "add", "", "(float const*, int)"),
    Signature("b", "add", "", "(unsigned int*, int)"),
    Signature("c", "ns::add", "", "()"),
    Signature("d", "ns::scale", "<float, 3>", "(float*)"),
    Signature("e", "ns::scale", "<int, 3>", "(int*)"),
]


@pytest.mark.parametrize(
    ("name", "symbols"),
    [
        ("add", "ab"),
        ("add(const float *,int)", "a"),
        ("add(unsigned int*, int)", "b"),
        ("add()", "c"),
        ("ns::add", "c"),
        ("scale", "de"),
        ("scale<float,3>", "d"),
        ("::ns::scale(int*)", "e"),
        ("cale", ""),
        ("add)", ""),
    ],
)
def test_matching(name, symbols):
    assert "".join(each.symbol for each in matching(name, SIGNATURES)) == symbols


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z5scalePfi", "scale"),
        ("_Z2tkIdEvPKT_PS0_m", "tk<double>"),
        ("_ZN3BoxIjLi4EE3getEv", "Box<unsigned int, 4>::get"),
        ("_ZNK6__halfcvfEv", "__half::operator float"),
        ("_ZN12_GLOBAL__N_11kEv", "k"),
        ("_Z3farPf.2", "far"),
        ("saxpy", "saxpy"),
        ("_Z", "_Z"),
        ("_Z99x", "_Z99x"),
    ],
)
def test_functions(symbol, name):
    assert plain_name(symbol) == name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZZ1kPfE5cells", "cells"),
        ("_ZZ2tkIdEvPKT_E1s_0", "s"),
        ("_ZN2ns2ccE", "ns::cc"),
        ("_ZN34_INTERNAL_0a1b2c3d_4_a_cu_0a1b2c3d5tableE", "table"),
        ("_ZL5table", "table"),
        ("tile", "tile"),
    ],
)
def test_variables(symbol, name):
    assert variable_name(symbol) == name


def test_a_name_with_many_references():
    assert signature_of("_Z1kPf" + "S_" * 40).types == f"({', '.join(['float*'] * 41)})"


def test_a_name_that_doubles_forty_times_stays_mangled():
    references = [f"S{np.base_repr(number, 36)}_" for number in range(40)]
    symbol = "_Z1k1AIiE" + "".join(f"S_I{each}{each}E" for each in references)
    assert plain_name(symbol) == symbol
