"""The tools' flags, as a user gives them to `exec` and `run`."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

import ptxemu
from tests import extras
from tests.commands import PROGRAMS, command, start_python, write
from tests.host.client import HEADER, download, driver, kernel, launch, runtime, upload, words
from tests.host.running import command_for

pytestmark = pytest.mark.usefixtures("scratch")


def run_ptxemu(flags, *words, status=0):
    """Returns standard output and standard error."""
    process = start_python("-m", "ptxemu", *shlex.split(flags), *map(str, words), stderr=subprocess.PIPE)
    output = process.communicate()
    assert process.returncode == status, output
    return output


def two_kernels():
    runtime.cudaSetDevice(0)
    text = HEADER + ".entry _ZN2ns5firstIiEEvPT_(.param .u64 p) { ret; }\n.entry second(.param .u64 p) { ret; }"
    module = driver.get("cuModuleLoadData", text)
    for name, blocks in ("_ZN2ns5firstIiEEvPT_", 1), ("second", 7), ("_ZN2ns5firstIiEEvPT_", 2):
        launch(driver.get("cuModuleGetFunction", module, name), grid=blocks)
    runtime.cudaDeviceSynchronize()
    print("done")


def test_launches_of_all_processes_are_summed_and_each_has_its_own_files():
    twice = "sh", "-c", '"$@" && "$@"', "sh", *command_for(two_kernels)
    output, told = run_ptxemu("exec --profile --trace t.jsonl.gz --report r.html --kernel first --", *twice)
    assert output == "done\ndone\n"
    assert "profile of `ns::first<int>`, over 4 launches:\n6 warp instructions" in told and "second" not in told
    traces = ["t.jsonl.gz", "t-2.jsonl.gz", "t-3.jsonl.gz", "t-4.jsonl.gz"]
    assert [len(list(ptxemu.read_trace(name))) for name in traces] == [1, 2, 1, 2]
    assert "t-4.jsonl.gz and r-4.html: launch 4 of `ns::first<int>`" in told and len(list(Path().glob("*.html"))) == 4


def test_a_trace_for_the_terminal_stays_off_standard_output_and_a_missing_kernel_is_an_error():
    flags = "exec --trace - --launch 2 --kernel first --kernel secnod --"
    output, told = run_ptxemu(flags, *command_for(two_kernels), status=2)
    assert output == "done\n" and told.count("ptxemu-trace") == 1 and "did you mean `second`?" in told


@pytest.mark.parametrize("flags", ["--kernel k", "--trace-warp 1", "--trace no/such/t", "--check leak --no-check leak"])
def test_flags_that_cannot_work_are_refused_before_the_program_runs(flags):
    command(f"exec {flags} -- touch ran", status=2)
    assert not Path("ran").exists()


def test_keep_going_needs_no_sanitizer_and_leaks_can_be_switched_off():
    def program():
        data = upload(1)
        for _ in range(2):
            launch(kernel("st.u32 [%p], 2; st.u32 [%p + 4], 3;"), data)
        print(download(data, 1))

    for flags, leaks in ("", 0), ("--sanitize", 1), ("--no-check leak --seed 3", 0):
        output, told = run_ptxemu(f"exec --keep-going {flags} --", *command_for(program), status=1)
        assert output == "[2]\n" and told.count("fault[leak]") == leaks and "`--capture FOLDER` keeps" in told
        assert told.count("fault[out-of-bounds]") == told.count("kernel `k`, launched by `cudaLaunchKernel`") == 1


def test_a_launch_that_faults_is_kept_with_its_memory_as_it_was():
    def program():
        far, table = upload(5), runtime.get("cudaMalloc", 16)
        runtime.cudaMemcpy(table + 8, words(far), 8, 1)
        step = kernel("ld.u64 %q0, [%p]; atom.add.u32 %r0, [%q0], 1; setp.eq.u32 %c, %r0, 6; @%c st.u32 [%q0 + 4], 0;")
        for _ in range(2):
            launch(step, table + 8)
        runtime.status("cudaDeviceSynchronize")

    for flags, folder in ("", "kept/k-1"), ("--no-check leak", "kept/k-2"):
        _, told = run_ptxemu(f"exec --capture kept {flags} --", *command_for(program), status=1)
        assert f"ptxemu debug {folder}" in told
        assert "offset 4" in command(f"run {folder}", status=1).stderr


def test_a_launch_that_waited_for_another_is_not_kept_but_a_deadlock_is():
    def program(is_released):
        flag = upload(0)
        spin = kernel("AGAIN: ld.volatile.u32 %r0, [%p]; setp.eq.u32 %c, %r0, 0; @%c bra AGAIN; st.u32 [%p + 4], 0;")
        launch(spin, flag, stream=runtime.get("cudaStreamCreate"))
        if is_released:
            launch(kernel("st.volatile.u32 [%p], 3;"), flag, stream=runtime.get("cudaStreamCreate"))
        runtime.status("cudaDeviceSynchronize")

    _, told = run_ptxemu("exec --capture kept --", *command_for(program, True), status=1)
    assert "not kept: it waited for the host or for another kernel" in told and not Path("kept").exists()
    _, told = run_ptxemu("exec --capture kept --", *command_for(program, False), status=1)
    assert "ptxemu debug kept/k-1" in told and "fault[deadlock]" in command("run kept", status=1).stderr


@pytest.mark.parametrize(
    ("name", "kind", "lines"),
    [("missing_stream_wait", "race", [9, 16, 21, 24]), ("managed_too_soon", "async-hazard", [9])],
)
def test_each_whole_program_of_the_gallery_has_its_bug_and_its_mend(name, kind, lines):
    extras.require_host_compiler()
    path = PROGRAMS / "bugs" / f"{name}.cu"
    _, told = run_ptxemu("run --sanitize", path, status=1)
    assert told.count("fault[") == told.count(f"fault[{kind}]") == 1
    assert all(f"{name}.cu:{line}" in told for line in lines)
    assert run_ptxemu(f"run --ignore-line {name}.cu:9", path)[1] == ""
    assert run_ptxemu("run --sanitize", write("mended.cu", path.read_text().replace("// mend: ", "")))[1] == ""


STUDENT = r"""#include <cstdio>
#include <cstdlib>
__global__ void k(float* out) {
    out[threadIdx.x * 32] = 1;
}
int main(int count, char** words) {
    float* out;
    cudaMalloc(&out, atoi(words[1]));
    for (int i = 0; i < 3; i++) k<<<2, 32>>>(out);
    cudaFree(out);
    puts("{\"passed\": true}");
    return count - 2;
}
"""


def test_one_verdict_for_a_program():
    extras.require_host_compiler()
    write("app.cu", STUDENT)

    def verdict(flags, status):
        return json.loads(run_ptxemu(f"run app.cu --json {flags}", status=status)[0])

    good = verdict("--sanitize --profile -- 4096", 0)
    assert (good["passed"], good["faults"], good["stdout"]) == (True, [], '{"passed": true}\n')
    assert [each["source"]["line"] for each in good["warning_details"]] == [4]
    assert [(each["name"], each["launches"]) for each in good["profile"]["kernels"]] == [("k", 3)]
    worst = good["profile"]["lines"][0]
    assert (worst["line"], worst["sectors"], worst["ideal_sectors"]) == (4, 6 * 32, 6 * 4)

    faulty = verdict("--keep-going -- 2048", 1)
    assert not faulty["passed"]
    assert [(each["kind"], each["source"]["line"]) for each in faulty["faults"]] == [("out-of-bounds", 4)]

    failed = verdict("-- 4096 one two", 2)
    assert failed["expectations"][0] == {"name": "exit", "passed": False, "message": "the program ended with status 2"}
    assert not failed["passed"]


@pytest.mark.parametrize(("words", "status"), [(["sh", "-c", "kill $$"], 143), (["./absent"], 2)])
def test_a_verdict_for_a_program_that_does_not_finish(words, status):
    verdict = json.loads(run_ptxemu("exec --json", *words, status=-15 if status == 143 else status)[0])
    assert (verdict["passed"], verdict["status"]) == (False, status)


def ignores_an_invalid_module():
    runtime.cudaSetDevice(0)
    driver.status("cuModuleLoadData", words(0), HEADER + ".entry k { ret 5; }")


def test_a_program_whose_code_never_ran_has_not_passed():
    verdict = json.loads(run_ptxemu("exec --json", *command_for(ignores_an_invalid_module))[0])
    assert (verdict["passed"], [each["kind"] for each in verdict["faults"]]) == (False, ["invalid-ptx"])


def test_json_after_the_program_is_the_programs():
    assert run_ptxemu("exec echo --json")[0] == "--json\n"
    assert run_ptxemu("exec ./absent --json", status=2)[0] == ""


NORMALISE = r"""struct Pair { int n; const float* x; };
namespace app {
__global__ void norm(Pair p, double* out) { out[threadIdx.x] = p.x[threadIdx.x] / p.x[threadIdx.x]; }
}
int main() {
    float host[4] = {1, 2, 0, 4}, *x;
    double* out;
    cudaMalloc(&x, 16), cudaMalloc(&out, 32), cudaMemcpy(x, host, 16, cudaMemcpyHostToDevice);
    app::norm<<<1, 4>>>({4, x}, out);
    cudaDeviceSynchronize();
}
"""


def test_a_whole_programs_kept_launch_has_the_names_and_types_of_its_source():
    extras.require_host_compiler()
    _, told = run_ptxemu("run --check nan --capture kept", source := write("app.cu", NORMALISE), status=1)
    assert "from p.1[2]" in told and "written to out[2] " in told and "ptxemu debug kept/norm-1" in told
    Path(source).unlink()
    answer = command("why kept/norm-1 out[2]").stdout
    assert "out[2] = nan" in answer and "p.1[2] = 0.0, an input" in answer and "__global__ void norm" in answer
    assert "0x3f800000" in command("run kept/norm-1 --block 2 --print p.1").stdout
