//go:build !noverbs && !go1.27

#include "funcdata.h"
#include "go_asm.h"
#include "textflag.h"

TEXT ·call(SB), NOSPLIT, $24-8
	NO_LOCAL_POINTERS
	LEAQ callWithArgs<>(SB), AX
	MOVQ AX, 0(SP)
	MOVQ args+0(FP), AX
	MOVQ AX, 8(SP)
	CALL runtime·asmcgocall(SB)
	RET

// callWithArgs follows the System V calling convention. Its argument is an *Args.
TEXT callWithArgs<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX // this also aligns the stack
	MOVQ  DI, BX
	MOVQ  Args_values+0(BX), DI
	MOVQ  Args_values+8(BX), SI
	MOVQ  Args_values+16(BX), DX
	MOVQ  Args_function(BX), AX
	CALL  AX
	MOVQ  AX, Args_result(BX)
	POPQ  BX
	RET
