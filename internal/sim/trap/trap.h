#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The handler cannot wait for room: the reader may be stopped for the collector. */
#define IBVSIM_TRAP_ENTRIES (1 << 18)

struct ibvsim_trap_entry {
	uint64_t sequence; /* its position plus 1, written last */
	uint64_t value;
	uint32_t id;
	uint32_t offset;
	uint32_t size;
};

extern struct ibvsim_trap_log {
	uint64_t claimed, lost; /* written by handlers */
	uint64_t taken;         /* written by the reader */
	struct ibvsim_trap_entry entries[IBVSIM_TRAP_ENTRIES];
} ibvsim_trap_log;

int ibvsim_trap_install(void);
bool ibvsim_trap_watch(uintptr_t start, size_t length, uint32_t id);
void ibvsim_trap_forget(uintptr_t start, uint32_t id);
