# All the code that ptxemu puts into a program. An exported function loads its number into eax and jumps to
# `forward`, which sends the call to the server and then obeys orders: call this, or return that.
# link/channel.py is the other end. forwarder.py supplies the `import_` labels, at the start of the data.
.intel_syntax noprefix

.set REQUEST_BYTES, 328
.set STACK_WORDS, 24
.set ORDER, 336                         # The frame: a request, an order, and scratch space for the server.
.set ORDER_BYTES, 56
.set SCRATCH, 400
.set FRAME_BYTES, 912
.set NAME_BYTES, 32

start:
    .long on_load - start, unwinding - start, forward - start, push_configuration - start, pop_configuration - start

on_load:
    push rbx
    rdtsc                               # `exec` keeps the pid, so this tells one program from the next.
    mov [rip + birth], eax
    mov [rip + birth + 4], edx
    lea rdi, [rip + thread_key]         # Each thread keeps `pid << 32 | socket`, and closes that when it ends.
    mov rsi, [rip + import_close]
    call [rip + import_pthread_key_create]
    lea rdi, [rip + configuration_key]
    xor esi, esi
    call [rip + import_pthread_key_create]
    lea rdi, [rip + variable_name]
    call [rip + import_getenv]
    test rax, rax
    jz loaded
    mov word ptr [rip + server], 1      # AF_UNIX, a zero and a name: a socket that is no file.
    lea rdi, [rip + server + 3]
    mov rsi, rax
    mov edx, NAME_BYTES
    call [rip + import_strncpy]
loaded:
    pop rbx
    ret

forward:
    push rbp
    mov rbp, rsp
    push rbx
    push r12
    sub rsp, FRAME_BYTES
    mov [rsp], rax
    mov rax, [rbp + 8]
    mov [rsp + 8], rax                  # The return address
    lea rax, [rsp + SCRATCH]
    mov [rsp + 16], rax
    mov [rsp + 24], rdi
    mov [rsp + 32], rsi
    mov [rsp + 40], rdx
    mov [rsp + 48], rcx
    mov [rsp + 56], r8
    mov [rsp + 64], r9
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq qword ptr [rsp + 72 + 8 * \n], xmm\n
    .endr
    lea rsi, [rbp + 16]
    lea rdi, [rsp + 136]
    mov ecx, STACK_WORDS
    rep movsq

    mov eax, 39                         # getpid: a forked child must not use its parent's socket.
    syscall
    mov r12, rax
    mov edi, [rip + thread_key]
    call [rip + import_pthread_getspecific]
    mov rbx, rax
    shr rax, 32
    cmp rax, r12
    je connected
    call connect_to_server
    shl r12, 32
    or rbx, r12
connected:
    mov edi, [rip + thread_key]         # While it is in use, a call from a signal handler gets a socket of its own.
    xor esi, esi
    call [rip + import_pthread_setspecific]
    mov rsi, rsp
    mov edx, REQUEST_BYTES
    mov r12d, 44                        # sendto
    call transfer

obey:
    lea rsi, [rsp + ORDER]
    mov edx, ORDER_BYTES
    mov r12d, [rip + polls]
poll:
    dec r12d
    js sleep
    mov eax, 45                         # recvfrom
    mov edi, ebx
    mov r10d, 0x40                      # MSG_DONTWAIT
    xor r8d, r8d
    xor r9d, r9d
    syscall
    cmp rax, rdx
    je received
    jmp poll
sleep:
    mov r12d, 45                        # recvfrom
    call transfer
received:
    mov r11, [rsp + ORDER]
    test r11, r11
    jz finish
    mov rdi, [rsp + ORDER + 8]
    mov rsi, [rsp + ORDER + 16]
    mov rdx, [rsp + ORDER + 24]
    mov rcx, [rsp + ORDER + 32]
    mov r8, [rsp + ORDER + 40]
    mov r9, [rsp + ORDER + 48]
    xor eax, eax
    call r11
    lea rsi, [rsp + ORDER]
    mov [rsi], rax
    mov edx, 8
    mov r12d, 44                        # sendto
    call transfer
    jmp obey

finish:
    mov eax, [rsp + ORDER + 16]
    mov [rip + polls], eax
    mov edi, [rip + thread_key]
    call [rip + import_pthread_getspecific]
    test rax, rax
    jz put_back
    mov edi, eax
    mov eax, 3                          # close the socket of a call that was made meanwhile
    syscall
put_back:
    mov edi, [rip + thread_key]
    mov rsi, rbx
    call [rip + import_pthread_setspecific]
    mov rax, [rsp + ORDER + 8]
    mov rbx, [rbp - 8]
    mov r12, [rbp - 16]
    leave
    ret

# System call r12 moves the rdx bytes at rsi through socket ebx.
transfer:
    mov eax, r12d
    mov edi, ebx
    mov r10d, 0x4000                    # MSG_NOSIGNAL
    xor r8d, r8d
    xor r9d, r9d
    syscall
    cmp rax, -4                         # EINTR
    je transfer
    cmp rax, rdx
    jne give_up
    ret

# Returns the socket in rbx.
connect_to_server:
    push r12
    sub rsp, 32
    mov eax, 41                         # socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC)
    mov edi, 1
    mov esi, 0x80005
    xor edx, edx
    syscall
    mov ebx, eax
try_to_connect:
    mov eax, 42                         # connect
    mov edi, ebx
    lea rsi, [rip + server]
    mov edx, 3 + NAME_BYTES
    syscall
    cmp rax, -4                         # EINTR
    je try_to_connect
    test rax, rax
    jnz give_up
    mov eax, 55                         # getsockopt(SO_PEERCRED): take no orders from another user.
    mov esi, 1
    mov edx, 17
    mov r10, rsp
    lea r8, [rsp + 16]
    mov dword ptr [r8], 12
    syscall
    test rax, rax
    jnz give_up
    mov eax, 107                        # geteuid
    syscall
    cmp eax, [rsp + 4]
    jne give_up
    mov eax, 186                        # gettid
    syscall
    mov [rsp], rax                      # The greeting: which thread, which program, and where the imports are.
    mov rax, [rip + birth]
    mov [rsp + 8], rax
    lea rax, [rip + imports]
    mov [rsp + 16], rax
    mov rsi, rsp
    mov edx, 24
    mov r12d, 44                        # sendto
    call transfer
    add rsp, 32
    pop r12
    ret

give_up:
    mov eax, 1                          # write
    mov edi, 2
    lea rsi, [rip + farewell]
    lea rdx, [rip + variable_name]
    sub rdx, rsi
    syscall
    mov eax, 231                        # exit_group
    mov edi, 2
    syscall

# `kernel<<<grid, block, shared, stream>>>(x)` pushes those four, works out x, and calls a host function that pops them
# and launches. Only these two calls stay in the program, which makes a launch one message, not three.
# Each thread has a list, whose entries are six registers and a link.
push_configuration:
    .irp register, r9, r8, rcx, rdx, rsi, rdi, rbx
    push \register
    .endr
    mov edi, 56
    call [rip + import_malloc]
    mov rbx, rax
    mov rdi, rax
    lea rsi, [rsp + 8]
    mov ecx, 6
    rep movsq
    mov edi, [rip + configuration_key]
    call [rip + import_pthread_getspecific]
    mov [rbx + 48], rax
    mov edi, [rip + configuration_key]
    mov rsi, rbx
    call [rip + import_pthread_setspecific]
    pop rbx
    add rsp, 48
    ret

pop_configuration:
    .irp register, rbx, rcx, rdx, rsi, rdi
    push \register
    .endr
    mov edi, [rip + configuration_key]
    call [rip + import_pthread_getspecific]
    mov rbx, rax
    mov eax, 52                         # cudaErrorMissingConfiguration
    test rbx, rbx
    jz popped
    .macro give_back index, from, bytes
    mov rdi, [rsp + 8 * \index]
    lea rsi, [rbx + \from]
    mov ecx, \bytes
    rep movsb
    .endm
    give_back 0, 0, 12
    give_back 1, 16, 12
    give_back 2, 32, 8
    give_back 3, 40, 8
    mov edi, [rip + configuration_key]
    mov rsi, [rbx + 48]
    call [rip + import_pthread_setspecific]
    mov rdi, rbx
    call [rip + import_free]
    xor eax, eax
popped:
    add rsp, 32
    pop rbx
    ret

farewell:
    .ascii "error: this process has no GPU: `ptxemu exec` has ended, or is out of its reach\n"
variable_name:
    .asciz "PTXEMU_SERVER"

# So that a backtrace gets past `forward`: an .eh_frame_hdr, and an .eh_frame that says where it saves registers.
.p2align 3
unwinding:
    .byte 1, 0x1b, 0xff, 0xff
    .long common_entry - .
common_entry:
    .long 20, 0
    .byte 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b
    .byte 0x0c, 6, 16, 0x90, 1, 0x86, 2 # The caller's frame is at rbp + 16, after its pc and rbp.
    .long 20, 28
    .long forward - .
    .long transfer - forward
    .byte 0, 0x83, 3, 0x8c, 4, 0, 0, 0  # Then come rbx and r12.
    .long 0

.p2align 12
imports:
    .zero 256
birth:
    .quad 0
mark:                                   # For the server to set.
    .quad 0
thread_key:
    .long 0
configuration_key:
    .long 0
polls:                                  # How often to look for an order before sleeping. Each reply says.
    .long 0
server:
    .zero 3 + NAME_BYTES
