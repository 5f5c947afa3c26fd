//go:build linux && cgo && (amd64 || arm64)

#define _GNU_SOURCE
#include "trap.h"

#include <signal.h>
#include <string.h>
#include <ucontext.h>

#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define MAX_RANGES 16384

struct ibvsim_trap_log ibvsim_trap_log;

static struct range {
	uintptr_t start;
	size_t length;
	uint32_t id; /* 0 while the slot is free */
} ranges[MAX_RANGES];
static int ranges_used;

static struct sigaction previous;

bool ibvsim_trap_watch(uintptr_t start, size_t length, uint32_t id)
{
	int i = 0;

	ibvsim_trap_forget(start, 0); /* a provider unmaps without telling */
	while (i < ranges_used && ranges[i].id)
		i++;
	if (i == MAX_RANGES)
		return false;
	ranges[i].start = start;
	ranges[i].length = length;
	STORE(&ranges[i].id, id);
	if (i == ranges_used)
		STORE(&ranges_used, i + 1);
	return true;
}

void ibvsim_trap_forget(uintptr_t start, uint32_t id)
{
	for (int i = 0; i < ranges_used; i++)
		if (ranges[i].start == start || ranges[i].id == id)
			STORE(&ranges[i].id, 0);
}

static void append(uint32_t id, uint32_t offset, uint32_t size, const uint8_t *bytes)
{
	struct ibvsim_trap_log *log = &ibvsim_trap_log;
	struct ibvsim_trap_entry *entry;
	uint64_t n = LOAD(&log->claimed);

	do {
		if ((int64_t)(n - LOAD(&log->taken)) >= IBVSIM_TRAP_ENTRIES) {
			STORE(&log->lost, 1);
			return;
		}
	} while (!__atomic_compare_exchange_n(&log->claimed, &n, n + 1, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
	entry = &log->entries[n % IBVSIM_TRAP_ENTRIES];
	entry->value = 0;
	memcpy(&entry->value, bytes, size);
	entry->id = id;
	entry->offset = offset;
	entry->size = size;
	STORE(&entry->sequence, n + 1);
}

#ifdef __x86_64__
enum { REX_R = 4, REX_W = 8 };

/* after_operand steps over a ModRM byte and the memory operand that it starts. */
static const uint8_t *after_operand(const uint8_t *ip)
{
	int mod = *ip >> 6, base = *ip & 7;

	if (base == 4)
		base = *++ip & 7;
	return ip + 1 + (mod == 1 ? 1 : mod == 2 || base == 5 ? 4 : 0);
}

/* step gives the bytes of the store that faulted and moves past it, or returns -1. */
static int step(ucontext_t *uc, uint8_t bytes[16])
{
	static const int general[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
				      REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
	greg_t *regs = uc->uc_mcontext.gregs;
	const uint8_t *ip = (const uint8_t *)regs[REG_RIP];
	int prefix = *ip == 0x66 || *ip == 0xf3 ? *ip++ : 0;
	int rex = (*ip & 0xf0) == 0x40 ? *ip++ : 0;
	int opcode = *ip++, size = rex & REX_W ? 8 : 4, reg;
	int32_t immediate;

	if (opcode == 0x0f)
		opcode = opcode << 8 | *ip++;
	reg = (*ip >> 3 & 7) | (rex & REX_R ? 8 : 0);
	ip = after_operand(ip);
	switch (prefix << 16 | opcode) {
	case 0x87:   /* XCHG */
	case 0x89:   /* MOV */
	case 0x0fc3: /* MOVNTI */
		memcpy(bytes, &regs[general[reg]], 8);
		break;
	case 0xc7: /* MOV of a constant */
		memcpy(&immediate, ip, 4);
		memcpy(bytes, &(int64_t){immediate}, 8);
		ip += 4;
		break;
	case 0x0f13:   /* MOVLPS */
	case 0x660fd6: /* MOVQ */
		size = 8;
		/* fallthrough */
	case 0x660f7e: /* MOVD */
		memcpy(bytes, &uc->uc_mcontext.fpregs->_xmm[reg], 8);
		break;
	case 0x0f11:   /* MOVUPS */
	case 0x0f29:   /* MOVAPS */
	case 0x660f7f: /* MOVDQA */
	case 0x660fe7: /* MOVNTDQ */
	case 0xf30f7f: /* MOVDQU */
		memcpy(bytes, &uc->uc_mcontext.fpregs->_xmm[reg], size = 16);
		break;
	case 0x84: /* TEST of a byte, which is how Go checks a pointer for nil */
		size = 0;
		break;
	default:
		return -1;
	}
	regs[REG_RIP] = (greg_t)ip;
	return size;
}
#else
static int step(ucontext_t *uc, uint8_t bytes[16])
{
	return -1;
}
#endif

static void on_fault(int signal, siginfo_t *info, void *context)
{
	for (int i = 0, n = LOAD(&ranges_used); i < n && info->si_code == SEGV_ACCERR; i++) {
		uint32_t id = LOAD(&ranges[i].id);
		uintptr_t offset = (uintptr_t)info->si_addr - ranges[i].start;
		uint8_t bytes[16];
		int size;

		if (!id || offset >= ranges[i].length || LOAD(&ranges[i].id) != id)
			continue;
		if ((size = step(context, bytes)) < 0)
			break;
		for (int at = 0; at == 0 || at < size; at += 8)
			append(id, offset + at, size < 8 ? size : 8, bytes + at);
		return;
	}
	previous.sa_sigaction(signal, info, context);
}

int ibvsim_trap_install(void)
{
	struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};

	sigfillset(&action.sa_mask);
	return sigaction(SIGSEGV, NULL, &previous) || sigaction(SIGSEGV, &action, NULL);
}
