"""Stands before nvcc and the linker under `exec`, and changes their arguments so that ptxemu can run what they build.

It is a script, run as `build_tools.py TOOL ARGUMENT...` for every step of a build, so it imports nothing of ptxemu's.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile

_STATIC_RUNTIME = re.compile(r"-lcudart_static|-l:libcudart_static\.a|(.*/)?libcudart_static\.a")


def more_for_nvcc(steps: str) -> list[str]:
    """`steps` are the commands that it would run, which tell its targets however they were spelled."""
    compilations = [line for line in steps.splitlines() if re.search(r'\bcicc"? ', line)]
    compiled = {match[1] for line in compilations if (match := re.search(r" -arch compute_(\w+)", line))}
    flags = []
    if "--embedded-fatbin" in steps or re.search(r"fatbinary .*--create", steps):
        embedded = re.findall(r"kind=ptx,sm=(\w+)|profile=compute_(\w+)", steps)
        missing = compiled - {name for names in embedded for name in names}
        flags += [f"--generate-code=arch=compute_{each},code=compute_{each}" for each in sorted(missing)]
    # Reports can then name lines of the source. A bare cubin holds its PTX only so.
    has_lines = any(re.search(" -generate-line-info| -g ", line) for line in compilations)
    is_only_ptx = not re.search(r"fatbinary |ptxas .* -o ", steps)
    return flags + ["--generate-line-info"] * bool(compilations and not has_lines and not is_only_ptx)


def for_the_linker(argument: str) -> str:
    """The shared runtime in place of the static one: the toolkit's own if it has one, since its version is right."""
    if match := _STATIC_RUNTIME.fullmatch(argument):
        beside = f"{match[1] or ''}libcudart.so"
        return beside if match[1] and os.path.exists(beside) else "-lcudart"
    if argument.startswith("@") and os.path.isfile(argument[1:]):
        with open(argument[1:], errors="surrogateescape") as file:
            # A compiler writes such a file with an argument to each line.
            lines = [line if line.startswith("@") else for_the_linker(line) for line in file.read().split("\n")]
        with tempfile.TemporaryFile() as nameless:
            os.set_inheritable(changed := os.dup(nameless.fileno()), True)
        os.write(changed, os.fsencode("\n".join(lines)))
        return f"@/proc/self/fd/{changed}"
    return argument


def _real_linker(script: str) -> str:
    """The one that the compiler would have found next."""
    own, name = os.path.split(script)
    folders = f"{os.environ.get('COMPILER_PATH', '')}:{os.environ.get('PATH', os.defpath)}".split(":")
    others = [each for each in folders if each and os.path.realpath(each) != os.path.realpath(own)]
    # Another `exec` may be running around this one.
    os.environ["COMPILER_PATH"] = path = ":".join(others)
    return shutil.which(name, path=path) or sys.exit(f"ptxemu: there is no linker named `{name}`")


def main(tool: str, *arguments: str) -> None:
    if os.path.basename(tool).startswith("ld"):
        command = [_real_linker(tool), *(arguments if "-static" in arguments else map(for_the_linker, arguments))]
    else:
        del os.environ["PTXEMU_NVCC_DETOUR"]
        nvcc = os.environ.pop("PTXEMU_NVCC")
        plan = subprocess.run([nvcc, "--dryrun", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
        command = [nvcc, *more_for_nvcc(os.fsdecode(plan.stderr)), *arguments]
    # Python ignores these, and the tool would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
