// The instructions that emulator_test.cc runs, and the code that runs one.

// emulator_enter loads every register but RSP from emulator_cpu, calls its argument and stores them
// back. Its second argument is 0 without AVX, 1 to leave the upper lanes unused and 2 to load them.
// Each `row` makes a Row of the current Group. RSI and RDI point into the window, and R9 is 8.
asm(R"gas(
.globl emulator_window, emulator_cpu, emulator_enter, emulator_return, emulator_rows
.hidden emulator_window, emulator_cpu, emulator_enter, emulator_return, emulator_rows
.pushsection .bss
.balign 4096
emulator_window: .skip 3 * 4096
emulator_cpu: .skip 640
.popsection

.macro each_general op
  .set place, 0
  .irp r,rax,rcx,rdx,rbx,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
    \op %\r, mov, emulator_cpu+place
    .set place, place + 8
  .endr
.endm
.macro each_vector op, move, prefix
  .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    \op %\prefix\n, \move, emulator_cpu+128+32*\n
  .endr
.endm
.macro fill reg, move, at
  \move \at(%rip), \reg
.endm
.macro spill reg, move, at
  \move \reg, \at(%rip)
.endm

.pushsection .text
emulator_enter:
  .irp r,rbx,rbp,r12,r13,r14,r15,rsi,rdi
    push %\r
  .endr
  cmp $1, %esi
  jb 1f
  vzeroupper
  je 1f
  each_vector fill, vmovdqu, ymm
  jmp 2f
1:each_vector fill, movdqu, xmm
2:pushq emulator_cpu+120(%rip)
  popfq
  each_general fill
  call *(%rsp)
  each_general spill
  pushfq
  popq emulator_cpu+120(%rip)
  cld
  each_vector spill, movdqu, xmm
  cmpl $0, 8(%rsp)
  je 3f
  each_vector spill, vmovdqu, ymm
  vzeroupper
3:.irp r,rdi,rsi,r15,r14,r13,r12,rbp,rbx
    pop %\r
  .endr
emulator_return:
  ret
.popsection

.macro row width, text
  .pushsection .text
  1: \text
  ret
  .popsection
  .pushsection .rodata
  2: .asciz "\text"
  .popsection
  .quad 1b, 2b, group, \width
.endm
.macro both width, op, reg
  row \width, "\op (%rsi), \reg"
  row \width, "\op \reg, (%rdi)"
.endm
.macro sized width, op, suffix, operands
  row \width, "\op\suffix \operands"
.endm
.macro integers width, suffix, reg
  .irp op,mov,add,adc,sub,sbb,and,or,xor,cmp,test
    both \width, \op, \reg
    sized \width, \op, \suffix, "$-3, (%rdi)"
    sized \width, \op, \suffix, "$127, (%rdi)"
  .endr
  .irp op,inc,dec,not,neg
    sized \width, \op, \suffix, "(%rdi)"
  .endr
.endm
.macro strings width, suffix
  .irp op,movs,stos,lods
    sized \width, \op, \suffix
    sized \width, "rep \op", \suffix
  .endr
.endm
.macro lanes v, source, width, suffix
  .irp n,0,1,7,255
    row \width, "\v\()pinsr\suffix $\n, (%rsi), \source %xmm3"
    row \width, "\v\()pextr\suffix $\n, %xmm12, (%rdi)"
  .endr
.endm
.macro wholes v, width, reg
  .irp op,movups,movupd,movaps,movapd,movdqu,movdqa
    both \width, \v\op, \reg
  .endr
  .irp op,movntps,movntpd,movntdq
    row \width, "\v\op \reg, (%rdi)"
  .endr
  row \width, "\v\()lddqu (%rsi), \reg"
  row \width, "\v\()movntdqa (%rsi), \reg"
.endm
.macro vectors v, source
  wholes "\v", 16, %xmm9
  .irp op,movlps,movhps,movlpd,movhpd
    row 8, "\v\op (%rsi), \source %xmm3"
    row 8, "\v\op %xmm12, (%rdi)"
  .endr
  lanes "\v", "\source", 1, b
  lanes "\v", "\source", 2, w
  lanes "\v", "\source", 4, d
  lanes "\v", "\source", 8, q
  both 4, "\v\()movd", %xmm0
  both 8, "\v\()movq", %xmm15
  both 4, "\v\()movss", %xmm1
  both 8, "\v\()movsd", %xmm8
  row 8, "\v\()movddup (%rsi), %xmm2"
  row 4, "\v\()extractps $2, %xmm2, (%rdi)"
.endm

.pushsection .data
.balign 8
emulator_rows:
.set group, 0
  integers 1, b, %cl
  integers 1, b, %ah
  integers 2, w, %r10w
  integers 4, l, %ebp
  integers 8, q, %r15
  .irp r,al,dl,bl,ch,dh,bh,bpl,sil,dil,r8b,r15b
    both 1, mov, %\r
  .endr
  .irp r,rax,rcx,rdx,rbx,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14
    both 8, mov, %\r
  .endr
  row 8, "movq $-0x12345678, -8(%rdi,%r9,4)"
  row 8, "andq $-0x12345678, 0x400(%rdi)"
  row 4, "movl $0x87654321, emulator_window+5(%rip)"
  row 4, "mov 3(,%rsi,1), %eax"
  .irp op,movz,movs
    row 1, "\op\()bw (%rsi), %dx"
    row 1, "\op\()bl (%rsi), %edx"
    row 1, "\op\()bq (%rsi), %rdx"
    row 2, "\op\()wl (%rsi), %edx"
    row 2, "\op\()wq (%rsi), %rdx"
  .endr
  row 4, "movslq (%rsi), %r11"
  row 4, "movnti %eax, (%rdi)"
  row 8, "movnti %rax, (%rdi)"
  vectors "", ""
.set group, 1
  vectors v, "%xmm5,"
  wholes v, 32, %ymm14
  row 4, "vbroadcastss (%rsi), %xmm4"
  row 4, "vbroadcastss (%rsi), %ymm4"
  row 8, "vbroadcastsd (%rsi), %ymm4"
  row 16, "vbroadcastf128 (%rsi), %ymm4"
  .irp n,0,1,2
    row 16, "vinsertf128 $\n, (%rsi), %ymm5, %ymm4"
    row 16, "vextractf128 $\n, %ymm5, (%rdi)"
  .endr
.set group, 2
  .irp r,xmm7,ymm7
    row 1, "vpbroadcastb (%rsi), %\r"
    row 2, "vpbroadcastw (%rsi), %\r"
    row 4, "vpbroadcastd (%rsi), %\r"
    row 8, "vpbroadcastq (%rsi), %\r"
  .endr
  row 16, "vbroadcasti128 (%rsi), %ymm4"
  row 16, "vinserti128 $1, (%rsi), %ymm4, %ymm4"
  row 16, "vextracti128 $1, %ymm5, (%rdi)"
  both 2, movbe, %cx
  both 4, movbe, %ecx
  both 8, movbe, %rcx
.set group, 3
  strings 1, b
  strings 2, w
  strings 4, l
  strings 8, q
  row 1, "repne movsb"
.set group, 4
  row 0, "lock addl $1, (%rdi)"
  row 0, "lock cmpxchg %ecx, (%rdi)"
  row 0, "xchg %eax, (%rdi)"
  row 0, "mov %gs:(%rsi), %eax"
  row 0, "mov %ds, (%rdi)"
  row 0, "movq (%rsi), %mm0"
  row 0, "paddd (%rsi), %xmm0"
  row 0, "imul (%rsi), %eax"
  row 0, "fldt (%rsi)"
  row 0, "pushq (%rsi)"
  row 0, "repe cmpsb"
.set group, 5
  row 1, "vmovdqu8 64(%rsi), %zmm17{%k1}"
  row 2, "vmovdqu16 64(%rsi), %ymm31{%k1}"
  row 4, "vmovdqu32 64(%rsi), %zmm2{%k1}{z}"
  row 8, "vmovdqu64 64(%rsi), %xmm2{%k1}"
  row 4, "vmovdqa32 64(%rsi), %ymm2{%k1}{z}"
  row 8, "vmovdqa64 64(%rsi), %zmm17"
  row 4, "vmovups 64(%rsi), %zmm2{%k1}"
  row 8, "vmovapd 64(%rsi), %zmm31{%k1}"
  row 1, "vmovdqu 64(%rsi), %ymm2"
  row 1, "vmovdqu8 %ymm17, 64(%rdi){%k1}"
  row 1, "vmovdqu8 %zmm17, 64(%rdi){%k1}"
  row 2, "vmovdqu16 %zmm2, 64(%rdi){%k1}"
  row 4, "vmovdqa32 %xmm31, 64(%rdi){%k1}"
  row 8, "vmovdqu64 %ymm31, 64(%rdi)"
  row 8, "vmovdqa64 %zmm31, 64(%rdi){%k1}"
  row 1, "vmovntdq %zmm2, 64(%rdi)"
.quad 0, 0, 0, 0
.popsection
)gas");
