#include "textflag.h"

// COPY_BLOCK copies 64 bytes from SI to DI, in ascending order. Words are loaded at the width
// that they were just stored with, which lets the CPU forward them. The write-combining
// buffer joins them again.
#define COPY_BLOCK \
	MOVQ 0(SI), AX; MOVQ AX, 0(DI); \
	MOVQ 8(SI), AX; MOVQ AX, 8(DI); \
	MOVQ 16(SI), AX; MOVQ AX, 16(DI); \
	MOVQ 24(SI), AX; MOVQ AX, 24(DI); \
	MOVQ 32(SI), AX; MOVQ AX, 32(DI); \
	MOVQ 40(SI), AX; MOVQ AX, 40(DI); \
	MOVQ 48(SI), AX; MOVQ AX, 48(DI); \
	MOVQ 56(SI), AX; MOVQ AX, 56(DI)

// COPY_BLOCK_WIDE stores 16 bytes at a time, as UCX does to a BlueFlame register.
#define COPY_BLOCK_WIDE \
	MOVQ 0(SI), X0; MOVHPS 8(SI), X0; MOVUPS X0, 0(DI); \
	MOVQ 16(SI), X0; MOVHPS 24(SI), X0; MOVUPS X0, 16(DI); \
	MOVQ 32(SI), X0; MOVHPS 40(SI), X0; MOVUPS X0, 32(DI); \
	MOVQ 48(SI), X0; MOVHPS 56(SI), X0; MOVUPS X0, 48(DI)

// func Doorbell(register *uint64, v uint64)
TEXT ·Doorbell(SB), NOSPLIT, $0-16
	MOVQ register+0(FP), CX
	MOVQ v+8(FP), AX
	MOVQ AX, (CX) // uncached, so ordered after earlier stores
	RET

// func Doorbell32(register *uint32, v uint32)
TEXT ·Doorbell32(SB), NOSPLIT, $0-12
	MOVQ register+0(FP), CX
	MOVL v+8(FP), AX
	MOVL AX, (CX)
	RET

// func CopyToRing(ring unsafe.Pointer, mask, at uint32, src unsafe.Pointer, blocks int, register *uint32)
TEXT ·CopyToRing(SB), NOSPLIT, $0-40
	MOVL at+12(FP), BX
	MOVQ src+16(FP), SI
	MOVQ blocks+24(FP), CX
	MOVQ register+32(FP), DX
	SFENCE // the payloads before their WQEs

block:
	MOVL BX, DI
	ANDL mask+8(FP), DI
	SHLQ $6, DI
	ADDQ ring+0(FP), DI
	COPY_BLOCK
	ADDQ $64, SI
	INCL BX
	DECQ CX
	JNZ  block
	SFENCE // the WQEs before the doorbell
	MOVWLZX BX, BX
	MOVL    BX, (DX)
	RET

// func Ring(record *uint32, count uint32, register *uint64, v uint64)
TEXT ·Ring(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), DX
	MOVL count+8(FP), BX
	MOVQ register+16(FP), CX
	MOVQ v+24(FP), AX
	MOVL BX, (DX)
	SFENCE        // the record before the doorbell
	MOVQ AX, (CX)
	SFENCE        // push the doorbell out of the write-combining buffer
	RET

// func RingCopy(record *uint32, count uint32, register *uint64, src unsafe.Pointer, blocks int, first, last unsafe.Pointer)
TEXT ·RingCopy(SB), NOSPLIT, $0-56
	MOVQ record+0(FP), DX
	MOVL count+8(FP), BX
	MOVQ register+16(FP), DI
	MOVQ src+24(FP), SI
	MOVQ blocks+32(FP), CX
	MOVL BX, (DX)
	SFENCE // the record before the doorbell

block:
	COPY_BLOCK_WIDE
	DECQ CX
	JZ   done
	ADDQ $64, DI
	CMPQ SI, last+48(FP)
	LEAQ 64(SI), SI
	JNE  block
	MOVQ first+40(FP), SI
	JMP  block

done:
	SFENCE // push the copy out of the write-combining buffer
	RET
