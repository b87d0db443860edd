# Preloaded into every process. In one that is called nvcc, wherever it was found, this starts `build_tools.py` in its
# place. builds.py supplies the `import_` labels, at the start of the data.
.intel_syntax noprefix

.set AT_EXECFN, 31

on_load:                                # The loader passes argc and argv.
    push rbx
    push r12
    push r13
    mov rbx, rsi
    mov edi, AT_EXECFN
    call [rip + import_getauxval]
    mov r12, rax                        # The path that the program was started by.
    mov rdi, [rbx]                      # In a script that wraps nvcc, this names the shell.
    test rdi, rdi
    jz carry_on
    call [rip + import_basename]
    mov rdi, rax
    lea rsi, [rip + nvcc]
    call [rip + import_strcmp]
    test eax, eax
    jnz carry_on
    lea rdi, [rip + detour_variable]    # The script removes this before it starts the real one.
    call [rip + import_getenv]
    test rax, rax
    jz carry_on
    mov r13, rax
    lea rdi, [rip + real_variable]
    mov rsi, r12
    mov edx, 1
    call [rip + import_setenv]
    mov rdi, r13
    mov rsi, rbx
    call [rip + import_execv]
carry_on:
    pop r13
    pop r12
    pop rbx
    ret

nvcc:
    .asciz "nvcc"
detour_variable:
    .asciz "PTXEMU_NVCC_DETOUR"
real_variable:
    .asciz "PTXEMU_NVCC"

.p2align 12
imports:
