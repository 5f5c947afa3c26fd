#include "textflag.h"

// Plain loads and stores already have the order that these promise.

TEXT ·load32(SB), NOSPLIT, $0-12
	MOVQ a+0(FP), AX
	MOVL (AX), AX
	MOVL AX, ret+8(FP)
	RET

TEXT ·load64(SB), NOSPLIT, $0-16
	MOVQ a+0(FP), AX
	MOVQ (AX), AX
	MOVQ AX, ret+8(FP)
	RET

TEXT ·store32(SB), NOSPLIT, $0-12
	MOVQ a+0(FP), AX
	MOVL v+8(FP), BX
	MOVL BX, (AX)
	RET

TEXT ·store64(SB), NOSPLIT, $0-16
	MOVQ a+0(FP), AX
	MOVQ v+8(FP), BX
	MOVQ BX, (AX)
	RET

TEXT ·swap64(SB), NOSPLIT, $0-24
	MOVQ  a+0(FP), AX
	MOVQ  v+8(FP), BX
	XCHGQ BX, (AX)
	MOVQ  BX, ret+16(FP)
	RET
