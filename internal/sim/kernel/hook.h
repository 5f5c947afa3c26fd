#include <stdbool.h>

/* The answer of a callback about something that is not simulated. */
#define IBVSIM_NOT_OURS (-0x10000)

/* ibvsim_hook redirects libibverbs' calls, and returns NULL or the reason why it could not. */
const char *ibvsim_hook(void);
