#include "textflag.h"

#define OSHLD $1
#define OSHST $2
#define OSH   $3
#define ST    $14

// func AfterOwner()
TEXT ·AfterOwner(SB), NOSPLIT|NOFRAME, $0-0
	DMB OSHLD
	RET

// func BeforeRecord()
TEXT ·BeforeRecord(SB), NOSPLIT|NOFRAME, $0-0
	DMB OSHST
	RET

// func Doorbell(register *uint64, v uint64)
TEXT ·Doorbell(SB), NOSPLIT|NOFRAME, $0-16
	MOVD register+0(FP), R0
	MOVD v+8(FP), R1
	DSB  ST // host memory before the doorbell
	MOVD R1, (R0)
	DSB  ST // the doorbell before the next holder of the queue's lock rings
	RET

// func Doorbell32(register *uint32, v uint32)
TEXT ·Doorbell32(SB), NOSPLIT|NOFRAME, $0-12
	MOVD  register+0(FP), R0
	MOVWU v+8(FP), R1
	DMB   OSH // loads and stores of host memory before the doorbell
	MOVW  R1, (R0)
	DMB   OSHST // the doorbell before the next holder of the queue's lock rings
	RET

// func CopyToRing(ring unsafe.Pointer, mask, at uint32, src unsafe.Pointer, blocks int, register *uint32)
TEXT ·CopyToRing(SB), NOSPLIT|NOFRAME, $0-40
	MOVD  ring+0(FP), R0
	MOVWU mask+8(FP), R1
	MOVWU at+12(FP), R2
	MOVD  src+16(FP), R3
	MOVD  blocks+24(FP), R4
	MOVD  register+32(FP), R5
	DSB   ST // the payloads before their WQEs

block:
	ANDW   R1, R2, R6
	ADD    R6<<6, R0, R6
	VLD1.P 64(R3), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST1   [V0.D2, V1.D2, V2.D2, V3.D2], (R6)
	ADDW   $1, R2
	SUB    $1, R4
	CBNZ   R4, block
	DSB    ST // the WQEs before the doorbell
	ANDW   $0xffff, R2
	MOVW   R2, (R5)
	DMB    OSHST // the doorbell before the next holder of the queue's lock rings
	RET

// func Ring(record *uint32, count uint32, register *uint64, v uint64)
TEXT ·Ring(SB), NOSPLIT|NOFRAME, $0-32
	MOVD  record+0(FP), R0
	MOVWU count+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  v+24(FP), R3
	DMB   OSHST // the WQE before the record
	MOVW  R1, (R0)
	DSB   ST    // the record before the doorbell
	MOVD  R3, (R2)
	DSB   ST    // push the doorbell out
	RET

// func RingCopy(record *uint32, count uint32, register *uint64, src unsafe.Pointer, blocks int, first, last unsafe.Pointer)
TEXT ·RingCopy(SB), NOSPLIT|NOFRAME, $0-56
	MOVD  record+0(FP), R0
	MOVWU count+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  src+24(FP), R3
	MOVD  blocks+32(FP), R4
	MOVD  first+40(FP), R5
	MOVD  last+48(FP), R6
	DMB   OSHST // the WQE before the record
	MOVW  R1, (R0)
	DSB   ST    // the record before the doorbell

block:
	// One 64-byte store instruction is the most likely to stay one write on the bus.
	CMP    R3, R6
	VLD1.P 64(R3), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST1.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R2)
	CSEL   EQ, R5, R3, R3
	SUB    $1, R4
	CBNZ   R4, block
	DSB    ST // push the copy out
	RET
