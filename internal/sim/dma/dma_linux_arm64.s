#include "textflag.h"

TEXT ·load32(SB), NOSPLIT, $0-12
	MOVD  a+0(FP), R0
	LDARW (R0), R0
	MOVW  R0, ret+8(FP)
	RET

TEXT ·load64(SB), NOSPLIT, $0-16
	MOVD a+0(FP), R0
	LDAR (R0), R0
	MOVD R0, ret+8(FP)
	RET

TEXT ·store32(SB), NOSPLIT, $0-12
	MOVD  a+0(FP), R0
	MOVWU v+8(FP), R1
	STLRW R1, (R0)
	RET

TEXT ·store64(SB), NOSPLIT, $0-16
	MOVD a+0(FP), R0
	MOVD v+8(FP), R1
	STLR R1, (R0)
	RET

TEXT ·swap64(SB), NOSPLIT, $0-24
	MOVD a+0(FP), R0
	MOVD v+8(FP), R1

again:
	LDAXR (R0), R2
	STLXR R1, (R0), R3
	CBNZ  R3, again
	MOVD  R2, ret+16(FP)
	RET
